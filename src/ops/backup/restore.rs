//! Brings a backup back. All of it is received and checked before anything changes.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::fill::Fill;
use super::options::Options;
use super::plan::{Action, Plan, refused};
use super::{into_cluster, into_node};
use crate::backup::{Fault, Frame, Reader};
use crate::broker::{Broker, KeyValue, Restored};
use crate::cluster::Cluster;
use crate::events::{Actor, Class, Event};
use crate::journal::Record;
use crate::ops::definitions::import_stored;
use crate::ops::{Error, Progress};
use crate::text::Printable;

/// A backup that has been received and checked.
pub struct Restore {
    broker: Arc<Broker>,
    cluster: Option<Arc<Cluster>>,
    plan: Plan,
    /// The indexes of the queues that the file has anything for.
    with_records: BTreeSet<usize>,
    /// For each of its queues, with the kept messages noted.
    restored: Vec<Restored>,
    /// A copy that has no name. `None` for a dry run.
    file: Option<File>,
}

impl Restore {
    /// Checks the backup in `chunks`, and keeps it in `data_dir`. `statics` names the configs' shovels. It blocks.
    pub fn receive(
        broker: &Arc<Broker>,
        cluster: Option<Arc<Cluster>>,
        statics: &BTreeSet<String>,
        data_dir: &Path,
        options: &Options,
        chunks: impl Iterator<Item = io::Result<Bytes>>,
    ) -> Result<Self, Error> {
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
        let (plan, mut with_records) =
            (Plan::new(broker, cluster.as_deref(), statics, contents, options)?, BTreeSet::new());
        let mut restored = vec![Restored::default(); plan.queues.len()];
        while let Some(frame) = reader.frame().map_err(refused)? {
            match frame {
                Frame::Records(index, mut bytes) => {
                    with_records.insert(index as usize);
                    if let Some(queue) = restored.get_mut(index as usize) {
                        std::iter::from_fn(|| Record::decode(&mut bytes)).for_each(|record| queue.note_kept(record));
                    }
                }
                Frame::Sharing(index, _) => _ = with_records.insert(index as usize),
                Frame::Retained(messages) => _ = serde_json::from_slice::<Vec<KeyValue>>(&messages).map_err(refused)?,
                _ => {}
            }
        }
        drop(reader);
        Ok(Self { broker: broker.clone(), cluster, plan, with_records, restored, file })
    }

    /// Returns the report. It blocks, and gives up if the node is to `stop`.
    pub fn run(self, progress: &Progress, stop: &CancellationToken) -> Result<Value, String> {
        let Some(file) = self.file else { return Ok(self.plan.result(Vec::new())) };
        let fill = Fill { broker: &self.broker, plan: &self.plan, file, restored: &self.restored, progress, stop };
        let warnings = match &self.cluster {
            Some(cluster) => into_cluster::run(&fill, cluster, &self.with_records)?,
            None => into_node::run(&fill)?,
        };
        tracing::info!(
            queues = self.plan.queues.iter().filter(|(_, action)| *action == Action::Restore).count(),
            "restored a backup"
        );
        self.broker.events.record(Class::Removals, Event::new("backup.restored").by(Actor::current().as_deref()));
        warnings.iter().for_each(|warning| tracing::warn!("restore: {}", Printable(warning)));
        if !self.plan.links.is_empty() {
            import_stored(&self.broker, self.plan.links.clone(), false)
                .map_err(|cause| format!("the messages were restored, but not every shovel and upstream: {cause}"))?;
        }
        Ok(self.plan.result(warnings))
    }
}
