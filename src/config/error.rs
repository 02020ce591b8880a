//! Why the settings cannot be used.

use crate::flavor;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] flavor::Error),
    /// It names the place and the cause.
    #[error("{0}")]
    Wrong(String),
    #[error("{key} is set, so {needed} must be set too")]
    Incomplete { key: String, needed: String },
    #[error("the first user '{user}' needs a password: set {variable}, or default_pass in the settings")]
    NoPassword { user: String, variable: &'static str },
    #[error("cannot locate the data directory: {0}")]
    DataDir(String),
}
