//! Applies what a log holds without asking whether it was committed, for a node that goes on without its majority.

use std::io;
use std::sync::Arc;

use futures_util::stream;
use openraft::storage::RaftStateMachine;
use openraft::type_config::alias::EntryOf;
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader};

use super::{Content, Log, LogId, Machine, Types};

pub struct Replay {
    log: Log,
    machine: Machine,
    last: Option<LogId>,
    /// The entry after `last`, once it has been read.
    next: Option<EntryOf<Types>>,
}

impl Replay {
    pub fn new(log: Log, content: Arc<dyn Content>) -> Self {
        Self { last: log.applied().last.map(Into::into), machine: Machine::new(log.clone(), content), log, next: None }
    }

    /// Applies the next entry. Returns false if there is none, or it needs more than so many `definitions`.
    pub async fn step(&mut self, definitions: u64) -> io::Result<bool> {
        if self.next.is_none() {
            let index = self.last.next_index();
            // A crash may have left entries that a snapshot has overtaken.
            self.next =
                self.log.try_get_log_entries(index..=index).await?.pop().filter(|one| Some(one.log_id) > self.last);
        }
        let waits =
            |entry: &EntryOf<Types>| matches!(&entry.payload, EntryPayload::Normal(one) if one.after > definitions);
        let Some(entry) = self.next.take_if(|entry| !waits(entry)) else { return Ok(false) };
        self.last = Some(entry.log_id);
        self.machine.apply(stream::iter([Ok((entry, None))])).await.map(|()| true)
    }
}
