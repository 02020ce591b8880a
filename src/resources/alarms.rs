//! The limits on memory and disk, and which of them are reached.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Watermark {
    /// A multiple of the memory that the node may use. As in RabbitMQ, that goes for the disk's watermark too.
    Relative(f64),
    /// In bytes.
    Absolute(u64),
    /// The disk space that the journal needs to keep going, which is less on a small disk.
    WorkingSpace,
}

impl Watermark {
    pub const DEFAULT_MEMORY: Self = Self::Relative(0.6);
    pub const DEFAULT_DISK: Self = Self::WorkingSpace;

    pub fn bytes(self, total_memory: Option<u64>, working_space: u64) -> Option<u64> {
        match self {
            Self::Relative(factor) => Some((total_memory? as f64 * factor) as u64),
            Self::Absolute(bytes) => Some(bytes),
            Self::WorkingSpace => Some(working_space),
        }
    }
}

/// Which resources are short. It displays as the reason that blocked clients are given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarms {
    pub memory: bool,
    pub disk: bool,
}

impl Alarms {
    pub fn any(self) -> bool {
        self.memory || self.disk
    }

    pub fn or(self, other: Self) -> Self {
        Self { memory: self.memory || other.memory, disk: self.disk || other.disk }
    }
}

impl fmt::Display for Alarms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.memory, self.disk) {
            (true, true) => "low on disk & memory",
            (true, false) => "low on memory",
            (false, true) => "low on disk",
            (false, false) => "no alarm",
        })
    }
}

/// One sample, in bytes. A figure that the system does not give is `None`, and raises no alarm.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    /// The process's resident set.
    pub memory_used: Option<u64>,
    /// The machine's memory or the control group's, whichever is less.
    pub memory_total: Option<u64>,
    pub memory_watermark: Watermark,
    pub memory_limit: Option<u64>,
    pub disk_free: Option<u64>,
    pub disk_watermark: Watermark,
    pub disk_free_limit: Option<u64>,
    pub alarms: Alarms,
}
