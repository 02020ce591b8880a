//! A process on this machine, as a pid file names it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::failure::{Exit, Failure};

const MAX_FILE_SIZE: u64 = 64;

#[derive(Clone, Copy)]
pub struct Process(Pid);

impl Process {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let number = text.trim().parse().ok().filter(|&number| number > 0);
        number.and_then(Pid::from_raw).map(Self).ok_or("expected a process id")
    }

    /// `None` while the file is missing or empty.
    pub fn in_file(path: &Path) -> Result<Option<Self>, Failure> {
        let unreadable = |cause: String| Exit::SOFTWARE.because(format!("cannot read {}: {cause}", path.display()));
        match File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE_SIZE))) {
            Ok(text) if text.trim().is_empty() => Ok(None),
            Ok(text) => Self::parse(&text).map(Some).map_err(|cause| unreadable(cause.into())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(unreadable(error.to_string())),
        }
    }

    /// One that has ended is not, even if its parent has yet to collect it.
    pub fn is_running(self) -> bool {
        let stat = std::fs::read_to_string(format!("/proc/{self}/stat")).unwrap_or_default();
        let has_ended = stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('Z'));
        !has_ended && test_kill_process(self.0) != Err(Errno::SRCH)
    }
}

impl std::fmt::Display for Process {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.as_raw_pid().fmt(out)
    }
}
