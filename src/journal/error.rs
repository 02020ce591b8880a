//! Why the journal cannot be opened, and why a checkpoint fails.

use std::io;
use std::path::{Path, PathBuf};

use super::format::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the data directory {} is in use by another process", .0.display())]
    InUse(PathBuf),
    #[error("the data has format {0}, but this leveret reads formats up to {FORMAT}; nothing was changed")]
    NewerFormat(u32),
    #[error("the data is inconsistent, and nothing was deleted: {0}")]
    Inconsistent(String),
    #[error("cannot use the data directory {}: {}", .0.display(), .1)]
    Directory(PathBuf, io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub(super) fn in_directory(self, directory: &Path) -> Self {
        match self {
            Self::Io(error) => Self::Directory(directory.into(), error),
            other => other,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Nothing was lost, and a later checkpoint may succeed.
    #[error(transparent)]
    Retry(#[from] io::Error),
    /// Only recovery, from the last checkpoint and the log, can tell what is true now.
    #[error(transparent)]
    Fatal(io::Error),
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Retry(error) | Failure::Fatal(error)) = failure;
        error
    }
}
