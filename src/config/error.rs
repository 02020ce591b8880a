//! Why the settings cannot be used.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("{file}, line {line}: {reason}")]
    File { file: PathBuf, line: usize, reason: String },
    #[error("{name}: {reason}")]
    Variable { name: String, reason: String },
    #[error("{key} is set, so {needed} must be set too")]
    Incomplete { key: &'static str, needed: &'static str },
    #[error("the first user '{user}' needs a password: set LEVERET_DEFAULT_PASS, or default_pass in the settings")]
    NoPassword { user: String },
    #[error("cannot locate the data directory: {0}")]
    DataDir(String),
}
