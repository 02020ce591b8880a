//! What becomes of the part of a batch that went to proxies.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

/// Messages of a batch that one queue has not taken.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// Empty for a transaction, which answers for all of its queues at once.
    pub queue: String,
    /// Rising, if they are one queue's.
    pub numbers: Vec<u32>,
}

impl Refusal {
    /// `None` if there are no `numbers`.
    #[inline]
    pub fn new(queue: &str, numbers: &[u32]) -> Option<Self> {
        (!numbers.is_empty()).then(|| Self { queue: queue.into(), numbers: numbers.into() })
    }
}

#[derive(Debug, Default)]
pub struct Receipt(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// How many parcels have no answer yet.
    awaited: usize,
    bytes: usize,
    refusals: Vec<Refusal>,
    unreachable: bool,
    ignores_pressure: bool,
    waker: Option<Waker>,
}

impl Receipt {
    /// One that is ready as soon as the messages are safe. Others also wait while a queue's node is under pressure.
    pub(crate) fn ignoring_pressure() -> Self {
        Self(Mutex::new(State { ignores_pressure: true, ..State::default() }))
    }

    pub(crate) fn ignores_pressure(&self) -> bool {
        self.0.lock().ignores_pressure
    }

    pub(crate) fn expect(&self, bytes: usize) {
        let mut state = self.0.lock();
        (state.awaited, state.bytes) = (state.awaited + 1, state.bytes + bytes);
    }

    pub(crate) fn give_up(&self, refusal: Option<Refusal>) {
        self.0.lock().unreachable = true;
        self.answer(refusal);
    }

    pub(crate) fn answer(&self, refusal: Option<Refusal>) {
        let mut state = self.0.lock();
        state.refusals.extend(refusal);
        state.awaited -= 1;
        let waker = if state.awaited == 0 { state.waker.take() } else { None };
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    /// How much the proxies hold until this is ready.
    pub fn bytes(&self) -> usize {
        self.0.lock().bytes
    }

    /// Ready with the messages that were not stored, and whether a queue was out of reach.
    /// Only one task may wait.
    pub fn poll(&self, context: &mut Context<'_>) -> Poll<(Vec<Refusal>, bool)> {
        let mut state = self.0.lock();
        if state.awaited == 0 {
            return Poll::Ready((state.refusals.clone(), state.unreachable));
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

/// A part of a batch that gets no answer. Its receipt waits until this is dropped.
#[derive(Debug)]
pub(crate) struct Unsent(Arc<Receipt>);

impl Unsent {
    pub fn new(receipt: Arc<Receipt>, bytes: usize) -> Self {
        receipt.expect(bytes);
        Self(receipt)
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.0.answer(None);
    }
}
