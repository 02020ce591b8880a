//! `auth_backends`, and the keys of the cache and HTTP back ends that depend on it.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::entry::{Entries, Entry};
use super::output::Output;
use super::tls::min_version;
use crate::auth::{BackendKind, Step};
use crate::config::Error;

const CACHED: &str = "auth_cache.cached_backend";

pub fn translate(entries: &Entries, out: &mut Output) -> Result<(), Error> {
    let mut all = Vec::new();
    for (key, setting) in [("auth_backends", "auth.backends"), ("http_dispatch.auth_backends", "auth.api_backends")] {
        let steps = chain(entries, key)?;
        if !steps.is_empty() {
            out.put(setting, Vec::from_iter(steps.iter().map(written)));
        }
        all.extend(steps);
    }
    // RabbitMQ's defaults, which the table of keys then replaces with what is given.
    if all.iter().any(|step| step.cached) {
        out.put("auth.cache.ttl", "15s");
    }
    if all.iter().any(|step| step.authn == BackendKind::Http || step.authz == BackendKind::Http) {
        out.put("auth.http.method", "get");
        for subject in ["user", "vhost", "resource", "topic"] {
            out.put(&format!("auth.http.{subject}_url"), format!("http://localhost:8000/auth/{subject}"));
        }
    }
    if let Some(verify) = entries.take("auth_http.ssl_options.verify") {
        out.put("auth.http.verify", verify.choice(&[("verify_peer", true), ("verify_none", false)])?);
    }
    min_version(entries, "auth_http.ssl_options")?
        .into_iter()
        .for_each(|least| out.put("auth.http.min_version", least));
    Ok(())
}

fn chain(entries: &Entries, key: &str) -> Result<Vec<Step>, Error> {
    let mut numbered = BTreeMap::<u64, Vec<&Entry>>::new();
    for entry in entries.take_within(key) {
        let number = entry.name_under(key).and_then(|rest| rest.split('.').next()?.parse().ok());
        let number = number.ok_or_else(|| entry.error(format_args!("expected a number, as in {key}.1")))?;
        numbered.entry(number).or_default().push(entry);
    }
    let step = |(number, given): (u64, Vec<&Entry>)| {
        let [authn, authz] = pair(&format!("{key}.{number}"), &given)?;
        let cached = [authn, authz].iter().any(|entry| short_name(entry) == "cache");
        Ok(Step { authn: backend(entries, authn, 0)?, authz: backend(entries, authz, 1)?, cached })
    };
    numbered.into_iter().map(step).collect()
}

/// Who authenticates, and who authorises. `given` is not empty. A pair in Erlang terms has its halves numbered.
fn pair<'a>(key: &str, given: &[&'a Entry]) -> Result<[&'a Entry; 2], Error> {
    let mut halves = [None; 2];
    for &entry in given {
        let half = match entry.name_under(key).as_deref() {
            None if entry.key == key && given.len() == 1 => return Ok([entry; 2]),
            Some("authn" | "1") => 0,
            Some("authz" | "2" | "2.1") => 1,
            _ => return Err(entry.error("expected one back end, or one for authn and one for authz")),
        };
        halves[half] = Some(entry);
    }
    match halves {
        [Some(authn), authz] => Ok([authn, authz.unwrap_or(authn)]),
        [None, Some(authz)] => Ok([authz; 2]),
        [None, None] => Err(Error::Wrong(format!("{key} names no back end"))),
    }
}

fn short_name(entry: &Entry) -> &str {
    entry.value.strip_prefix("rabbit_auth_backend_").unwrap_or(&entry.value)
}

/// The cache stands for that `half` of the pair which it caches.
fn backend(entries: &Entries, entry: &Entry, half: usize) -> Result<BackendKind, Error> {
    if short_name(entry) != "cache" {
        return uncached(entry);
    }
    match &entries.take_within(CACHED)[..] {
        [] => Ok(BackendKind::Internal),
        given => uncached(pair(CACHED, given)?[half]),
    }
}

fn uncached(entry: &Entry) -> Result<BackendKind, Error> {
    let name = if short_name(entry) == "oauth" { "oauth2" } else { short_name(entry) };
    let known = BackendKind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name));
    known.ok_or_else(|| {
        entry.error("not supported, and unsafe to ignore: the back ends are internal, oauth2, ldap and http, and cache for one of those")
    })
}

fn written(&Step { authn, authz, cached }: &Step) -> Value {
    if authn == authz && !cached {
        return authn.name().into();
    }
    let mut pair = Table::from_iter([("authn".into(), authn.name().into()), ("authz".into(), authz.name().into())]);
    pair.extend(cached.then(|| ("cached".into(), true.into())));
    pair.into()
}
