//! What a policy covers, and which queues a change of policies would give lower limits. Asking changes nothing.

use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::policy::Policies;
use super::{Broker, Definition, Effective, Key, NewLimits, PolicySpec, QueueType, delay};
use crate::exception::Exception;

/// A queue or an exchange that a policy's pattern and `apply-to` ask for.
#[derive(Serialize)]
pub struct PolicyMatch {
    pub name: String,
    /// `queue` or `exchange`.
    kind: &'static str,
    applies: bool,
    /// The policy that it follows, which is another if this one is outranked.
    policy: Option<String>,
    /// The keys that its type lacks, and for which this policy is passed over.
    unsupported_keys: Vec<String>,
}

impl Broker {
    /// In order of name. It blocks.
    pub fn policy_matches(&self, vhost: &str, operator: bool, name: &str) -> Result<Vec<PolicyMatch>, Exception> {
        let (host, key) = (self.vhost(vhost)?, Key::Policy { vhost: vhost.into(), operator, name: name.into() });
        let Some(Definition::Policy { spec, .. }) = self.definition(&key) else { return Err(key.not_found()) };
        let matches = spec.matcher();
        let match_of = |object: &str, kind: Option<QueueType>, followed: Effective| {
            let policy = if operator { followed.operator_policy } else { followed.policy };
            matches(object, kind).then(|| PolicyMatch {
                name: object.into(),
                kind: if kind.is_some() { "queue" } else { "exchange" },
                applies: policy.as_deref() == Some(name),
                policy,
                unsupported_keys: spec.unsupported_keys(kind).cloned().collect(),
            })
        };
        let queues = host.queues().into_iter().filter(|queue| delay::exchange_of(&queue.spec.name).is_none());
        let exchanges = host.exchanges().into_iter().filter(|exchange| !exchange.is_default());
        let mut all = Vec::from_iter(queues.filter_map(|one| match_of(&one.spec.name, Some(one.kind), one.policy())));
        all.extend(exchanges.filter_map(|one| match_of(&one.spec.name, None, one.policy())));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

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
