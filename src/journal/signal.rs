use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::time::Instant;

/// Tells a background thread when it has work. With none due, the thread sleeps without a timer.
#[derive(Default)]
pub struct Signal {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    due: Option<Instant>,
    stopped: bool,
}

impl Signal {
    pub fn now(&self) {
        self.within(Duration::ZERO);
    }

    pub fn within(&self, delay: Duration) {
        let due = Instant::now() + delay;
        let mut state = self.state.lock();
        if state.due.is_none_or(|earlier| due < earlier) {
            state.due = Some(due);
            drop(state);
            self.changed.notify_one();
        }
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.changed.notify_one();
    }

    /// Waits until work is due, or returns false once stopped.
    pub fn wait(&self) -> bool {
        let mut state = self.state.lock();
        while !state.stopped {
            match state.due {
                None => self.changed.wait(&mut state),
                Some(due) if due > Instant::now() => _ = self.changed.wait_until(&mut state, due.into_std()),
                Some(_) => {
                    state.due = None;
                    return true;
                }
            }
        }
        false
    }

    /// For a simulation, which cannot wait.
    #[cfg(test)]
    pub fn take_due(&self) -> bool {
        self.state.lock().due.take_if(|due| *due <= Instant::now()).is_some()
    }

    /// Lets `pause` pass whatever is asked meanwhile, and then has work due.
    pub fn retry_after(&self, pause: Duration) {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.stopped, pause);
        state.due = Some(Instant::now());
    }
}
