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
    static LAST_PARK: Cell<Park> = const { Cell::new(Park::NONE) };
}

/// One time that a thread has run out of tasks.
#[derive(Clone, Copy)]
struct Park {
    /// Its place among the parks of all threads.
    number: u64,
    /// How many parks of the same thread came before it with no other's between.
    streak: u32,
}

impl Park {
    const NONE: Self = Self { number: 0, streak: 0 };

    /// The same thread's next park.
    fn followed_by(self, number: u64) -> Self {
        Self { number, streak: if number == self.number + 1 { self.streak.saturating_add(1) } else { 0 } }
    }

    /// `awake` counts the other threads that have tasks. With two or more, one core is not enough.
    fn calls_for_pause(self, awake: usize) -> bool {
        awake == 1 && self.streak >= STREAK
    }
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
        self.count_park(Handle::current().metrics().num_workers(), PAUSE);
    }

    /// A pause ends early once all threads have parked. The pausing thread sets its flag and then reads `parked`, and the
    /// last one to park does the reverse, so at least one of them sees the other.
    fn count_park(&self, workers: usize, pause: Duration) {
        let awake = workers.saturating_sub(self.parked.fetch_add(1, SeqCst) + 1);
        let park = LAST_PARK.get().followed_by(self.parks.fetch_add(1, SeqCst) + 1);
        LAST_PARK.set(park);
        if awake == 0 && self.is_one_pausing.load(SeqCst) {
            // The runtime takes the pausing thread for one that seeks work, and so would wake no other for a new task.
            let _lock = self.lock.lock();
            self.all_parked.notify_one();
        } else if park.calls_for_pause(awake) && !self.is_one_pausing.swap(true, SeqCst) {
            self.all_parked.wait_while_for(&mut self.lock.lock(), |()| self.parked.load(SeqCst) < workers, pause);
            self.is_one_pausing.store(false, SeqCst);
        }
    }

    pub fn after_unpark(&self) {
        self.parked.fetch_sub(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_thread_pauses_only_if_it_keeps_parking_beside_one_busy_thread() {
        for (case, numbers, awake, expected) in [
            ("three parks in a row", [5, 6, 7], 1, true),
            ("two parks in a row", [4, 6, 7], 1, false),
            ("another thread has just parked", [5, 6, 8], 1, false),
            ("the node is idle", [5, 6, 7], 0, false),
            ("two other threads are busy", [5, 6, 7], 2, false),
        ] {
            let last = numbers.into_iter().fold(Park::NONE, Park::followed_by);
            assert_eq!(last.calls_for_pause(awake), expected, "{case}");
        }
    }

    #[test]
    fn a_pause_ends_when_the_busy_thread_parks() {
        const LONG: Duration = Duration::from_secs(60);
        let (workers, began) = (Workers::new(), Instant::now());
        thread::scope(|scope| {
            let pausing = scope.spawn(|| {
                LAST_PARK.set(Park { number: 0, streak: STREAK });
                workers.count_park(2, LONG);
            });
            while !workers.is_one_pausing.load(SeqCst) {
                assert!(!pausing.is_finished(), "it has not paused");
                thread::yield_now();
            }
            workers.count_park(2, LONG);
        });
        assert!(began.elapsed() < LONG);
        assert!(!workers.is_one_pausing.load(SeqCst));
    }
}
