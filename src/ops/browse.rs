//! Goes through a queue's messages, to show, redrive, rewind or delete those that match a filter.
//!
//! One request works for about a second. If it has not finished by then, its report has a cursor to carry on from.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Error;
use crate::auth::Access;
use crate::broker::{Among, BackPressure, Broker, Filter, Found, Queue, Redrive, Redriven, Walk};
use crate::client::{Operation, Session};

const TIME_SLICE: Duration = Duration::from_secs(1);

/// Where the last request stopped, and the totals so far.
#[derive(Serialize, Deserialize)]
struct Cursor {
    walk: Walk,
    matched: u64,
    deleted: u64,
    redriven: Redriven,
}

impl Cursor {
    fn new(walk: Walk) -> Self {
        Self { walk, matched: 0, deleted: 0, redriven: Redriven::default() }
    }

    fn encode(&self) -> Result<String, Error> {
        Ok(BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(self).map_err(Error::internal)?))
    }
}

/// One request's work, on the node that serves the queue.
pub struct Browser {
    queue: Arc<Queue>,
    filter: Filter,
    /// How many messages may match, in all requests together.
    pub limit: Option<u64>,
    cursor: Cursor,
    began: Instant,
    finished: bool,
}

impl Browser {
    /// Without a `cursor` it starts at the first of those that it is `among`.
    pub fn new(
        queue: Arc<Queue>,
        (among, filter): (Among, Filter),
        limit: Option<u64>,
        cursor: Option<&str>,
    ) -> Result<Self, Error> {
        let is_alike = |cursor: &Cursor| discriminant(&cursor.walk.among) == discriminant(&among);
        let decode = |text| postcard::from_bytes(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok().filter(is_alike);
        let cursor = match cursor {
            Some(text) => decode(text).ok_or_else(|| Error::Invalid("cursor: no reply has given this one".into()))?,
            None => Cursor::new(queue.walk(among)?),
        };
        Ok(Self { queue, filter, limit, cursor, began: Instant::now(), finished: false })
    }

    /// The next few messages that match. `None` at the end, and once this request's time is up.
    pub async fn next_matches(&mut self) -> Result<Option<Vec<Found>>, Error> {
        let Cursor { walk, matched, .. } = &mut self.cursor;
        let most = self.limit.unwrap_or(u64::MAX).saturating_sub(*matched);
        if most > 0 && self.began.elapsed() > TIME_SLICE {
            return Ok(None);
        }
        let found = if most > 0 { self.queue.step(walk, &self.filter, most).await? } else { None };
        *matched += found.as_ref().map_or(0, Vec::len) as u64;
        self.finished = found.is_none();
        Ok(found)
    }

    pub fn report(&self) -> Result<Value, Error> {
        let Cursor { walk, matched, .. } = &self.cursor;
        let cursor = (!self.finished).then(|| self.cursor.encode()).transpose()?;
        Ok(json!({"seen": walk.seen, "total": walk.total, "matched": matched, "cursor": cursor}))
    }

    /// A finished dry run also has the cursor with which the real one sees no other messages.
    fn report_of_change(&self, dry_run: bool) -> Result<Value, Error> {
        let mut report = self.report()?;
        if dry_run && self.finished {
            report["selection"] = Cursor::new(self.cursor.walk.again()).encode()?.into();
        }
        Ok(report)
    }

    /// The cursor with which a request sees only this message.
    pub fn selection(&self, found: &Found) -> Result<String, Error> {
        Cursor::new(self.cursor.walk.only(found)).encode()
    }

    /// Moves the messages to the queue `to`, or each to the one that it last died in. It must run to its end, or a
    /// message could stay taken out of its queue.
    pub async fn redrive(mut self, session: Session, to: Option<String>, dry_run: bool) -> Result<Value, Error> {
        let (queue, so_far) = (self.queue.clone(), std::mem::take(&mut self.cursor.redriven));
        if let Some(to) = &to {
            session.await_rights(Operation::Queue(Access::Write, to)).await?;
        }
        let find_target = |name: &str| session.writable_queue(name);
        let mut redrive = Redrive::new(&session.broker, &find_target, &queue, to.as_deref(), dry_run)?;
        let before = so_far.moved.clone();
        redrive.report = so_far;
        let carried = self.carry(&session, &mut redrive, dry_run).await;
        let kind = if self.cursor.walk.among == Among::Waiting { "queue.redriven" } else { "queue.rewound" };
        for (target, count) in redrive.report.moved.iter().filter(|_| !dry_run) {
            if let count @ 1.. = count.saturating_sub(before.get(target).copied().unwrap_or(0)) {
                session.record(kind, &queue, count, json!({"to": target})).await;
            }
        }
        carried?;
        queue.stored().await?;
        self.cursor.redriven = redrive.report;
        let (mut report, Redriven { moved, left, .. }) = (self.report_of_change(dry_run)?, &self.cursor.redriven);
        (report["moved"], report["left"]) = (json!(moved), json!(left));
        Ok(report)
    }

    async fn carry(&mut self, session: &Session, redrive: &mut Redrive<'_>, dry_run: bool) -> Result<(), Error> {
        while let Some(found) = self.next_matches().await? {
            let targets: BTreeSet<_> =
                found.iter().filter(|_| session.asks()).filter_map(|one| redrive.target_name(one)).collect();
            for name in targets {
                // Without an answer the queue is refused, and the report says so.
                _ = session.await_rights(Operation::Queue(Access::Write, &name)).await;
            }
            if !dry_run {
                check_alarms(&session.broker, &redrive.report)?;
            }
            redrive.carry(found).await?;
        }
        Ok(())
    }

    /// It must run to its end, or the event log would miss what it has deleted.
    pub async fn delete(mut self, session: Session, dry_run: bool) -> Result<Value, Error> {
        // A stream is refused even if nothing matches.
        self.queue.delete(&[])?;
        let (before, deleted) = (self.cursor.deleted, self.delete_matches(dry_run).await);
        if self.cursor.deleted > before && !dry_run {
            session.record("queue.messages.deleted", &self.queue, self.cursor.deleted - before, Value::Null).await;
        }
        deleted?;
        self.queue.stored().await?;
        let mut report = self.report_of_change(dry_run)?;
        report["deleted"] = self.cursor.deleted.into();
        Ok(report)
    }

    async fn delete_matches(&mut self, dry_run: bool) -> Result<(), Error> {
        while let Some(found) = self.next_matches().await? {
            let count = if dry_run { found.len() as u64 } else { self.queue.delete(&found)? };
            self.cursor.deleted = self.cursor.deleted.saturating_add(count);
        }
        Ok(())
    }
}

/// A move writes its messages anew, so an alarm stops it as it does a publisher.
fn check_alarms(broker: &Broker, so_far: &Redriven) -> Result<(), Error> {
    broker.watch_resources();
    let Some(BackPressure::Alarm(alarms)) = broker.pressure() else { return Ok(()) };
    let moved = so_far.moved.values().copied().fold(0, u64::saturating_add);
    Err(Error::Unavailable(format!("publishers are blocked: {alarms}; messages moved so far: {moved}")))
}
