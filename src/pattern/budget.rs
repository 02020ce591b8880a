//! The bound on a match's work.

use tokio::runtime::{Handle, RuntimeFlavor};

use super::error::PatternError;

/// For one pattern on one short name.
pub const MAX_STEPS: u64 = 100_000;
/// How many of a budget's steps may be taken on a thread that serves other clients too.
const QUICK_STEPS: u64 = 2_000;

/// By how much the limits grow for a long name. Even `.*x` takes steps in the square of the name's length.
fn scale(name: &str) -> u64 {
    1 + (name.len().min(255) as u64).pow(2) / 1000
}

/// The steps that several matches share, such as those of one name against all of a vhost's policies.
pub struct Budget {
    steps: u64,
    /// That of the longest name so far.
    scale: u64,
    left: u64,
    allowance: u64,
    pub(super) spent: u64,
}

impl Budget {
    /// Each match adds `allowance` to `steps`, so cheap matches go on after costly ones have used the rest.
    pub fn new(steps: u64, allowance: u64) -> Self {
        Self { steps, scale: 1, left: steps, allowance, spent: 0 }
    }

    /// The first answer that `visit` gives. Once the quick steps are spent, the thread is given up once for all the rest.
    #[inline]
    pub fn find_map<T, R>(
        mut self,
        mut items: impl Iterator<Item = T>,
        mut visit: impl FnMut(T, &mut Self) -> Option<R>,
    ) -> Option<R> {
        loop {
            if let Some(found) = visit(items.next()?, &mut self) {
                return Some(found);
            } else if self.spent >= QUICK_STEPS {
                return without_blocking_others(|| items.find_map(|item| visit(item, &mut self)));
            }
        }
    }

    /// `search` takes its steps from the number that it is given. It is run again if it turns out not to be quick.
    pub(super) fn spend(
        &mut self,
        name: &str,
        search: impl Fn(&mut u64) -> Result<bool, PatternError>,
    ) -> Result<bool, PatternError> {
        let scale = scale(name);
        self.left += self.allowance + self.steps * scale.saturating_sub(self.scale);
        self.scale = self.scale.max(scale);
        let most = self.left.min(MAX_STEPS * scale);
        let attempt = |limit: u64| {
            let mut left = limit;
            (search(&mut left), limit - left)
        };
        let quick = most.min(QUICK_STEPS.saturating_sub(self.spent));
        let (outcome, steps) = match (quick > 0).then(|| attempt(quick)) {
            None | Some((Err(PatternError::TooCostly), _)) => without_blocking_others(|| attempt(most)),
            Some(done) => done,
        };
        self.left -= steps;
        self.spent += steps;
        outcome
    }
}

pub fn take_steps(left: &mut u64, steps: usize) -> Result<(), PatternError> {
    let rest = left.checked_sub(steps as u64);
    *left = rest.unwrap_or(0);
    rest.map(drop).ok_or(PatternError::TooCostly)
}

/// Hands this thread's other tasks to another thread first.
pub fn without_blocking_others<T>(work: impl FnOnce() -> T) -> T {
    let has_threads = Handle::try_current().is_ok_and(|now| now.runtime_flavor() == RuntimeFlavor::MultiThread);
    if has_threads { tokio::task::block_in_place(work) } else { work() }
}
