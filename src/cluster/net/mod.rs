//! The links between nodes. Each node dials each other one twice, and a call is answered on the link that it came by.

mod bodies;
mod frames;
mod link;
mod order;
mod protocol;

pub use bodies::KeptBodies;
pub use frames::{Reader, Writer};
pub use link::{Link, Links, greet};
pub use protocol::{Call, Hello, Inbound, Outbound, Progress, Status, Traffic};

use std::time::Duration;

/// Each end of a link sends something this often.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// A link ends when nothing has arrived for this long.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(3);
/// Nothing more is sent while nothing has arrived for this long.
const HEARTBEAT_OVERDUE: Duration = Duration::from_millis(600);
