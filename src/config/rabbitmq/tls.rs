//! `ssl_options.*`, and the same keys of each plugin that speaks HTTP.

use super::entry::{Entries, Entry};
use super::output::Output;
use crate::config::Error;

/// `messaging` is a listener that needs `ssl_options`. Each of `web` has options of its own under the given prefix.
pub fn translate(
    entries: &Entries,
    messaging: Option<&Entry>,
    web: &[(&Entry, String)],
    out: &mut Output,
) -> Result<(), Error> {
    if let Some(listener) = messaging {
        options(entries, listener, "ssl_options", "tls", out)?;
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
            let authorities = authorities.ok_or_else(|| verify.error(format_args!("it needs {prefix}.cacertfile")))?;
            let is_required = take("fail_if_no_peer_cert").map_or(Ok(true), Entry::flag)?;
            out.put(&key("client_ca"), authorities.path());
            out.put(&key("client_certificate"), if is_required { "required" } else { "optional" });
            if let Some(depth) = entries.peek(&format!("{prefix}.depth")).filter(|depth| depth.is("0")) {
                return Err(depth.error("it is not supported: a client's certificate may have intermediates"));
            }
        }
        None => authorities.into_iter().for_each(|authorities| out.put(&key("ca"), authorities.path())),
    }

    let versions = entries.take_within(&format!("{prefix}.versions"));
    let known = [("tlsv1.3", 3), ("tlsv1.2", 2), ("tlsv1.1", 1), ("tlsv1", 0), ("sslv3", 0)];
    let minors = versions.iter().map(|version| version.choice(&known)).collect::<Result<Vec<_>, _>>()?;
    match (versions.first(), minors.contains(&2), minors.contains(&3)) {
        (Some(version), false, false) => return Err(version.error("only tlsv1.2 and tlsv1.3 are supported")),
        (_, false, true) => out.put(&key("min_version"), "1.3"),
        _ => {}
    }
    Ok(())
}
