//! Policies: arguments that queues and exchanges are given by name, and that can change while they live.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use tokio::sync::watch;

use super::{Key, QueueType, Replicas};
use crate::exception::{Exception, ReplyCode};
use crate::message::{Table, Value};
use crate::pattern::{BadPattern, Budget, FirstFailure, Pattern, PatternError};
use crate::queue::{check_policy_value, takes_policy_key};

pub const ALTERNATE: &str = "alternate-exchange";
/// The keys by which a policy names upstreams. It may have one of them.
pub const UPSTREAM: &str = "federation-upstream";
pub const UPSTREAM_SET: &str = "federation-upstream-set";
pub const UPSTREAM_PATTERN: &str = "federation-upstream-pattern";
const FEDERATION: [&str; 3] = [UPSTREAM, UPSTREAM_SET, UPSTREAM_PATTERN];

/// Where two sources set one of these, the lower number holds.
const LIMITS: [&str; 8] = [
    "message-ttl",
    "rewind-window",
    "expires",
    "max-length",
    "max-length-bytes",
    "delivery-limit",
    "max-in-memory-length",
    "max-in-memory-bytes",
];
/// These say how to replicate a queue. They are kept, and change nothing on a lone node.
const REPLICATION: [&str; 8] = [
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-sync-batch-size",
    "ha-promote-on-shutdown",
    "ha-promote-on-failure",
    "target-group-size",
    "initial-cluster-size",
];
/// What one name may take against all ordinary policies, and again against all operator policies.
const STEPS_FOR_A_NAME: u64 = 150_000;
/// What each policy adds to that.
const STEPS_FOR_A_POLICY: u64 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PolicySpec {
    pub name: String,
    /// An operator policy lies on top of whichever ordinary one applies.
    pub operator: bool,
    pub pattern: String,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: Map<String, Json>,
}

/// The policies that apply to one queue or exchange, and what they come to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effective {
    pub policy: Option<String>,
    pub operator_policy: Option<String>,
    pub definition: Map<String, Json>,
}

fn argument(value: &Json) -> Value {
    match value {
        Json::String(text) => text.as_str().into(),
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => number.as_i64().map_or(Value::F64(number.as_f64().unwrap_or_default()), Value::I64),
        Json::Array(_) => Value::Array(Vec::new()),
        Json::Object(_) => Value::Table(Table::default()),
        Json::Null => Value::Void,
    }
}

/// Whether `new` is a tighter limit than `old`. A negative delivery limit is none.
fn is_lower(new: Option<i64>, old: Option<i64>) -> bool {
    new.map(i64::cast_unsigned) < old.map(i64::cast_unsigned)
}

impl PolicySpec {
    /// Those of its keys that change nothing on a lone node.
    pub fn replication_keys(&self) -> impl Iterator<Item = &str> {
        self.definition.keys().map(String::as_str).filter(|key| REPLICATION.contains(key))
    }

    pub fn federates(&self) -> bool {
        FEDERATION.iter().any(|&key| self.definition.contains_key(key))
    }

    pub fn check_pattern(&self) -> Result<(), BadPattern> {
        let mut patterns =
            self.definition.get(UPSTREAM_PATTERN).and_then(Json::as_str).into_iter().chain([&*self.pattern]);
        patterns.try_for_each(|text| Pattern::new(text).check().map_err(|cause| BadPattern::new(text, cause)))
    }

    /// Checks all but the pattern.
    pub(super) fn check(&self) -> Result<(), Exception> {
        let invalid =
            |why: String| ReplyCode::PreconditionFailed.because(format_args!("invalid policy '{}': {why}", self.name));
        if self.definition.is_empty() {
            return Err(invalid("its definition is empty".into()));
        } else if self.operator && matches!(self.apply_to, ApplyTo::Exchanges) {
            return Err(invalid("an operator policy applies to queues only".into()));
        } else if FEDERATION.iter().filter(|&&key| self.definition.contains_key(key)).count() > 1 {
            return Err(invalid(format!("it may have only one of {}", FEDERATION.join(", "))));
        }
        for (key, value) in &self.definition {
            let for_operators = LIMITS.contains(&key.as_str()) || ["overflow", "queue-version"].contains(&key.as_str());
            let checked = match key.as_str() {
                "ha-mode" => Some(Replicas::mirrored(&self.definition).map(drop).map_err(Into::into)),
                "target-group-size" | "initial-cluster-size" => {
                    Some(value.as_u64().filter(|&count| count > 0).map(drop).ok_or("expected a positive number".into()))
                }
                _ if REPLICATION.contains(&key.as_str()) => Some(Ok(())),
                _ if self.operator && !for_operators => None,
                // It tunes how RabbitMQ stores a stream, and has no effect.
                "stream-filter-size-bytes" => Some(
                    value
                        .as_u64()
                        .filter(|size| (16..=255).contains(size))
                        .map(drop)
                        .ok_or("expected 16 to 255".into()),
                ),
                UPSTREAM | UPSTREAM_SET | UPSTREAM_PATTERN => {
                    Some(value.as_str().map(drop).ok_or("expected a string".into()))
                }
                ALTERNATE | "dead-letter-exchange" => {
                    Some(value.as_str().map(drop).ok_or("expected the name of an exchange".into()))
                }
                _ => check_policy_value(key, &argument(value)),
            };
            let kind = if self.operator { "operator policy" } else { "policy" };
            let checked = checked.ok_or_else(|| invalid(format!("'{key}' is not a recognised {kind} setting")))?;
            checked.map_err(|why| invalid(format!("{value} is not a valid '{key}': {why}")))?;
        }
        Ok(())
    }

    /// `queue` is `None` for an exchange.
    fn is_meant_for(&self, queue: Option<QueueType>) -> bool {
        let Some(kind) = queue else {
            return !self.operator && matches!(self.apply_to, ApplyTo::All | ApplyTo::Exchanges);
        };
        match self.apply_to {
            ApplyTo::All | ApplyTo::Queues => true,
            ApplyTo::Exchanges => false,
            ApplyTo::ClassicQueues => kind == QueueType::Classic,
            ApplyTo::QuorumQueues => kind == QueueType::Quorum,
            ApplyTo::Streams => kind == QueueType::Stream,
        }
    }

    /// Those of its keys that keep it off a queue of this type.
    pub(super) fn unsupported_keys(&self, queue: Option<QueueType>) -> impl Iterator<Item = &String> {
        self.definition.keys().filter(move |key| queue.is_some_and(|kind| !takes_policy_key(kind, key)))
    }

    fn suits(&self, queue: Option<QueueType>) -> bool {
        self.is_meant_for(queue) && self.unsupported_keys(queue).next().is_none()
    }

    /// Tests whether it asks for a name and a type, whatever other policies do.
    pub(super) fn matcher(&self) -> impl Fn(&str, Option<QueueType>) -> bool {
        let pattern = Pattern::new(&self.pattern);
        move |name, queue| {
            self.is_meant_for(queue)
                && pattern.matches(name, &mut Budget::new(STEPS_FOR_A_NAME, STEPS_FOR_A_POLICY)) == Ok(true)
        }
    }
}

struct Policy {
    spec: PolicySpec,
    pattern: Pattern,
    failure: FirstFailure,
}

/// One vhost's policies. A change replaces them, so that names are matched against a copy and under no lock.
#[derive(Clone, Default)]
pub(super) struct Policies {
    vhost: String,
    /// Rises with each change.
    version: u64,
    priorities: BTreeMap<(bool, String), i64>,
    /// In the order in which they are tried: of equal priorities the first name wins.
    ranked: BTreeMap<(bool, Reverse<i64>, String), Arc<Policy>>,
}

/// The ordinary policy and the operator policy that apply to one name.
pub(super) struct Choice([Option<Arc<Policy>>; 2]);

impl Policies {
    pub fn new(vhost: String) -> Self {
        Self { vhost, ..Self::default() }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn is_empty(&self) -> bool {
        self.ranked.is_empty()
    }

    /// Has every name matched again.
    pub fn invalidate(&mut self) {
        self.version += 1;
    }

    pub fn insert(&mut self, spec: PolicySpec) {
        self.remove(spec.operator, &spec.name);
        self.priorities.insert((spec.operator, spec.name.clone()), spec.priority);
        let (rank, pattern) = ((spec.operator, Reverse(spec.priority), spec.name.clone()), Pattern::new(&spec.pattern));
        self.ranked.insert(rank, Arc::new(Policy { spec, pattern, failure: FirstFailure::default() }));
    }

    pub fn remove(&mut self, operator: bool, name: &str) {
        self.invalidate();
        if let Some(priority) = self.priorities.remove(&(operator, name.into())) {
            self.ranked.remove(&(operator, Reverse(priority), name.into()));
        }
    }

    /// For a queue of that type or, given `None`, an exchange. A pattern that fails does not match, as in RabbitMQ.
    pub fn choose(&self, name: &str, queue: Option<QueueType>) -> Choice {
        Choice([false, true].map(|operator| {
            let fitting = self.ranked.values().filter(|one| one.spec.operator == operator && one.spec.suits(queue));
            Budget::new(STEPS_FOR_A_NAME, STEPS_FOR_A_POLICY).find_map(fitting, |policy, budget| {
                let outcome =
                    policy.pattern.matches(name, budget).map_err(|cause| self.note_failure(policy, name, cause));
                (outcome == Ok(true)).then(|| policy.clone())
            })
        }))
    }

    pub fn effective(&self, name: &str, queue: Option<QueueType>) -> Option<Box<Effective>> {
        self.choose(name, queue).effective()
    }

    /// Compiles each pattern, so that those that cannot be are reported before any name meets them.
    pub fn check_patterns(&self) {
        for policy in self.ranked.values() {
            policy.pattern.check().unwrap_or_else(|cause| self.note_failure(policy, "", cause));
        }
    }

    pub fn failures(&self) -> Vec<String> {
        self.ranked.values().filter_map(|policy| policy.failure.get()).collect()
    }

    fn note_failure(&self, Policy { spec, failure, .. }: &Policy, name: &str, cause: PatternError) {
        failure.note(|| {
            let key = Key::Policy { vhost: self.vhost.clone(), operator: spec.operator, name: spec.name.clone() };
            let to = if cause == PatternError::TooCostly { format!("'{name}'") } else { "anything".into() };
            format!("The {key} is not applied to {to}, since {}", BadPattern::new(&spec.pattern, cause))
        });
    }
}

impl Choice {
    pub fn effective(&self) -> Option<Box<Effective>> {
        let [policy, operator] = self.0.each_ref().map(|policy| policy.as_ref().map(|policy| &policy.spec));
        policy.or(operator)?;
        let mut definition = policy.map(|policy| policy.definition.clone()).unwrap_or_default();
        for (key, value) in operator.iter().flat_map(|operator| &operator.definition) {
            if definition
                .get(key)
                .is_none_or(|old| !LIMITS.contains(&key.as_str()) || is_lower(value.as_i64(), old.as_i64()))
            {
                definition.insert(key.clone(), value.clone());
            }
        }
        let name = |spec: Option<&PolicySpec>| spec.map(|spec| spec.name.clone());
        Some(Box::new(Effective { policy: name(policy), operator_policy: name(operator), definition }))
    }
}

impl Effective {
    pub(super) fn alternate_exchange(&self) -> Option<String> {
        self.definition.get(ALTERNATE)?.as_str().map(Into::into)
    }

    /// A queue's own arguments with these added. But for limits and a quorum queue's overflow, its own win.
    pub(super) fn merged(&self, own: &Table, kind: QueueType) -> Table {
        let is_argument = |key: &str| !REPLICATION.contains(&key) && !FEDERATION.contains(&key);
        let mut merged = own.clone();
        for (key, value) in self.definition.iter().filter(|(key, _)| is_argument(key)) {
            let name = format!("x-{key}");
            let wins = |old: &Value| match key.as_str() {
                "overflow" => kind == QueueType::Quorum,
                _ => LIMITS.contains(&key.as_str()) && is_lower(value.as_i64(), old.as_integer()),
            };
            if own.get(&name).is_none_or(wins) {
                merged.insert(&name, argument(value));
            }
        }
        merged
    }
}

#[derive(Default)]
pub(super) struct PolicyProgress {
    /// Held by the one thread that matches the vhost's names.
    pub matching: Mutex<()>,
    /// Whether a background thread waits for that.
    pub is_queued: AtomicBool,
    /// The version of the policies that every queue and exchange follows.
    pub applied: watch::Sender<u64>,
}
