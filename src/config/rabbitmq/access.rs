//! The keys that together say who may log in, and how.

use super::entry::{Entries, Entry};
use super::output::Output;
use crate::config::Error;

pub fn translate(entries: &Entries, out: &mut Output) -> Result<(), Error> {
    // guest stays on the list unless it is taken off, even if another user is put on it.
    switched_names(entries, "loopback_users", &["guest"], out)?;
    switched_names(entries, "default_user_tags", &[], out)?;

    let listed = entries.take_within("auth_mechanisms");
    // Unlike leveret, RabbitMQ takes a certificate for a login only if it is told to.
    let mut mechanisms = vec!["PLAIN", "AMQPLAIN", "ANONYMOUS"];
    if !listed.is_empty() {
        let known = ["PLAIN", "AMQPLAIN", "ANONYMOUS", "EXTERNAL"].map(|name| (name, name));
        mechanisms = listed.iter().map(|entry| entry.choice(&known)).collect::<Result<_, _>>()?;
    }
    super::tls::logins(entries, mechanisms.contains(&"EXTERNAL"), out)?;

    let mut is_anonymous = true;
    for (key, name) in [("anonymous_login_user", "anonymous_user"), ("anonymous_login_pass", "anonymous_pass")] {
        match entries.take(key) {
            Some(entry) if entry.value == "none" => is_anonymous = false,
            Some(entry) => {
                out.set(entry, &format!("amqp.{name}"), entry.value.as_str())?;
                out.set(entry, &format!("mqtt.{name}"), entry.value.as_str())?;
            }
            None => {}
        }
    }
    if !is_anonymous {
        mechanisms.retain(|&name| name != "ANONYMOUS");
        entries.take_flag("mqtt.allow_anonymous")?;
        out.put("mqtt.allow_anonymous", false);
    }
    match listed.first() {
        Some(entry) => out.set(entry, "amqp.mechanisms", mechanisms)?,
        None => out.put("amqp.mechanisms", mechanisms),
    }
    Ok(())
}

/// `KEY = none`, and any number of `KEY.NAME = true` or `false`.
fn switched_names(entries: &Entries, key: &str, usual: &[&str], out: &mut Output) -> Result<(), Error> {
    let (all, mut names): (Vec<&Entry>, Vec<String>) = (entries.take_within(key), Vec::new());
    if all.iter().all(|entry| entry.key != key) {
        names.extend(usual.iter().map(|&name| name.into()));
    }
    for entry in &all {
        let Some(name) = entry.name_under(key) else {
            entry.choice(&[("none", ())])?;
            continue;
        };
        names.retain(|other| *other != name);
        names.extend(entry.flag()?.then_some(name));
    }
    all.last().map_or(Ok(()), |entry| out.set(entry, key, names))
}
