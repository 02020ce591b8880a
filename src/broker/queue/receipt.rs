//! What becomes of the part of a batch that went to proxies.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub struct Receipt(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// How many parcels have no answer yet.
    awaited: usize,
    bytes: usize,
    refused: Vec<u32>,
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

    pub(crate) fn give_up(&self, numbers: Vec<u32>) {
        self.0.lock().unreachable = true;
        self.answer(numbers.into_iter());
    }

    pub(crate) fn answer(&self, refused: impl Iterator<Item = u32>) {
        let mut state = self.0.lock();
        state.refused.extend(refused);
        state.awaited -= 1;
        let waker = if state.awaited == 0 { state.waker.take() } else { None };
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    /// How much the proxies hold until this is ready.
    pub fn bytes(&self) -> usize {
        self.0.lock().bytes
    }

    /// Ready with the numbers of the messages that were not stored, and whether a queue was out of reach.
    /// Only one task may wait.
    pub fn poll(&self, context: &mut Context<'_>) -> Poll<(Vec<u32>, bool)> {
        let mut state = self.0.lock();
        if state.awaited == 0 {
            return Poll::Ready((state.refused.clone(), state.unreachable));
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
        self.0.answer(std::iter::empty());
    }
}
