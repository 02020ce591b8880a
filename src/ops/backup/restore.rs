//! Brings a backup back. All of it is received and checked before anything changes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use bytesize::ByteSize;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::options::Options;
use super::plan::{Action, Plan, find, refused};
use crate::backup::{Fault, Frame, Listed, Reader, Sharing, chunks};
use crate::broker::{Broker, Change, Definition, Queue, QueueRestore};
use crate::exception::Resource;
use crate::journal::Record;
use crate::message::Entries;
use crate::ops::{Error, Progress, definitions};
use crate::text::Printable;

/// How often a restore that waits for the disk looks whether it should give up.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// A backup that has been received and checked.
pub struct Restore {
    broker: Arc<Broker>,
    plan: Plan,
    /// A copy that has no name. `None` for a dry run.
    file: Option<File>,
}

impl Restore {
    /// Checks the backup in `chunks`, and keeps it in `data_dir`. It blocks.
    pub fn receive(
        broker: &Arc<Broker>,
        data_dir: &Path,
        options: &Options,
        chunks: impl Iterator<Item = io::Result<Bytes>>,
    ) -> Result<Self, Error> {
        if broker.is_clustered() {
            return Err(refused("this node is in a cluster; restore to a lone node, and have the others join that"));
        }
        let mut file = (!options.dry_run).then(|| tempfile::tempfile_in(data_dir)).transpose().map_err(refused)?;
        let (mut size, spare) = (0, broker.resources().disk_free_limit.unwrap_or(0));
        let mut keep = |chunk: Bytes| {
            size += chunk.len() as u64;
            // Its messages will take as much again.
            if broker.journal.free_space()? < spare.saturating_add(if options.dry_run { 2 * size } else { size }) {
                let needed =
                    format!("the disk lacks room for it twice over, beside disk_free_limit ({})", ByteSize(spare));
                return Err(io::Error::other(needed));
            }
            file.iter_mut().try_for_each(|file| file.write_all(&chunk)).map(|()| chunk)
        };
        let mut reader = Reader::new(chunks.map(|chunk| keep(chunk?)));
        let Some(Frame::Contents(contents)) = reader.frame().map_err(refused)? else {
            return Err(refused(Fault::Foreign));
        };
        let plan = Plan::new(broker, contents, options)?;
        while reader.frame().map_err(refused)?.is_some() {}
        drop(reader);
        Ok(Self { broker: broker.clone(), plan, file })
    }

    /// Returns the report. It blocks, and gives up if the node is to `stop`.
    pub fn run(self, progress: &Progress, stop: &CancellationToken) -> Result<Value, String> {
        let warnings = self.file.map(|file| carry_out(&self.broker, &self.plan, file, progress, stop)).transpose()?;
        Ok(self.plan.result(warnings.unwrap_or_default()))
    }
}

/// Returns a warning for each queue that has messages past their deadline, or is over its limit.
fn carry_out(
    broker: &Arc<Broker>,
    plan: &Plan,
    file: File,
    progress: &Progress,
    stop: &CancellationToken,
) -> Result<Vec<String>, String> {
    let _pause = broker.pause_publishers();
    definitions::import_stored(broker, plan.definitions.clone(), false)?;
    let undone = |cause: String| format!("the definitions were restored, but no message: {cause}");
    let targets = plan.queues.iter().map(|(Listed { vhost, name, .. }, action)| {
        let gone = || undone(format!("{} has been deleted meanwhile", Resource::queue(vhost, name)));
        (*action == Action::Restore).then(|| find(broker, vhost, name).ok_or_else(gone)).transpose()
    });
    let targets = targets.collect::<Result<Vec<_>, _>>()?;
    let mut restoring = QueueRestore::begin(broker, targets.iter().flatten().cloned())
        .map_err(|used| undone(format!("{} has had a message meanwhile", used.resource())))?;
    if !plan.late.is_empty() {
        definitions::import_stored(broker, plan.late.clone(), false).map_err(undone)?;
    }
    let expired = fill(broker, &targets, file, progress, stop).map_err(|cause| undone(cause.to_string()))?;
    let mut warnings = Vec::new();
    for (queue, expired) in targets.iter().zip(expired).filter_map(|(queue, expired)| Some((queue.as_ref()?, expired)))
    {
        let of = queue.resource();
        if expired > 0 {
            warnings.push(format!("{of} has messages that are past their deadline ({expired}), and expire now"));
        }
        if let Some(record) = queue.excess() {
            broker.apply_alone(Change::Declare(Definition::Record(record))).map_err(|refusal| undone(refusal.text))?;
            warnings.push(format!("{of} is over its length limit; it keeps its messages, but has no room for more"));
        }
    }
    let synced = stop.run_until_cancelled(broker.synced_at_last(restoring.complete()));
    Handle::current().block_on(synced).ok_or("the node is stopping, and has either all of the messages or none")?;
    tracing::info!(queues = targets.iter().flatten().count(), "restored a backup");
    warnings.iter().for_each(|warning| tracing::warn!("restore: {}", Printable(warning)));
    Ok(warnings)
}

/// Returns how many messages of each target are past their deadline.
fn fill(
    broker: &Arc<Broker>,
    targets: &[Option<Arc<Queue>>],
    mut file: File,
    progress: &Progress,
    stop: &CancellationToken,
) -> anyhow::Result<Vec<u64>> {
    file.rewind()?;
    let (mut expired, mut stored_bodies) = (vec![0; targets.len()], BTreeMap::new());
    let (mut reader, journal) = (Reader::new(chunks(&file)), &broker.journal);
    while let Some(frame) = reader.frame()? {
        progress.total.store(reader.decoder.total, Relaxed);
        progress.done.store(reader.decoder.messages, Relaxed);
        let (Frame::Records(index, _) | Frame::Sharing(index, _)) = frame else { continue };
        let Some(Some(queue)) = targets.get(index as usize) else { continue };
        loop {
            anyhow::ensure!(!stop.is_cancelled(), "the node is stopping");
            anyhow::ensure!(!journal.is_full(), "the disk is full");
            if Handle::current().block_on(timeout(STOP_CHECK_INTERVAL, journal.room())).is_ok() {
                break;
            }
        }
        let gone = || anyhow::anyhow!("{} has been deleted meanwhile, or has joined a cluster", queue.resource());
        let filled = match frame {
            Frame::Sharing(_, Sharing { body, lane, entry }) => {
                let (offset, size) = reader.decoder.body(body).context("a shared body is missing")?;
                let body = journal.share_stored(stored_bodies.entry(body).or_default(), || {
                    let mut body = vec![0; size as usize];
                    file.read_exact_at(&mut body, offset).map(|()| body.into())
                })?;
                let entries = Entries::from_disk_apart(entry, body).context("a message does not fit its body")?;
                queue.fill([Record::Enqueue { queue: 0, lane, entries }])
            }
            Frame::Records(_, mut records) => queue.fill(std::iter::from_fn(|| Record::decode(&mut records))),
            _ => continue,
        };
        expired[index as usize] += filled.ok_or_else(gone)?;
    }
    Ok(expired)
}
