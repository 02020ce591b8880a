//! Which plugins a list enables.

use std::collections::BTreeSet;

use super::output::Output;
use crate::config::{Note, PLUGINS};
use crate::flavor::catalog::{self, Support};
use crate::flavor::enabled_plugins::brings;

/// Those with a listener, by leveret's names. The log names each that leveret does not have.
pub fn enabled(listed: &BTreeSet<String>, source: &str, out: &mut Output) -> BTreeSet<&'static str> {
    for given in listed {
        if matches!(catalog::support(given), None | Some(Support::Lacking)) {
            out.notes.push(Note::warning(format!("{source}: there is no plugin {given} here, so it is left out")));
        }
    }
    PLUGINS.into_iter().filter(|plugin| listed.iter().any(|given| brings(given, plugin))).collect()
}
