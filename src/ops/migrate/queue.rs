//! Empties a queue. Whatever the source has sent is stored, since a requeue would count towards a delivery limit.

use anyhow::{Result, ensure};
use tokio::time::Instant;

use super::row::Kind;
use super::source::{BATCH, Depth, Received};
use super::transfer::{FULL, IDLE_TIMEOUT, QUIET, STALL_TIMEOUT, Transfer, WINDOW};
use crate::message::Table;

const UNLIMITED: u64 = u64::MAX;

impl Transfer<'_> {
    /// Takes at least as many as were ready at the last count, or all that there are.
    pub async fn drain(mut self) -> Result<()> {
        let (goal, room) = (self.row.moved + self.row.ready, self.room().await?);
        match self.row.kind {
            Kind::SingleActive => self.consume(goal, room.0).await?,
            Kind::Queue if room == (UNLIMITED, UNLIMITED) => self.consume(goal, room.0).await?,
            // A consumer is sent another message for each that it acks, whether or not there is room for that.
            _ => self.get(goal).await?,
        }
        self.refusal.map_or(Ok(()), Err)
    }

    /// Ends only once a quorum queue's leader and a majority have answered: gets and consumers go through its log.
    pub async fn probe(mut self) -> Result<()> {
        let before = self.row.moved;
        if self.row.kind == Kind::SingleActive {
            self.source.consume(&self.row.name, 1, &Table::default());
            self.stop_consuming().await?;
        } else {
            self.source.get(&self.row.name);
            self.store_all_owed().await?;
        }
        self.row.is_stale = self.row.moved > before;
        self.refusal.map_or(Ok(()), Err)
    }

    fn wants_more(&self, goal: u64, window: u64) -> bool {
        self.row.moved + self.refused < goal && self.refused < window && !self.stop.is_cancelled()
    }

    async fn consume(&mut self, goal: u64, room: u64) -> Result<()> {
        ensure!(room > 0, FULL);
        let window = room.min(WINDOW.into());
        self.source.consume(&self.row.name, window as u16, &Table::default());
        let mut last_message = Instant::now();
        while self.wants_more(goal, window) {
            let Received { messages, ready, .. } = self.source.receive(QUIET).await?;
            self.store(&messages).await?;
            if ready == Some(0) {
                break;
            } else if !messages.is_empty() {
                last_message = Instant::now();
            } else if ready.is_some() {
                ensure!(last_message.elapsed() < STALL_TIMEOUT, "the source gives its messages to another consumer");
            } else if !self.source.owes_answer() && last_message.elapsed() >= QUIET {
                if self.row.depth != Depth::Refused {
                    self.source.ask_depth(&self.row.name);
                } else if last_message.elapsed() >= IDLE_TIMEOUT {
                    break;
                }
            }
        }
        self.stop_consuming().await
    }

    async fn stop_consuming(&mut self) -> Result<()> {
        // RabbitMQ answers nothing more if a cancel comes before it has confirmed a quorum queue's consumer.
        self.store_all_owed().await?;
        self.source.cancel();
        self.store_all_owed().await.map(drop)
    }

    async fn get(&mut self, goal: u64) -> Result<()> {
        let mut is_empty = false;
        while self.wants_more(goal, WINDOW.into()) && !is_empty {
            let (count, bytes) = self.room().await?;
            ensure!(count > 0 && bytes > 0, FULL);
            let count = count.min(WINDOW.into()).min(goal - self.row.moved - self.refused);
            is_empty = if bytes == UNLIMITED {
                (0..count).for_each(|_| self.source.get(&self.row.name));
                self.store_all_owed().await?
            } else {
                self.get_one_by_one(count, bytes).await?
            };
        }
        Ok(())
    }

    /// Returns whether a get has found nothing.
    async fn store_all_owed(&mut self) -> Result<bool> {
        let mut is_empty = false;
        while self.source.owes_answer() {
            let Received { messages, empty, .. } = self.source.receive(QUIET).await?;
            self.store(&messages).await?;
            is_empty |= empty;
        }
        Ok(is_empty)
    }

    /// A message shows its size only once it has been taken. This way no more than one has to go back.
    async fn get_one_by_one(&mut self, count: u64, bytes: u64) -> Result<bool> {
        let (mut taken, mut bodies, mut memory) = (Vec::new(), 0, 0);
        let is_empty = loop {
            if taken.len() as u64 == count || bodies >= bytes || memory >= BATCH {
                break Ok(false);
            }
            match self.source.get_one(&self.row.name).await {
                Ok(Some(message)) => {
                    (bodies, memory) = (bodies + message.body.len() as u64, memory + message.size());
                    taken.push(message);
                }
                end => break end.map(|_| true),
            }
        };
        self.store(&taken).await?;
        is_empty
    }
}
