//! Holds a node's confirms back while the nodes of a cluster take their snapshots for a backup.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::queue::{Receipt, Unsent};

#[derive(Default)]
pub struct ConfirmHold {
    /// Changed under the lock on `waiting`.
    holders: AtomicUsize,
    waiting: Mutex<Vec<Unsent>>,
}

struct Holder(Arc<ConfirmHold>);

impl ConfirmHold {
    /// Lasts until what this returns is dropped.
    pub fn begin(self: &Arc<Self>) -> impl Send + use<> {
        let _waiting = self.waiting.lock();
        self.holders.fetch_add(1, SeqCst);
        Holder(self.clone())
    }

    /// Has a batch's receipt wait for the end of the hold. It comes after the queues have been given the messages.
    #[inline]
    pub fn apply_to(&self, receipt: &mut Option<Arc<Receipt>>) {
        if self.holders.load(SeqCst) > 0 {
            let mut waiting = self.waiting.lock();
            if self.holders.load(SeqCst) > 0 {
                waiting.push(Unsent::new(receipt.get_or_insert_default().clone(), 0));
            }
        }
    }

    /// Resolves at once unless there is a hold.
    pub async fn ended(&self) {
        let mut receipt = None;
        self.apply_to(&mut receipt);
        if let Some(receipt) = receipt {
            poll_fn(|context| receipt.poll(context)).await;
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.lock();
        let released =
            if self.0.holders.fetch_sub(1, SeqCst) == 1 { std::mem::take(&mut *waiting) } else { Vec::new() };
        // A receipt that is complete may call back.
        drop(waiting);
        drop(released);
    }
}
