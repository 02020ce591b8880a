//! What has happened on a node: the events, who has caused them, and the log that keeps them.

mod actor;
mod event;
mod files;
mod log;
mod query;
mod store;

pub use actor::Actor;
pub use event::{Class, Event};
pub use log::EventLog;
pub use query::{Query, parse_time};
pub use store::Limits;
