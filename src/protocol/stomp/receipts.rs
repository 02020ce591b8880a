//! Receipts. They go out in order, each once every message that was sent before it is safe.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};

use super::output::Output;
use super::refusal::Refusal;
use crate::broker::{Broker, Outcome, Position};
use crate::exception::Exception;

/// How much a connection may have on its way to other nodes, or waiting for a receipt.
const MOST_BYTES: usize = 2 << 20;
/// What a batch counts for beyond its messages and receipts.
const OVERHEAD: usize = 512;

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

struct Decided {
    outcome: Result<Outcome, Exception>,
    receipts: Vec<Receipt>,
    bytes: usize,
}

#[derive(Default)]
pub struct Receipts {
    pending: FuturesOrdered<BoxFuture<'static, Decided>>,
    bytes: usize,
    /// Where all that no receipt has waited for yet is durable.
    position: Position,
    /// Why a message was refused that no receipt has answered for yet.
    untold: Option<&'static str>,
}

impl Receipts {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MOST_BYTES
    }

    pub fn add(&mut self, outcome: Outcome, receipts: Vec<Receipt>, broker: &Arc<Broker>) {
        self.position = self.position.max(outcome.position);
        if receipts.is_empty() && outcome.receipt.is_none() && outcome.refused.is_empty() {
            return;
        }
        let position = if receipts.is_empty() { Position::default() } else { std::mem::take(&mut self.position) };
        let forwarded = outcome.receipt.as_ref().map_or(0, |receipt| receipt.bytes());
        let (bytes, broker) =
            (OVERHEAD + forwarded + receipts.iter().map(Receipt::size).sum::<usize>(), broker.clone());
        self.bytes += bytes;
        let outcome = Outcome { position, ..outcome };
        self.pending
            .push_back(async move { Decided { outcome: outcome.stored(&broker).await, receipts, bytes } }.boxed());
    }

    /// Returns whether any batch was decided. After an error no more receipts come.
    pub fn poll(&mut self, output: &mut Output, context: &mut Context<'_>) -> Result<bool, Exception> {
        let before = self.bytes;
        while let Poll::Ready(Some(Decided { outcome, receipts, bytes })) = self.pending.poll_next_unpin(context) {
            self.bytes -= bytes;
            let Outcome { refused, unreachable, plugin_failed, .. } =
                outcome.inspect_err(|_| *self = Self::default())?;
            let why = match (plugin_failed, unreachable) {
                (true, _) => "an exchange's plugin has failed\n",
                (_, true) => "a queue cannot be reached\n",
                _ => "a queue is full\n",
            };
            let mut told = 0;
            for Receipt { id, messages } in receipts {
                let before = refused.partition_point(|&number| number < messages.end);
                let is_refused = before > told || refused[..before].last().is_some_and(|last| messages.contains(last));
                match self.untold.take().or(is_refused.then_some(why)) {
                    Some(why) => output.error(&Refusal::new("Message refused", why), Some(&id)),
                    None => output.frame("RECEIPT", b"", |frame| _ = frame.header("receipt-id", &id)),
                }
                told = told.max(before);
            }
            self.untold = self.untold.or((told < refused.len()).then_some(why));
        }
        Ok(self.bytes < before)
    }
}
