//! Receipts. They go out in order, each once every message that was sent before it is safe.

use std::ops::Range;
use std::task::Context;

use super::output::Output;
use super::refusal::Refusal;
use crate::broker::{Outcome, Position};
use crate::client::{Confirms, Decided, OpenConnection, Session};
use crate::exception::Exception;

pub struct Receipt {
    pub id: Vec<u8>,
    /// The messages that it answers for, by their numbers in their batch.
    pub messages: Range<u32>,
}

impl Receipt {
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.id.len()
    }
}

pub struct Receipts {
    pending: Confirms<Vec<Receipt>>,
    /// Where all that no receipt has waited for yet is durable.
    position: Position,
    /// Why a message was refused that no receipt has answered for yet.
    unreported: Option<&'static str>,
}

impl Receipts {
    pub fn new(client: &OpenConnection) -> Self {
        Self { pending: Confirms::new(client), position: Position::default(), unreported: None }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn add(&mut self, session: &Session, outcome: Outcome, receipts: Vec<Receipt>) {
        self.position = self.position.max(outcome.position);
        if receipts.is_empty() && outcome.receipt.is_none() && outcome.refused.is_empty() {
            return;
        }
        let position = if receipts.is_empty() { Position::default() } else { std::mem::take(&mut self.position) };
        let size = receipts.iter().map(Receipt::size).sum();
        self.pending.push(session, receipts, size, Outcome { position, ..outcome });
    }

    /// Returns whether any batch was decided. After an error no more receipts come.
    pub fn poll(&mut self, output: &mut Output, context: &mut Context<'_>) -> Result<bool, Exception> {
        let mut any = false;
        while let Some(Decided { replies: receipts, outcome, synced }) = self.pending.poll_next(context) {
            synced.inspect_err(|_| self.pending.drain().for_each(drop))?;
            any = true;
            let Outcome { refused, unreachable, plugin_failed, .. } = outcome;
            let why = match (plugin_failed, unreachable) {
                (true, _) => "an exchange's plugin has failed\n",
                (_, true) => "a queue cannot be reached\n",
                _ => "a queue is full\n",
            };
            let mut reported = 0;
            for Receipt { id, messages } in receipts {
                let before = refused.partition_point(|&number| number < messages.end);
                let is_refused =
                    before > reported || refused[..before].last().is_some_and(|last| messages.contains(last));
                match self.unreported.take().or(is_refused.then_some(why)) {
                    Some(why) => output.error(&Refusal::new("Message refused", why), Some(&id)),
                    None => output.frame("RECEIPT", b"", |frame| _ = frame.header("receipt-id", &id)),
                }
                reported = reported.max(before);
            }
            self.unreported = self.unreported.or((reported < refused.len()).then_some(why));
        }
        Ok(any)
    }
}
