//! Deliveries that await a settlement, with the queue and the consumer that they belong to.

use std::sync::Arc;

use super::{Consumer, Queue};
use crate::queue::{Delivery, Span};

/// Messages that have been delivered and await a settlement.
pub struct InFlight {
    pub queue: Arc<Queue>,
    /// `None` if they were fetched with a get.
    pub consumer: Option<Arc<Consumer>>,
    pub span: Span,
    pub(crate) epoch: u64,
}

impl InFlight {
    pub fn count(&self) -> u64 {
        self.span.count()
    }

    pub fn is_followed_by(&self, next: &Self) -> bool {
        self.span.is_followed_by(&next.span) && self.has_same_source(next)
    }

    /// Whether the two differ only in their ids and sizes.
    pub fn has_same_source(&self, other: &Self) -> bool {
        self.span.lane == other.span.lane
            && self.epoch == other.epoch
            && Arc::ptr_eq(&self.queue, &other.queue)
            && self.consumer.as_ref().map(Arc::as_ptr) == other.consumer.as_ref().map(Arc::as_ptr)
    }

    pub fn with_span(&self, span: Span) -> Self {
        Self { queue: self.queue.clone(), consumer: self.consumer.clone(), span, epoch: self.epoch }
    }

    pub fn split_front(&mut self, count: u64) -> Self {
        let front = self.span.split_front(count);
        self.with_span(front)
    }
}

impl Delivery {
    /// What the receiver now holds: one part for each run of equal sizes, or just one if `averaged`.
    pub fn in_flight(
        &self,
        queue: &Arc<Queue>,
        consumer: Option<&Arc<Consumer>>,
        averaged: bool,
    ) -> impl Iterator<Item = InFlight> {
        let mut entries = self.entries.iter().peekable();
        std::iter::from_fn(move || {
            let first = entries.next()?;
            let mut span = Span::of(self.span.lane, &first);
            while let Some(next) = entries.next_if(|next| averaged || next.body_size() == first.body_size()) {
                span.absorb(&Span::of(span.lane, &next));
            }
            Some(InFlight { queue: queue.clone(), consumer: consumer.cloned(), span, epoch: self.epoch })
        })
    }
}
