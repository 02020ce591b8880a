//! Keeps glibc's heap small: one arena for each core, whose free pages go back to the system.
//!
//! By itself glibc returns only the top of its heap, so one live allocation there keeps a whole burst resident, and
//! with it the memory alarm.

use std::ffi::c_int;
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

/// Each arena may hold the whole budget for pages between two trims, so their number is bounded.
const MOST_ARENAS: usize = 8;
/// The most free memory that stays at the top of an arena.
const TOP_SLACK: c_int = 4 << 20;

#[expect(unsafe_code, reason = "the allocator has no safe interface for its settings")]
fn set(option: c_int, value: c_int) {
    // SAFETY: `mallopt` takes two integers, and locks the heap itself.
    unsafe { libc::mallopt(option, value) };
}

/// One arena for each core lets the runtime's threads allocate at the same time. glibc would make eight for each.
fn limit_arenas() {
    let arenas = thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_ARENAS));
    set(libc::M_ARENA_MAX, arenas as c_int);
}

/// glibc's own threshold starts so low that each burst's pages are returned and faulted in again, and may rise to
/// 64 MiB. Fixing it also fixes the size from which an allocation is a mapping of its own, so that is set too.
///
/// Comes after sled is opened. It makes megabytes of tables that it never uses, which cost nothing only as mappings.
pub fn keep_slack() {
    set(libc::M_TRIM_THRESHOLD, TOP_SLACK);
    set(libc::M_MMAP_THRESHOLD, TOP_SLACK / 2);
}

#[expect(unsafe_code, reason = "the allocator has no safe interface for this, and it returns hundreds of MiB")]
fn trim() {
    // SAFETY: `malloc_trim` takes an integer, and locks the heap itself.
    unsafe { libc::malloc_trim(0) };
}

/// Comes before any other thread is started. The result is to be called whenever the node has done some work, so that
/// the thread that trims can sleep while it is idle.
pub fn manage() -> io::Result<impl Fn() + Send + Sync + 'static> {
    limit_arenas();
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
