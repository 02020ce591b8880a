//! What lies under the messaging protocols: a listener, and a client's bytes over TCP, TLS or WebSocket.

mod accept;
mod accepted;
mod intake;
mod listener;
mod proxy;
mod proxy_protocol;
mod websocket;

pub(crate) use accept::accept;
pub use accepted::{Accepted, Ends, Transport, Via};
pub use intake::{Intake, SharedIntake};
pub use listener::{Settings, listen};
pub(crate) use proxy::is_proxied;
pub use websocket::{Dialect, WebSocket};
