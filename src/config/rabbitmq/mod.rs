//! RabbitMQ's files and variables, translated into leveret's settings.
//!
//! Every source is first read into entries with the keys of `rabbitmq.conf`. Keys that depend on one another are then
//! taken subject by subject, and `keys` decides on each that is left. So none is passed over in silence.

mod access;
mod alarms;
mod backends;
mod cluster;
mod conf;
mod entry;
mod erlang;
mod files;
mod keys;
mod ldap;
mod listeners;
mod log;
mod oauth2;
mod output;
mod plugins;
mod shovels;
#[cfg(test)]
mod tests;
mod tls;
mod variables;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use files::is_rabbitmq_file;
pub use variables::warn_if_unused;

use super::{Error, Note, PLUGINS};
use crate::flavor::{Environment, enabled_plugins};
use entry::Entries;
use files::Files;
use output::Output;

#[derive(Default)]
pub struct Translation {
    pub table: toml::Table,
    pub notes: Vec<Note>,
    /// The files of settings that were read.
    pub files: Vec<PathBuf>,
}

impl Translation {
    /// All that `rabbitmq-server` would read, with its defaults. `main` takes the place of `rabbitmq.conf`.
    pub fn of_server(environment: &Environment, main: Option<&Path>) -> Result<Self, Error> {
        let variables = |name: &str| environment.variable(name).map(String::from);
        translate(Files::of(environment, main)?, &variables, Some(environment))
    }

    /// Only what the file says. `variables` are for its `$(NAME)`.
    pub fn of_file(main: &Path, variables: &dyn Fn(&str) -> Option<String>) -> Result<Self, Error> {
        translate(Files::around(main)?, variables, None)
    }
}

fn translate(
    files: Files,
    variables: conf::Variables<'_>,
    environment: Option<&Environment>,
) -> Result<Translation, Error> {
    let (mut entries, mut out) = (Entries::default(), Output::default());
    if let Some(environment) = environment {
        variables::translate(environment, &mut out)?;
        variables::add_arguments(environment, &mut entries, &mut out)?;
    }
    files.conf.iter().try_for_each(|file| conf::read(file, variables, &mut entries))?;
    files.erlang.iter().try_for_each(|file| erlang::read(file, &mut entries))?;
    for file in &files.passed_over {
        out.notes.push(Note::warning(format!("{} is not read, since a file with another ending is", file.display())));
    }
    entries.fall_back("ssl_options.versions", "ssl.versions");
    if let Some(encrypted) = entries.left().find(|entry| entry.value.starts_with(entry::ENCRYPTED)) {
        return Err(encrypted.error("encrypted values are not supported; use $(VARIABLE) in rabbitmq.conf"));
    }
    environment.inspect(|environment| variables::add_overriding(environment, &mut entries));

    let mut plugins = plugins(&files, &entries, environment, &mut out)?;
    listeners::translate(&entries, environment, plugins.as_mut(), &mut out)?;
    plugins.into_iter().for_each(|enabled| out.put("plugins", Vec::from_iter(enabled)));
    access::translate(&entries, &mut out)?;
    backends::translate(&entries, &mut out)?;
    ldap::translate(&entries, &mut out)?;
    oauth2::translate(&entries, &mut out)?;
    alarms::translate(&entries, &mut out)?;
    cluster::translate(&entries, environment, &mut out)?;
    log::translate(&entries, environment, &mut out)?;
    shovels::translate(&entries, &mut out)?;
    keys::translate(&entries, &mut out)?;
    if out.get("mqtt").is_some() && out.get("mqtt.listen").is_none() && entries.take_within("mqtt").is_empty() {
        // Or a section that only other keys have brought would ask for the usual listener.
        out.put("mqtt.listen", "off");
    }
    Ok(Translation { table: out.table, notes: out.notes, files: [files.conf, files.erlang].concat() })
}

/// `None` without a list.
fn plugins(
    files: &Files,
    entries: &Entries,
    environment: Option<&Environment>,
    out: &mut Output,
) -> Result<Option<BTreeSet<&'static str>>, Error> {
    Ok(match (environment.and_then(|environment| environment.get("ENABLED_PLUGINS")), &files.enabled_plugins) {
        (Some("ALL"), _) => Some(PLUGINS.into()),
        (Some(names), _) => {
            let names = names.split([',', ' ']).filter(|name| !name.is_empty()).map(String::from).collect();
            Some(plugins::enabled(&names, "RABBITMQ_ENABLED_PLUGINS", entries, out))
        }
        (None, Some(file)) => {
            Some(plugins::enabled(&enabled_plugins::read(file)?, &file.to_string_lossy(), entries, out))
        }
        (None, None) => None,
    })
}
