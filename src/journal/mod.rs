//! Records in, durability out; pages back on request.
//!
//! A change goes to the commit log first. From time to time a checkpoint puts the state that the log has led to
//! into the manifest (sled) and into segment files, after which that part of the log is dropped. Queues keep running
//! during a checkpoint, so it may hold more than the log before it; replaying a record twice is therefore harmless.

mod block;
mod bodies;
mod check;
mod checkpoint;
mod claim;
mod collect;
mod copy;
mod descriptors;
mod disk;
mod engine;
mod error;
mod format;
mod handle;
mod ids;
mod lane;
mod lanes;
mod log;
mod log_block;
mod log_files;
mod manifest;
mod overlay;
mod packed;
mod pager;
mod pages;
mod pin;
mod queue_store;
mod record;
mod recovery;
mod replay;
mod replica;
mod reserve;
mod scan;
mod segment;
mod signal;
#[cfg(any(test, feature = "fuzzing"))]
#[cfg_attr(not(test), allow(unused))]
mod sim;
mod sizes;
mod snapshot;
mod startup;
mod store;
mod sync_times;
mod threads;
mod times;
mod unsynced;

pub use check::{Damage, Report, check};
pub use claim::Claim;
pub use copy::Cursors;
pub use error::Error;
pub use format::Id;
pub use handle::Journal;
pub use ids::{IdSet, Returns, Rows};
pub use lane::{LaneId, LaneSummary, Read};
pub use lanes::Lanes;
pub use log::{NotSynced, Position, Synced};
pub use pin::Pinned;
pub use queue_store::Mark;
pub use record::Record;
pub use scan::{Located, Scan};
pub use segment::Reference;
#[cfg(test)]
pub use sim::TimedDisk;
#[cfg(any(test, feature = "fuzzing"))]
pub use sim::recover_from_edits;
pub use sizes::segment_descriptors;
pub use store::Store;
pub use sync_times::SyncTimes;
