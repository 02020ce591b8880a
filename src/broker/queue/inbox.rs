//! What queues hand to a connection, and the limits on how much they hand over.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use parking_lot::Mutex;

use super::Consumer;
use crate::exception::Exception;
use crate::queue::Delivery;

/// How many bytes a connection may have been handed and not yet have written to its socket.
pub const WINDOW: u64 = 512 * 1024;

pub enum Event {
    Deliver(Arc<Consumer>, Delivery),
    /// The consumer's queue is gone.
    Cancelled(Arc<Consumer>),
    /// The consumer's queue has another timeout for settlements.
    TimeoutChanged(Arc<Consumer>),
    /// Whether the queue's node has taken a [remote](Consumer::is_remote) consumer. It comes before any delivery.
    Admitted(Arc<Consumer>, Result<(), Exception>),
    /// For a link: the answer to its [flow](super::Queue::set_flow), and about how many more messages there are.
    Answered(Arc<Consumer>, u64),
    /// For a link: whether it is its queue's single active consumer.
    Active(Arc<Consumer>, bool),
}

impl Event {
    pub fn consumer(&self) -> &Arc<Consumer> {
        let (Self::Deliver(consumer, _)
        | Self::Cancelled(consumer)
        | Self::TimeoutChanged(consumer)
        | Self::Admitted(consumer, _)
        | Self::Answered(consumer, _)
        | Self::Active(consumer, _)) = self;
        consumer
    }
}

/// A connection's mailbox.
pub struct Inbox {
    mail: Mutex<(Vec<Event>, Option<Waker>)>,
    /// Whether the connection has been woken for something other than an event.
    is_interrupted: std::sync::atomic::AtomicBool,
    /// In bytes. While it is shut the connection's consumers are passed over.
    pub window: Credit,
}

impl Default for Inbox {
    fn default() -> Self {
        Self { mail: Mutex::default(), is_interrupted: false.into(), window: Credit::new(WINDOW) }
    }
}

impl Inbox {
    pub(crate) fn push(&self, event: Event) {
        let mut mail = self.mail.lock();
        mail.0.push(event);
        let waker = mail.1.take();
        drop(mail);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Takes all events. The connection is running, so it needs no waking until it calls [`Inbox::sleep`].
    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut *self.mail.lock()).0
    }

    /// Has `waker` woken by the next event. Returns false if there is one already.
    pub fn sleep(&self, waker: &Waker) -> bool {
        let mut mail = self.mail.lock();
        mail.1 = Some(waker.clone());
        mail.0.is_empty() && !self.is_interrupted.load(SeqCst)
    }

    pub fn interrupt(&self) {
        self.is_interrupted.store(true, SeqCst);
        let waker = self.mail.lock().1.take();
        waker.into_iter().for_each(Waker::wake);
    }

    #[inline]
    pub fn take_interrupt(&self) -> bool {
        self.is_interrupted.load(SeqCst) && self.is_interrupted.swap(false, SeqCst)
    }
}

/// A limit that consumers of any number of queues share.
pub struct Credit {
    limit: AtomicU64,
    used: AtomicU64,
    waiting: Mutex<VecDeque<Arc<Consumer>>>,
}

impl Credit {
    pub const NO_LIMIT: u64 = u64::MAX;

    pub fn new(limit: u64) -> Self {
        Self { limit: limit.into(), used: 0.into(), waiting: Mutex::default() }
    }

    /// Follow this with [`Credit::resume`].
    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, SeqCst);
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit.load(SeqCst)
    }

    fn is_open(&self) -> bool {
        self.used.load(SeqCst) < self.limit.load(SeqCst)
    }

    /// Whether there is credit. If not, the consumer waits for some.
    #[inline]
    pub(crate) fn admits(&self, consumer: &Arc<Consumer>) -> bool {
        self.pass_or_wait(consumer, || self.is_open())
    }

    /// Like [`Credit::admits`] and a charge of one, but as one step: the limit is never passed.
    #[inline]
    pub(crate) fn admits_one(&self, consumer: &Arc<Consumer>) -> bool {
        self.pass_or_wait(consumer, || self.take(1))
    }

    /// Charges all of `amount` if that much is left, and else nothing.
    #[inline]
    pub(crate) fn take(&self, amount: u64) -> bool {
        let take = |used: u64| used.checked_add(amount).filter(|&sum| sum <= self.limit.load(SeqCst));
        self.used.fetch_update(SeqCst, SeqCst, take).is_ok()
    }

    #[inline]
    pub(crate) fn left(&self) -> u64 {
        self.limit.load(SeqCst).saturating_sub(self.used.load(SeqCst))
    }

    #[inline]
    fn pass_or_wait(&self, consumer: &Arc<Consumer>, pass: impl Fn() -> bool) -> bool {
        if pass() {
            return true;
        }
        // Again under the lock, or a release just now would find nobody to resume.
        let mut waiting = self.waiting.lock();
        let passed = pass();
        waiting.extend((!passed).then(|| consumer.clone()));
        passed
    }

    #[inline]
    pub(crate) fn charge(&self, amount: u64) {
        self.used.fetch_add(amount, SeqCst);
    }

    /// Follow this with [`Credit::resume`], once no queue is locked.
    pub fn release(&self, amount: u64) {
        self.used.fetch_sub(amount, SeqCst);
    }

    /// Gives waiting consumers their turn, first come first served, for as long as there is room.
    pub fn resume(&self) {
        while let Some(consumer) = self.next_waiting() {
            consumer.queue.resume(&consumer);
        }
    }

    fn next_waiting(&self) -> Option<Arc<Consumer>> {
        self.waiting.lock().pop_front_if(|_| self.is_open())
    }

    pub(crate) fn forget(&self, consumer: &Consumer) {
        self.waiting.lock().retain(|other| other.id != consumer.id);
    }
}
