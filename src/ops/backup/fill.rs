//! Reads a backup that has been checked, and hands its messages to their queues.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::plan::{Action, Plan, find};
use crate::backup::{Frame, Listed, Reader, Sharing, chunks};
use crate::broker::{Broker, Change, Definition, KeyValue, Queue, Restored};
use crate::exception::Resource;
use crate::journal::Record;
use crate::message::{Entries, Format};
use crate::ops::Progress;

const RETAINED_AT_ONCE: usize = 64;

/// Where the records go. Its methods block.
pub trait Destination {
    /// The shared body with this number, which `read` gets from the file.
    fn body(&mut self, number: u32, read: impl FnOnce() -> io::Result<Bytes>) -> io::Result<Bytes>;

    /// If `is_shared`, the one record has such a body.
    fn add(&mut self, queue: &Arc<Queue>, records: Vec<Record>, is_shared: bool) -> Result<()>;
}

/// A restore that is being carried out.
pub struct Fill<'a> {
    pub broker: &'a Arc<Broker>,
    pub plan: &'a Plan,
    pub file: File,
    /// For each of the backup's queues, with its kept messages noted.
    pub restored: &'a [Restored],
    pub progress: &'a Progress,
    pub stop: &'a CancellationToken,
}

impl Fill<'_> {
    /// The queue for each of the backup's, if it is `wanted` under its index and is to be restored.
    pub fn targets(&self, wanted: impl Fn(usize) -> bool) -> Result<Vec<Option<Arc<Queue>>>> {
        let target = |(index, (Listed { vhost, name, .. }, action)): (usize, &(Listed, Action))| {
            let gone = || format!("{} has been deleted meanwhile", Resource::queue(vhost, name));
            (*action == Action::Restore && wanted(index))
                .then(|| find(self.broker, vhost, name).with_context(gone))
                .transpose()
        };
        self.plan.queues.iter().enumerate().map(target).collect()
    }

    /// Returns a warning for each queue that has messages past their deadline, or is over its limit.
    pub fn run(&self, targets: &[Option<Arc<Queue>>], destination: &mut impl Destination) -> Result<Vec<String>> {
        (&self.file).rewind()?;
        let (mut reader, mut restored) = (Reader::new(chunks(&self.file)), self.restored.to_vec());
        let amqp10_refusal = self.broker.check_amqp10().err();
        while let Some(frame) = reader.frame()? {
            ensure!(!self.stop.is_cancelled(), "the node is stopping");
            self.progress.total.store(reader.decoder.total, Relaxed);
            self.progress.done.store(reader.decoder.messages, Relaxed);
            if let Frame::Retained(messages) = &frame {
                self.retain(messages)?;
            }
            let (Frame::Records(index, _) | Frame::Sharing(index, _)) = frame else { continue };
            let Some(Some(queue)) = targets.get(index as usize) else { continue };
            let (records, is_shared) = match frame {
                Frame::Sharing(_, Sharing { body, lane, entry }) => {
                    let (offset, size) = reader.decoder.body(body).context("a shared body is missing")?;
                    let body = destination.body(body, || {
                        let mut body = vec![0; size as usize];
                        self.file.read_exact_at(&mut body, offset).map(|()| body.into())
                    })?;
                    let entries = Entries::from_disk_apart(entry, body).context("a message does not fit its body")?;
                    (vec![Record::Enqueue { queue: 0, lane, entries }], true)
                }
                Frame::Records(_, mut bytes) => {
                    (Vec::from_iter(std::iter::from_fn(|| Record::decode(&mut bytes))), false)
                }
                _ => continue,
            };
            let records = Vec::from_iter(records.into_iter().map(Record::on_broker_clock));
            if let Some(refusal) = amqp10_refusal.as_ref().filter(|_| records.iter().any(has_amqp10)) {
                bail!("{}", refusal.text);
            }
            restored[index as usize].add(queue, &records);
            destination.add(queue, records, is_shared)?;
        }

        let mut warnings = Vec::new();
        for (queue, restored) in targets.iter().zip(restored).filter_map(|(queue, one)| Some((queue.as_ref()?, one))) {
            let (of, expired) = (queue.resource(), restored.expired);
            if expired > 0 {
                warnings.push(format!("{of} has messages that are past their deadline ({expired}), and expire now"));
            }
            if let Some(record) = queue.excess(restored.size) {
                self.declare(vec![record])?;
                warnings
                    .push(format!("{of} is over its length limit; it keeps its messages, but has no room for more"));
            }
        }
        Ok(warnings)
    }

    /// A topic that has a retained message on the node keeps it.
    fn retain(&self, messages: &[u8]) -> Result<()> {
        let mut messages: Vec<KeyValue> =
            if self.plan.is_whole { serde_json::from_slice(messages)? } else { Vec::new() };
        // A vhost may have been deleted just as the backup began.
        messages.retain(|one| self.broker.vhost(&one.vhost).is_ok() && !self.broker.has_record(&one.vhost, &one.name));
        self.declare(messages)
    }

    fn declare(&self, records: Vec<KeyValue>) -> Result<()> {
        let declare = |record| async { self.broker.apply(Change::Declare(Definition::Record(record))).await.map(drop) };
        let declared = stream::iter(records).map(declare).buffer_unordered(RETAINED_AT_ONCE).try_collect::<()>();
        Handle::current().block_on(declared).map_err(|refusal| anyhow::anyhow!(refusal.text))?;
        Handle::current().block_on(self.stop.run_until_cancelled(self.broker.journal.room_unless_full()));
        Ok(())
    }
}

fn has_amqp10(record: &Record) -> bool {
    matches!(record, Record::Enqueue { entries, .. } if entries.iter().any(|one| one.is_chunk() || one.message().format == Format::Amqp10))
}
