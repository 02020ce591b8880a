//! Backup and restore of definitions and messages. [`crate::backup`] has the file's format.

mod cluster;
mod frames;
mod options;
mod plan;
mod restore;
mod selection;
mod take;

pub use cluster::{OpenPart, of_cluster, part};
pub use options::{NamedQueues, Options};
pub use restore::Restore;
pub use take::{ByteStream, of_lone_node};
