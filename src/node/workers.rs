//! Keeps a publisher and its consumer on one core, where one is enough.
//!
//! The runtime wakes an idle worker thread for each packet and each second task. Where one busy thread would soon have
//! done that work too, the wake-ups and the pages that cross between caches cost more than the help is worth. So a
//! thread that keeps running dry beside one that never does stays away for a moment.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;

/// How long it stays away, which bounds how long a task can wait for it.
const PAUSE: Duration = Duration::from_millis(1);
/// How many times in a row it must have been the only thread to run dry.
const STREAK: u32 = 2;

thread_local! {
    /// The number of this thread's last park among those of all, and how many came before it with no other's between.
    static LAST_PARK: Cell<(u64, u32)> = const { Cell::new((0, 0)) };
}

pub struct Workers {
    parked: AtomicUsize,
    parks: AtomicU64,
    is_one_pausing: AtomicBool,
    lock: Mutex<()>,
    all_parked: Condvar,
}

impl Workers {
    pub const fn new() -> Self {
        Self {
            parked: AtomicUsize::new(0),
            parks: AtomicU64::new(0),
            is_one_pausing: AtomicBool::new(false),
            lock: Mutex::new(()),
            all_parked: Condvar::new(),
        }
    }

    /// For a worker thread that has no task left, before it parks.
    pub fn before_park(&self) {
        let workers = Handle::current().metrics().num_workers();
        let awake = workers.saturating_sub(self.parked.fetch_add(1, SeqCst) + 1);
        let (number, (last, streak)) = (self.parks.fetch_add(1, SeqCst) + 1, LAST_PARK.get());
        let streak = if number == last + 1 { streak.saturating_add(1) } else { 0 };
        LAST_PARK.set((number, streak));
        if awake == 0 && self.is_one_pausing.load(SeqCst) {
            // The runtime takes the pausing thread for one that seeks work, and so would wake no other for a new task.
            let _lock = self.lock.lock();
            self.all_parked.notify_one();
        } else if awake == 1 && streak >= STREAK && !self.is_one_pausing.swap(true, SeqCst) {
            self.all_parked.wait_while_for(&mut self.lock.lock(), |()| self.parked.load(SeqCst) < workers, PAUSE);
            self.is_one_pausing.store(false, SeqCst);
        }
    }

    pub fn after_unpark(&self) {
        self.parked.fetch_sub(1, SeqCst);
    }
}
