//! Which queues a change of policies would give lower limits, found without making the change.

use std::sync::atomic::Ordering::Relaxed;

use super::policy::Policies;
use super::{Broker, Definition, Key, NewLimits, PolicySpec, delay};
use crate::exception::Exception;

impl Broker {
    /// For setting these policies, and clearing that one. It refuses what the change would, but for a bad pattern,
    /// which matches nothing. It blocks.
    pub fn preview_policies(
        &self,
        vhost: &str,
        set: &[PolicySpec],
        cleared: Option<&Key>,
    ) -> Result<Vec<NewLimits>, Exception> {
        if let Some(missing) = cleared.filter(|key| self.definition(key).is_none()) {
            return Err(missing.not_found());
        }
        let host = self.vhost(vhost)?;
        let mut policies = Policies::clone(&host.policies());
        if let Some(Key::Policy { operator, name, .. }) = cleared {
            policies.remove(*operator, name);
        }
        for spec in set {
            Definition::Policy { vhost: vhost.into(), spec: spec.clone() }.check(None)?;
            policies.insert(spec.clone());
        }
        let queues = host.queues().into_iter().filter(|queue| delay::exchange_of(&queue.spec.name).is_none());
        let lowered = queues.take_while(|_| !self.closed.load(Relaxed)).filter_map(|queue| {
            let policy = policies.effective(&queue.spec.name, Some(queue.kind)).unwrap_or_default();
            if *policy == queue.policy() {
                return None;
            }
            // A queue keeps its settings if a policy's cannot be applied to it.
            queue.new_limits(queue.arguments(), &policy).ok()?
        });
        Ok(lowered.collect())
    }
}
