//! Backup and restore of definitions and messages. [`crate::backup`] has the file's format.

mod cluster;
mod fill;
mod frames;
mod into_cluster;
mod into_node;
mod links;
mod options;
mod plan;
mod restore;
mod selection;
mod stopped;
mod take;

pub use cluster::{OpenPart, of_cluster, part};
pub use options::{NamedQueues, Options};
pub use restore::Restore;
pub use stopped::{Stopped, of_stopped_node};
pub use take::{ByteStream, of_lone_node};
