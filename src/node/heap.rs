//! Keeps glibc's heap small: one heap for all threads, whose free pages go back to the system.
//!
//! By itself glibc returns only the top of its heap, so one live allocation there keeps a whole burst resident, and
//! with it the memory alarm.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::resources::resident_memory;

/// The least time between two trims. After a slow one it is up to five times as long, since a trim locks the heap.
const INTERVAL: Duration = Duration::from_secs(2);
/// The journal frees memory for a few seconds after the last client has fallen silent.
const TRIMS_AFTER_ACTIVITY: usize = 3;
/// A node that has grown by less than this since its start has nothing worth returning.
const SLACK: u64 = 8 << 20;

/// glibc gives each thread a heap of its own, and each heap grows to hold the whole budget for pages in its turn: with
/// 2,000 backlogs that came to 91 MiB on two cores, and more cores would take more.
#[expect(unsafe_code, reason = "the allocator has no safe interface for its settings")]
fn use_one_heap() {
    // SAFETY: `mallopt` takes two integers, and locks the heap itself.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

#[expect(unsafe_code, reason = "the allocator has no safe interface for this, and it returns hundreds of MiB")]
fn trim() {
    // SAFETY: `malloc_trim` takes an integer, and locks the heap itself.
    unsafe { libc::malloc_trim(0) };
}

/// Comes before any other thread is started. The result is to be called whenever the node has done some work, so that
/// the thread that trims can sleep while it is idle.
pub fn manage() -> io::Result<impl Fn() + Send + Sync + 'static> {
    use_one_heap();
    let active = Arc::new(AtomicBool::new(false));
    let seen = active.clone();
    let trimmer = thread::Builder::new().name("heap".into()).spawn(move || keep_trimming(&seen))?;
    Ok(move || {
        if !active.load(Relaxed) && !active.swap(true, Relaxed) {
            trimmer.thread().unpark();
        }
    })
}

fn keep_trimming(active: &AtomicBool) {
    let (small, mut pause) = (resident_memory().unwrap_or(0) + SLACK, INTERVAL);
    loop {
        while !active.swap(false, Relaxed) {
            thread::park();
        }
        for _ in 0..TRIMS_AFTER_ACTIVITY {
            thread::sleep(pause);
            if resident_memory().is_some_and(|resident| resident <= small) {
                break;
            }
            let began = Instant::now();
            trim();
            pause = INTERVAL.max(100 * began.elapsed()).min(5 * INTERVAL);
        }
    }
}
