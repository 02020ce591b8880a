//! The one socket loop: it moves bytes between a transport and a protocol's state machine, and keeps its timers.

mod input;
mod output;
mod pipe;
mod preamble;
mod protocol;
mod socket;
mod timers;

#[cfg(test)]
pub use input::Input;
pub use input::{Pause, Receiver};
pub use output::Output;
pub use pipe::{LINGER, Pipe};
pub use preamble::Preamble;
pub use protocol::{Cause, Phase, Protocol};
pub use socket::Driver;
pub use timers::Heartbeats;
