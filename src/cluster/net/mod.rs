//! The links between nodes. Each node dials each other one twice, and a call is answered on the link that it came by.

mod frames;
mod link;
mod protocol;

pub use frames::{Reader, Writer};
pub use link::{Link, Links, greet};
pub use protocol::{Call, Hello, Inbound, Outbound, Progress, Status, Traffic};

use std::time::Duration;

/// Each end of a link says something this often, and gives the other up after this much silence.
pub const PULSE: Duration = Duration::from_millis(500);
pub const SILENCE: Duration = Duration::from_secs(3);
/// After this much silence, a pulse is overdue.
const QUIET: Duration = Duration::from_millis(600);
