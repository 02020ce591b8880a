//! A connection's publishes that are on their way to other nodes. It may have only so much of them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Context;

use crate::broker::Receipt;

const MOST_BYTES: usize = 2 << 20;
/// What a batch counts for beyond its messages.
const OVERHEAD: usize = 512;

#[derive(Default)]
pub struct Forwarded {
    receipts: VecDeque<Arc<Receipt>>,
    bytes: usize,
}

impl Forwarded {
    pub fn add(&mut self, receipt: Arc<Receipt>) {
        self.bytes += receipt.bytes() + OVERHEAD;
        self.receipts.push_back(receipt);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes > MOST_BYTES
    }

    /// Returns whether there is room again.
    #[inline]
    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        let was_full = self.is_full();
        while let Some(receipt) = self.receipts.pop_front_if(|receipt| receipt.poll(context).is_ready()) {
            self.bytes -= receipt.bytes() + OVERHEAD;
        }
        was_full && !self.is_full()
    }
}
