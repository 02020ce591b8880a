//! Back-pressure: holds a connection's publishes back while the node, or another node, cannot keep up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Context;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::quota::Quota;
use super::registry::Connection;
use crate::broker::{BackPressure, Broker, Outcome, Receipt};
use crate::resources::Alarms;

/// What a connection may publish while the disk is behind, so that a quiet one does not notice.
const CONGESTED_ALLOWANCE: usize = 16 * 1024;
/// How much a connection may have on its way to other nodes, and how much in confirms that wait to be sent.
const WINDOW: usize = 2 << 20;
/// What a forwarded batch counts for beyond its messages.
const BATCH_OVERHEAD: usize = 512;

pub struct Throttle {
    broker: Arc<Broker>,
    registered: Arc<Connection>,
    /// As of the last refresh.
    pressure: Option<BackPressure>,
    /// What the client has sent since the disk fell behind.
    overdraft: usize,
    /// The pressure that has held a publish back since the last refresh.
    holding: Option<BackPressure>,
    /// Resolves when that pressure ends.
    release: Option<(BackPressure, BoxFuture<'static, ()>)>,
    blocked_by: Option<Alarms>,
    forwarded: VecDeque<Arc<Receipt>>,
    forwarded_bytes: usize,
    pub(super) confirms: Quota,
}

impl Throttle {
    pub(super) fn new(broker: Arc<Broker>, registered: Arc<Connection>) -> Self {
        Self {
            broker,
            registered,
            pressure: None,
            overdraft: 0,
            holding: None,
            release: None,
            blocked_by: None,
            forwarded: VecDeque::new(),
            forwarded_bytes: 0,
            confirms: Quota::new(WINDOW),
        }
    }

    /// Reads the node's back-pressure. A publish that was held back must be offered again after this.
    pub fn refresh(&mut self) {
        (self.pressure, self.holding) = (self.broker.pressure(), None);
        if self.pressure.is_none() {
            self.overdraft = 0;
        }
        if self.blocked_by.take_if(|_| !matches!(self.pressure, Some(BackPressure::Alarm(_)))).is_some() {
            self.registered.set_blocked(false);
        }
    }

    /// Whether a publish may begin. One that has begun is let in whole, since half a message is never freed.
    #[inline]
    pub fn admits_publish(&mut self) -> bool {
        self.broker.watch_resources();
        match self.pressure {
            None => {}
            Some(BackPressure::Congestion) if self.overdraft <= CONGESTED_ALLOWANCE && !self.broker.is_paused() => {}
            Some(pressure) => {
                self.hold(pressure);
                return false;
            }
        }
        self.has_room_to_forward() && self.has_room_for_confirms()
    }

    /// While this is false, a large transaction may still have parts to send, which nothing must overtake.
    #[inline]
    pub fn has_room_to_forward(&self) -> bool {
        self.forwarded_bytes <= WINDOW
    }

    #[cold]
    fn hold(&mut self, pressure: BackPressure) {
        self.holding = Some(pressure);
        if let BackPressure::Alarm(alarms) = pressure {
            self.blocked_by = Some(alarms);
            self.registered.set_blocked(true);
        }
    }

    /// Counts input against the allowance under congestion.
    #[inline]
    pub fn count(&mut self, bytes: usize) {
        if self.pressure.is_some() {
            self.overdraft += bytes;
        }
    }

    /// More of a large message has come, so the alarms need a fresh sample.
    #[inline]
    pub fn watch_resources(&self) {
        self.broker.watch_resources();
    }

    #[inline]
    pub fn has_room_for_confirms(&self) -> bool {
        !self.confirms.is_exceeded()
    }

    pub fn is_under_pressure(&self) -> bool {
        self.pressure.is_some()
    }

    /// Whether a publish waits for back-pressure to end.
    pub fn is_holding(&self) -> bool {
        self.holding.is_some()
    }

    /// The alarms that a publish waits for.
    pub fn blocked_by(&self) -> Option<Alarms> {
        self.blocked_by
    }

    pub(super) fn count_forwarded(&mut self, outcome: &Outcome) {
        if let Some(receipt) = &outcome.receipt {
            self.forwarded_bytes += receipt.bytes() + BATCH_OVERHEAD;
            self.forwarded.push_back(receipt.clone());
        }
    }

    /// Returns whether a publish that was held back may be admitted now. Otherwise the task is woken when it may.
    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        let was_full = self.forwarded_bytes > WINDOW;
        while let Some(receipt) = self.forwarded.pop_front_if(|receipt| receipt.poll(context).is_ready()) {
            self.forwarded_bytes -= receipt.bytes() + BATCH_OVERHEAD;
        }
        if self.holding != self.release.as_ref().map(|(awaited, _)| *awaited) {
            let broker = self.broker.clone();
            self.release = self.holding.map(|held| (held, async move { broker.outlast(held).await }.boxed()));
        }
        let released = self.release.take_if(|(_, end)| end.poll_unpin(context).is_ready()).is_some();
        released || was_full && self.forwarded_bytes <= WINDOW
    }
}
