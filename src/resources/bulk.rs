//! Copying or checksumming many megabytes, without holding up the other tasks of the runtime's thread.

use tokio::runtime::{Handle, RuntimeFlavor};

/// So many bytes take a few milliseconds.
const BULK: usize = 8 << 20;

/// Runs `work`, which passes over about this many bytes. If that is much, another thread takes this one's tasks over.
#[inline]
pub fn bulk_work<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let has_threads = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
    if bytes >= BULK && Handle::try_current().is_ok_and(has_threads) {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}
