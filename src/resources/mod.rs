//! The memory and disk space that the node has, and its limits on them.

mod alarms;
mod memory;

pub use alarms::{Alarms, Resources, Watermark};
pub use memory::{resident_memory, total_memory};
