//! The clock and the threads, where a simulation has to stand in for the machine.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

#[cfg(test)]
thread_local! {
    pub static SIMULATED_TIME: std::cell::Cell<Option<Duration>> = const { std::cell::Cell::new(None) };
}

/// The time since boot, if this thread runs a simulation.
#[inline]
pub fn simulated_time() -> Option<Duration> {
    #[cfg(test)]
    return SIMULATED_TIME.get();
    #[cfg(not(test))]
    None
}

/// In a simulation the work is a task, since the seed cannot decide when a thread runs.
pub fn spawn_blocking<T: Send + 'static>(runtime: &Handle, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    match simulated_time() {
        None => runtime.spawn_blocking(work),
        Some(_) => runtime.spawn(async { work() }),
    }
}
