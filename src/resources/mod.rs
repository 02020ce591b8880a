//! The memory, disk space and threads that the node has, and its limits on them.

mod alarms;
mod bulk;
mod memory;
mod spare;
mod trend;

pub use alarms::{Alarms, Resources, Watermark};
pub use bulk::bulk_work;
pub use memory::{default_page_memory, resident_memory, total_memory};
pub use spare::SpareBuffer;
pub use trend::{Decline, Trend};
