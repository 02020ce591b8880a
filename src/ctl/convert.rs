//! `leveretctl convert_config`: RabbitMQ's settings as leveret's TOML.

use std::io::{self, Write};
use std::path::PathBuf;

use super::failure::{Exit, Failure};
use crate::config::{Error, Translation};
use crate::flavor::Environment;
use crate::text::Printable;

#[derive(clap::Args)]
pub struct Options {
    /// A .conf or .config file [default: the files, variables and defaults that rabbitmq-server would use]
    file: Option<PathBuf>,
}

pub fn run(Options { file }: &Options) -> Result<(), Failure> {
    let translation = match file {
        Some(file) => Translation::of_file(file, &|name| std::env::var(name).ok()),
        None => Environment::load().map_err(Error::from).and_then(|all| Translation::of_server(&all, None)),
    };
    let Translation { table, notes, .. } = translation.map_err(|error| Exit::DAMAGED.because(error.to_string()))?;
    let comments: String = notes.iter().map(|note| format!("# {}\n", Printable(&note.text))).collect();
    let gap = if comments.is_empty() { "" } else { "\n" };
    let written = write!(io::stdout(), "{comments}{gap}{table}");
    written.map_err(|error| Exit::Unavailable.because(format!("cannot write the settings: {error}")))
}
