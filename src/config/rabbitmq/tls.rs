//! `ssl_options.*`, the same keys of each plugin that speaks HTTP, the trust store, and logins by certificate.

use super::entry::{Entries, Entry};
use super::output::Output;
use crate::config::{Error, Note};
use crate::tls::AlternativeName;

const TRUST_STORE: &str = "trust_store.directory";

/// `messaging` is a listener that needs `ssl_options`. Each of `web` has options of its own under the given prefix.
pub fn translate(
    entries: &Entries,
    messaging: Option<&Entry>,
    web: &[(&Entry, String)],
    out: &mut Output,
) -> Result<(), Error> {
    if let Some(listener) = messaging {
        options(entries, listener, "ssl_options", "tls", out)?;
        trust_store(entries, out)?;
    }
    let Some(((listener, first), others)) = web.split_first() else { return Ok(()) };
    options(entries, listener, first, "https", out)?;
    for (listener, prefix) in others {
        let mut own = Output::default();
        options(entries, listener, prefix, "https", &mut own)?;
        if own.get("https") != out.get("https") {
            return Err(
                listener.error(format_args!("{prefix}.* must agree with {first}.*: all HTTPS ports share them"))
            );
        }
    }
    Ok(())
}

fn options(entries: &Entries, listener: &Entry, prefix: &str, section: &str, out: &mut Output) -> Result<(), Error> {
    let (take, key) = (|name| entries.take(&format!("{prefix}.{name}")), |name| format!("{section}.{name}"));
    let certificate = take("certfile").ok_or_else(|| listener.error(format_args!("it needs {prefix}.certfile")))?;
    out.put(&key("certificate"), certificate.path());
    out.put(&key("key"), take("keyfile").unwrap_or(certificate).path());
    if let Some(password) = take("password").filter(|password| !password.value.is_empty()) {
        out.set(password, &key("key_password"), password.value.as_str())?;
    }

    let (authorities, verify) = (take("cacertfile"), take("verify"));
    let verifies = verify.map(|verify| verify.choice(&[("verify_peer", true), ("verify_none", false)])).transpose()?;
    match verify.filter(|_| verifies == Some(true)) {
        Some(verify) => {
            match authorities {
                Some(authorities) => out.put(&key("client_ca"), authorities.path()),
                None if section == "tls" && entries.peek(TRUST_STORE).is_some() => {}
                None => return Err(verify.error(format_args!("it needs {prefix}.cacertfile"))),
            }
            let is_required = take("fail_if_no_peer_cert").map_or(Ok(true), Entry::flag)?;
            out.put(&key("client_certificate"), if is_required { "required" } else { "optional" });
            if let Some(depth) = entries.peek(&format!("{prefix}.depth")).filter(|depth| depth.is("0")) {
                return Err(depth.error("it is not supported: a client's certificate may have intermediates"));
            }
        }
        None => authorities.into_iter().for_each(|authorities| out.put(&key("ca"), authorities.path())),
    }

    if verifies == Some(true) || section == "tls" && entries.peek(TRUST_STORE).is_some() {
        revocation(entries, prefix, section, out)?;
    }
    min_version(entries, prefix)?.into_iter().for_each(|version| out.put(&key("min_version"), version));
    Ok(())
}

/// `None` for the usual one.
pub fn min_version(entries: &Entries, prefix: &str) -> Result<Option<&'static str>, Error> {
    let versions = entries.take_within(&format!("{prefix}.versions"));
    let known = [("tlsv1.3", 3), ("tlsv1.2", 2), ("tlsv1.1", 1), ("tlsv1", 0), ("sslv3", 0)];
    let minors = versions.iter().map(|version| version.choice(&known)).collect::<Result<Vec<_>, _>>()?;
    match (versions.first(), minors.contains(&2), minors.contains(&3)) {
        (Some(version), false, false) => Err(version.error("only tlsv1.2 and tlsv1.3 are supported")),
        (_, false, true) => Ok(Some("1.3")),
        _ => Ok(None),
    }
}

/// `crl_check`, with the folder of `crl_sources` or of `{crl_cache, {ssl_crl_hash_dir, {internal, [{dir, Path}]}}}`.
fn revocation(entries: &Entries, prefix: &str, section: &str, out: &mut Output) -> Result<(), Error> {
    let Some(check) = entries.take(&format!("{prefix}.crl_check")).filter(|check| !check.is("false")) else {
        return Ok(());
    };
    let depth = check.choice(&[("true", "chain"), ("peer", "peer"), ("best_effort", "best_effort")])?;
    let [cache, sources] = ["crl_cache", "crl_sources"].map(|key| entries.take_within(&format!("{prefix}.{key}")));
    if let Some(http) = cache.iter().chain(&sources).find(|entry| entry.is("http")) {
        return Err(http.error("revocation lists are not fetched; download them into a folder, and name that"));
    }
    let in_cache = cache.windows(2).filter(|pair| pair[0].is("dir")).map(|pair| pair[1]);
    let mut folders = in_cache.chain(sources.iter().copied().filter(|entry| entry.key.ends_with(".path")));
    match (folders.next(), folders.next()) {
        (_, Some(second)) => return Err(second.error("only one folder of revocation lists is read")),
        (Some(folder), None) => {
            out.put(&format!("{section}.crl"), folder.path());
            out.put(&format!("{section}.crl_check"), depth);
        }
        (None, None) if depth == "best_effort" => {
            let text = format!("{}: {} has no folder of lists, so nothing is checked", check.origin, check.key);
            out.notes.push(Note::warning(text));
        }
        (None, None) => return Err(check.error("not supported without a folder of lists in crl_sources or crl_cache")),
    }
    Ok(())
}

/// The plugin makes every client show a certificate, whatever `ssl_options` say.
fn trust_store(entries: &Entries, out: &mut Output) -> Result<(), Error> {
    let Some(folder) = entries.take(TRUST_STORE) else { return Ok(()) };
    if let Some(authorities) = entries.peek("ssl_options.cacertfile") {
        out.put("tls.client_ca", authorities.path());
    }
    out.put("tls.client_certificate", "required");
    out.set(folder, "tls.pinned_clients", folder.path())
}

/// After the listeners. `is_external` is whether AMQP offers that mechanism.
pub fn logins(entries: &Entries, is_external: bool, out: &mut Output) -> Result<(), Error> {
    let user = || name(entries, entries.take("ssl_cert_login_from"), "");
    if is_external {
        out.put("amqp.certificate_login", user()?);
    }
    // Otherwise no client is asked for a certificate, and the table of keys says that these have no effect.
    if ["tls.client_certificate", "https.client_certificate"].iter().all(|key| out.get(key).is_none()) {
        return Ok(());
    }
    for protocol in ["mqtt", "stomp"] {
        if entries.take_flag(&format!("{protocol}.ssl_cert_login"))? == Some(true) {
            out.put(&format!("{protocol}.certificate_login"), user()?);
        }
    }
    if let Some(from) = entries.take("mqtt.ssl_cert_client_id_from") {
        out.put("mqtt.certificate_client_id", name(entries, Some(from), "mqtt.")?);
    }
    Ok(())
}

/// Which name of a certificate `from` means. The keys about alternative names start with `prefix`.
fn name(entries: &Entries, from: Option<&Entry>, prefix: &str) -> Result<String, Error> {
    let names = [
        ("common_name", "common_name"),
        ("distinguished_name", "distinguished_name"),
        ("subject_alternative_name", "san"),
        ("subject_alt_name", "san"),
    ];
    let chosen = from.map_or(Ok("distinguished_name"), |from| from.choice(&names))?;
    if chosen != "san" {
        return Ok(chosen.into());
    }
    let take = |key| entries.take(&format!("{prefix}ssl_cert_login_san_{key}"));
    let kinds = AlternativeName::ALL.map(|kind| (kind.word(), kind.word()));
    let kind = take("type").map_or(Ok("dns"), |kind| kind.choice(&kinds))?;
    Ok(format!("san:{kind}:{}", take("index").map_or(Ok(0), Entry::number)?))
}
