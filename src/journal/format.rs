//! What every part of the data directory has in common: the format's number, and ids.

use std::ops::RangeInclusive;

/// The version of the data directory's format, which every file carries too.
pub const FORMAT: u32 = 2;
/// Each format so far has only added to the one before, so older files are read as they are.
pub const READABLE_FORMATS: RangeInclusive<u32> = 1..=FORMAT;

/// Names a definition. A queue's messages are stored under the id of its definition.
pub type Id = u64;
