//! Tells the modules above the broker of each change that it has applied.

use parking_lot::RwLock;

use super::{Key, SessionId};

#[derive(Clone, Copy)]
pub enum AppliedEvent<'a> {
    Set(&'a Key),
    Removed(&'a Key),
    /// A queue or an exchange has come or gone.
    Topology,
    /// A vhost's queues and exchanges have taken up new policies.
    PoliciesApplied,
    /// Another connection has claimed a key-value entry that this one held.
    TakenOver(SessionId),
}

type Observer = Box<dyn Fn(AppliedEvent<'_>) + Send + Sync>;

#[derive(Default)]
pub struct Observers(RwLock<Vec<Observer>>);

impl Observers {
    pub fn add(&self, observer: Observer) {
        self.0.write().push(observer);
    }

    pub fn notify(&self, event: AppliedEvent<'_>) {
        self.0.read().iter().for_each(|observer| observer(event));
    }
}
