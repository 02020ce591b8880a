//! Stores one queue's messages here, and then acks them there.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;

use super::origin::Origin;
use super::row::Row;
use super::source::{Source, convert};
use crate::broker::{Broker, Queue};
use crate::ops::Progress;
use crate::ops::shovel::Incoming;

/// How many messages the source may have sent that are not acked, and so how many an interruption may repeat.
pub const WINDOW: u16 = 1000;
/// After so long without a message, the source may have no more.
pub const QUIET: Duration = Duration::from_millis(250);
/// How long a source may withhold messages that it has.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a source may be silent when it is not known whether it has more.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
pub const STOPPED: &str = "the migration was stopped";
pub const FULL: &str = "it is at its length limit here; consume from it, and run again";

pub struct Transfer<'a> {
    pub broker: &'a Arc<Broker>,
    pub origin: &'a Origin,
    pub source: &'a mut Source,
    pub target: Arc<Queue>,
    pub row: &'a mut Row,
    pub progress: &'a Progress,
    pub stop: &'a CancellationToken,
    /// The messages that this node would not take. They stay unacked while those behind them are moved.
    pub refused: u64,
    /// Why it would not take the first.
    pub refusal: Option<anyhow::Error>,
}

impl Transfer<'_> {
    /// In messages and in bytes, each `u64::MAX` if it has no limit.
    pub async fn room(&mut self) -> Result<(u64, u64)> {
        Ok(self.source.during(self.target.room()).await??)
    }

    /// Fails unless all that this node takes have been stored. Those that have are acked even then.
    pub async fn store(&mut self, all: &[Incoming]) -> Result<()> {
        let mut messages = Vec::new();
        for message in all {
            match convert(message, &mut Vec::new()).err() {
                None => messages.push(message),
                Some(why) => {
                    self.refused += 1;
                    self.refusal.get_or_insert(why);
                }
            }
        }
        if messages.is_empty() {
            return Ok(());
        }
        let (broker, stop) = (self.broker, self.stop);
        broker.watch_resources();
        while let Some(pressure) = broker.pressure() {
            self.source.during(stop.run_until_cancelled(broker.outlast(pressure))).await?.context(STOPPED)?;
        }
        // A queue that drops its head would confirm them all.
        let (count, mut bytes) = self.room().await?;
        let fits = |one: &&&Incoming| bytes.checked_sub(one.body.len() as u64).inspect(|&left| bytes = left).is_some();
        let taken = &messages[..messages.iter().take_while(fits).count().min(count.try_into().unwrap_or(usize::MAX))];

        let mut rewritten = vec![Vec::new(); taken.len()];
        let converted = taken.iter().zip(&mut rewritten).map(|(one, rewritten)| convert(one, rewritten));
        let converted: Vec<_> = converted.collect::<Result<_>>()?;
        let outcome = self.source.during(self.target.receive(converted.into_iter()).stored(broker)).await??;
        // A deleted queue takes messages and drops them.
        let current = broker.vhost(&self.row.vhost)?.queue(&self.row.name)?;
        ensure!(Arc::ptr_eq(&current, &self.target), "it has been deleted here");

        let stored = (0..).zip(taken).filter(|(index, _)| outcome.refused.binary_search(index).is_err());
        match taken.last() {
            Some(last) if outcome.refused.is_empty() && self.refused == 0 => self.source.ack(last.tag, true),
            _ => stored.for_each(|(_, message)| self.source.ack(message.tag, false)),
        }
        let moved = (taken.len() - outcome.refused.len()) as u64;
        self.row.moved += moved;
        self.progress.total.fetch_max(self.progress.done.fetch_add(moved, Relaxed) + moved, Relaxed);
        ensure!(!outcome.unreachable, "its node here cannot be reached");
        ensure!(outcome.refused.is_empty(), "the queue here has refused a message");
        ensure!(taken.len() == messages.len(), FULL);
        Ok(())
    }
}
