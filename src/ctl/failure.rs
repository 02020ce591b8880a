//! How a command fails.

use std::process::ExitCode;

/// rabbitmqctl's exit codes, which are those of `sysexits.h`.
#[derive(Clone, Copy, Debug)]
pub enum Exit {
    Usage = 64,
    NotFound = 65,
    Unavailable = 69,
    Output = 74,
    Timeout = 75,
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub reason: String,
}

impl Exit {
    /// `EX_DATAERR`, which rabbitmqctl also gives for a name that it does not find.
    pub const DAMAGED: Self = Self::NotFound;

    pub fn because(self, reason: String) -> Failure {
        Failure { exit: self, reason }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
