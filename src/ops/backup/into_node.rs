//! A restore into a node that is in no cluster.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::fill::{Destination, Fill};
use super::plan::undone;
use crate::broker::{Queue, QueueRestore};
use crate::journal::{Record, Reference};
use crate::ops::definitions::import_stored;

/// How often a restore that waits for the disk looks whether it should give up.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Returns the warnings. It blocks.
pub fn run(fill: &Fill<'_>) -> Result<Vec<String>, String> {
    let &Fill { broker, plan, stop, .. } = fill;
    let _pause = broker.pause_publishers();
    import_stored(broker, plan.definitions.clone(), false)?;
    let targets = fill.targets(|_| true).map_err(undone)?;
    let mut restore = QueueRestore::begin(broker, targets.iter().flatten().cloned())
        .map_err(|used| undone(format_args!("{} has had a message meanwhile", used.resource())))?;
    if !plan.late.is_empty() {
        import_stored(broker, plan.late.clone(), false).map_err(undone)?;
    }
    let warnings = fill.run(&targets, &mut Node { fill, bodies: BTreeMap::new() }).map_err(undone)?;
    let synced = stop.run_until_cancelled(broker.synced_at_last(restore.complete()));
    Handle::current().block_on(synced).ok_or("the node is stopping, and has either all of the messages or none")?;
    Ok(warnings)
}

struct Node<'a> {
    fill: &'a Fill<'a>,
    /// Where the journal has each shared body, by its number in the file.
    bodies: BTreeMap<u32, Option<Reference>>,
}

impl Destination for Node<'_> {
    fn body(&mut self, number: u32, read: impl FnOnce() -> io::Result<Bytes>) -> io::Result<Bytes> {
        self.fill.broker.journal.share_stored(self.bodies.entry(number).or_default(), read)
    }

    fn add(&mut self, queue: &Arc<Queue>, records: Vec<Record>, _: bool) -> Result<()> {
        let journal = &self.fill.broker.journal;
        loop {
            ensure!(!self.fill.stop.is_cancelled(), "the node is stopping");
            ensure!(!journal.is_full(), "the disk is full");
            if Handle::current().block_on(timeout(STOP_CHECK_INTERVAL, journal.room())).is_ok() {
                break;
            }
        }
        queue
            .fill(records)
            .with_context(|| anyhow!("{} has been deleted meanwhile, or has joined a cluster", queue.resource()))
    }
}
