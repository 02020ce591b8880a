//! Which plugins a list enables.

use std::collections::BTreeSet;

use super::entry::Entries;
use super::output::Output;
use crate::config::{Note, PLUGINS};
use crate::flavor::catalog::{self, Support};
use crate::flavor::enabled_plugins::brings;

/// Those with a listener, by leveret's names. The log names each that leveret does not have.
pub fn enabled(listed: &BTreeSet<String>, source: &str, entries: &Entries, out: &mut Output) -> BTreeSet<&'static str> {
    for given in listed {
        if matches!(catalog::support(given), None | Some(Support::Lacking)) {
            out.notes.push(Note::warning(format!("{source}: there is no plugin {given} here, so it is left out")));
        } else if given == "rabbitmq_trust_store" && entries.peek("trust_store.directory").is_none() {
            out.notes.push(Note::warning(format!("{source}: {given} has no effect without trust_store.directory")));
        }
    }
    PLUGINS.into_iter().filter(|plugin| listed.iter().any(|given| brings(given, plugin))).collect()
}
