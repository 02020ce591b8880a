//! How many logins there have been.

use std::collections::BTreeMap;

use parking_lot::Mutex;

#[derive(Clone, Copy, Default)]
pub struct AttemptCounts {
    pub succeeded: u64,
    pub failed: u64,
    /// Those of either kind that the throttle has made wait.
    pub throttled: u64,
}

/// By protocol.
#[derive(Default)]
pub struct Attempts(Mutex<BTreeMap<&'static str, AttemptCounts>>);

impl Attempts {
    pub fn count(&self, protocol: &'static str, add: impl FnOnce(&mut AttemptCounts)) {
        add(self.0.lock().entry(protocol).or_default());
    }

    pub fn read(&self) -> BTreeMap<&'static str, AttemptCounts> {
        self.0.lock().clone()
    }

    pub fn reset(&self) {
        self.0.lock().clear();
    }
}
