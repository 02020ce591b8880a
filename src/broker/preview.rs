//! Which queues a change of policies would give lower limits, found without making the change.

use super::policy::Policies;
use super::{Broker, Definition, Exception, Key, NewLimits, PolicySpec, delay};

impl Broker {
    /// For setting these policies, and clearing that one. It refuses what the change would. It blocks.
    pub fn preview_policies(
        &self,
        vhost: &str,
        set: &[PolicySpec],
        cleared: Option<&Key>,
    ) -> Result<Vec<NewLimits>, Exception> {
        if let Some(missing) = cleared.filter(|key| self.definition(key).is_none()) {
            return Err(missing.not_found());
        }
        let (host, mut policies) = (self.vhost(vhost)?, Policies::default());
        let stays = |key: &Key| matches!(key, Key::Policy { vhost: of, .. } if of == vhost) && Some(key) != cleared;
        for definition in self.definitions(stays) {
            // A stored policy that cannot be compiled applies to no queue.
            if let Definition::Policy { spec, .. } = definition
                && let Ok(pattern) = spec.compile()
            {
                policies.insert(spec, pattern);
            }
        }
        for spec in set {
            Definition::Policy { vhost: vhost.into(), spec: spec.clone() }.check(None)?;
            policies.insert(spec.clone(), spec.compile()?);
        }
        let queues = host.queues().into_iter().filter(|queue| delay::exchange_of(&queue.spec.name).is_none());
        let lowered = queues.filter_map(|queue| {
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
