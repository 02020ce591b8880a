//! How a command fails.

use std::process::ExitCode;

/// rabbitmqctl's exit codes, which are those of `sysexits.h`.
#[derive(Clone, Copy, Debug)]
pub enum Exit {
    /// These two are `doctor`'s, and what monitoring systems expect of a check.
    Warning = 1,
    Critical = 2,
    Usage = 64,
    NotFound = 65,
    NoUser = 67,
    Unavailable = 69,
    Exists = 70,
    Output = 74,
    Timeout = 75,
    NotPermitted = 77,
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub reason: String,
}

impl Exit {
    /// `EX_DATAERR`, which rabbitmqctl also gives for a name that it does not find.
    pub const DAMAGED: Self = Self::NotFound;

    /// `EX_SOFTWARE`, which rabbitmqctl gives for a user who exists, and for some other refusals.
    pub const SOFTWARE: Self = Self::Exists;

    pub fn because(self, reason: String) -> Failure {
        Failure { exit: self, reason }
    }
}

impl Failure {
    /// For the commands where rabbitmqctl has another code for something that is not there.
    pub fn if_missing(self, exit: Exit) -> Self {
        if matches!(self.exit, Exit::NotFound) { Self { exit, ..self } } else { self }
    }

    /// The same, in rabbitmqctl's words, which scripts search for.
    pub fn if_missing_say(self, exit: Exit, subject: std::fmt::Arguments<'_>) -> Self {
        if matches!(self.exit, Exit::NotFound) { exit.because(format!("{subject} does not exist")) } else { self }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
