//! What a change needs of regular expressions. It is worked out before any lock is taken.

use std::sync::Arc;

use crate::broker::policy::{Choice, Policies};
use crate::broker::request::Change;
use crate::broker::{Broker, Definition, Key, QueueType};
use crate::exception::{Exception, Resource};
use crate::pattern::PatternError;

#[derive(Default)]
pub struct Prepared {
    /// For a queue or exchange that is new, with the policies that it is chosen from.
    choice: Option<(Arc<Policies>, Choice)>,
    pub(super) refusal: Option<Exception>,
}

impl Prepared {
    pub(super) fn choice(&mut self, policies: &Arc<Policies>, name: &str, kind: Option<QueueType>) -> Choice {
        let current = self.choice.take().filter(|(earlier, _)| Arc::ptr_eq(earlier, policies));
        current.map_or_else(|| policies.choose(name, kind), |(_, choice)| choice)
    }
}

impl Change {
    /// The vhost whose policies this changes.
    pub fn changes_policies_of(&self) -> Option<&str> {
        match self {
            Self::SetPolicies { vhost, .. }
            | Self::Declare(Definition::Policy { vhost, .. })
            | Self::Restore(Definition::Policy { vhost, .. })
            | Self::Swap { key: Key::Policy { vhost, .. }, .. }
            | Self::Remove(Key::Policy { vhost, .. }) => Some(vhost),
            _ => None,
        }
    }

    /// Refuses a pattern that cannot be compiled, unless the cause is `tolerated`.
    pub(super) fn check_patterns(&self, tolerated: Option<PatternError>) -> Result<(), Exception> {
        let unusable = match self {
            Self::Declare(definition) => definition.check_patterns().err(),
            Self::Swap { new: Some(definition), .. } => definition.check_patterns().err(),
            Self::SetPolicies { specs, .. } => specs.iter().find_map(|spec| spec.check_pattern().err()),
            _ => None,
        };
        unusable.filter(|unusable| Some(&unusable.cause) != tolerated.as_ref()).map_or(Ok(()), |one| Err(one.into()))
    }
}

impl Broker {
    /// For a change that the cluster has put in order. Its log may hold a pattern that is too large to be set today.
    pub fn prepare_agreed(&self, change: &Change) -> Prepared {
        Prepared { refusal: change.check_patterns(Some(PatternError::TooLarge)).err(), ..self.prepare(change) }
    }

    pub(super) fn prepare(&self, change: &Change) -> Prepared {
        Prepared { choice: self.choose_policies(change), refusal: None }
    }

    fn choose_policies(&self, change: &Change) -> Option<(Arc<Policies>, Choice)> {
        let Change::Declare(new @ (Definition::Queue { vhost, .. } | Definition::Exchange { vhost, .. })) = change
        else {
            return None;
        };
        let vhost = self.vhost(vhost).ok()?;
        let policies = Some(vhost.policies()).filter(|policies| !policies.is_empty())?;
        let (name, kind) = match new {
            Definition::Queue { spec, .. } if !vhost.queues.contains_key(&spec.name) => {
                (&spec.name, Some(spec.kind(Resource::queue(&vhost.name, &spec.name)).ok()?))
            }
            Definition::Exchange { spec, .. } if !vhost.exchanges.contains_key(&spec.name) => (&spec.name, None),
            _ => return None,
        };
        let choice = policies.choose(name, kind);
        Some((policies, choice))
    }
}
