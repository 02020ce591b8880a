//! Under which name the program runs, and what it then takes over from RabbitMQ: its variables, paths and list of plugins.

pub mod catalog;
pub mod enabled_plugins;
mod environment;
mod file;
pub mod terms;

use std::path::Path;

pub use environment::{CookieSource, Environment};
pub use file::{Error, read_text};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Flavor {
    #[default]
    Leveret,
    /// Started through a link with the name of one of RabbitMQ's programs.
    RabbitMq,
}

impl Flavor {
    pub fn current() -> Self {
        if program_name().starts_with("rabbitmq") { Self::RabbitMq } else { Self::Leveret }
    }
}

/// The name that the process was started by, which is a link's own and not its target's.
pub fn program_name() -> String {
    let started = std::env::args_os().next().unwrap_or_default();
    Path::new(&started).file_name().unwrap_or_default().to_string_lossy().into()
}
