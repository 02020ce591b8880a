//! Where a message would go, and what it would nearly match. The routers decide, and nothing is counted.

mod headers;
mod keys;
mod near;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

pub use near::NearMiss;
pub use report::report;

use crate::broker::{BindingSpec, Broker, Envelope, Exchange, Rehearsal, Target, Vhost};
use crate::journal::Id;
use crate::routing::Rule;
use near::Nearest;

/// How many exchanges are described, and how many matching bindings of each. The rest are followed, and counted.
const MOST_STEPS: usize = 50;
const MOST_MATCHES: usize = 20;

#[derive(Default)]
pub struct Explanation {
    /// Those nearest to the publisher first.
    pub steps: Vec<Step>,
    pub exchanges: usize,
    /// None if a plugin fails.
    pub queues: BTreeSet<String>,
    /// The first exchange whose plugin fails.
    pub failed_at: Option<String>,
}

/// What one exchange does with the message.
pub struct Step {
    pub exchange: Arc<Exchange>,
    pub rule: Rule,
    /// How many it has, and how many of them match.
    pub bindings: usize,
    pub matched: usize,
    pub matches: Vec<(BindingSpec, Outcome)>,
    /// These two only if none matches.
    pub alternate: Option<(String, Outcome)>,
    pub near_misses: Vec<NearMiss>,
    pub failure: Option<String>,
}

/// What becomes of the message at the far end of a binding, or at an alternate exchange.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Arrives,
    /// It has got there by another way.
    Repeat,
    /// It has come from there.
    Cycle,
    Missing,
}

struct Traversal<'a> {
    broker: &'a Broker,
    vhost: &'a Vhost,
    envelope: &'a Envelope<'a>,
    /// Every exchange that has been reached, with the index of the one before.
    exchanges: Vec<(Arc<Exchange>, Option<usize>)>,
    seen: BTreeSet<Id>,
    queues: BTreeSet<String>,
}

/// It may look at every binding of the exchanges on the way, so it is not for a thread that carries messages.
pub fn route(broker: &Broker, vhost: &Vhost, first: Arc<Exchange>, envelope: &Envelope<'_>) -> Explanation {
    let (seen, exchanges) = (BTreeSet::from([Target::Exchange(first.clone()).id()]), vec![(first, None)]);
    let mut traversal = Traversal { broker, vhost, envelope, exchanges, seen, queues: BTreeSet::new() };
    let mut explanation = Explanation::default();
    while explanation.exchanges < traversal.exchanges.len() {
        let mut step = traversal.step(explanation.exchanges);
        if step.failure.is_some() {
            explanation.failed_at.get_or_insert_with(|| step.exchange.spec.name.clone());
        }
        if explanation.steps.len() < MOST_STEPS {
            traversal.find_near_misses(&mut step);
            explanation.steps.push(step);
        }
        explanation.exchanges += 1;
    }
    if explanation.failed_at.is_none() {
        explanation.queues = traversal.queues;
    }
    explanation
}

impl Traversal<'_> {
    fn step(&mut self, index: usize) -> Step {
        let exchange = self.exchanges[index].0.clone();
        let Rehearsal { rule, alternate, matches } = self.vhost.rehearse(&exchange, self.envelope);
        let (found, failure) = matches.map_or_else(|why| (BTreeMap::new(), Some(why)), |all| (all, None));
        let mut matches = Vec::new();
        for (&(_, binding), target) in &found {
            let is_new = self.reach(target, index);
            if index < MOST_STEPS && matches.len() < MOST_MATCHES {
                let spec = self.binding(&exchange, target, binding);
                matches.extend(spec.map(|spec| (spec, self.outcome(target, index, is_new))));
            }
        }
        let alternate = alternate.filter(|_| found.is_empty() && failure.is_none()).map(|name| {
            let Ok(target) = self.vhost.exchange(&name).map(Target::Exchange) else {
                return (name, Outcome::Missing);
            };
            let is_new = self.reach(&target, index);
            (name, self.outcome(&target, index, is_new))
        });
        let (matched, near_misses) = (found.len(), Vec::new());
        Step { exchange, rule, bindings: matched, matched, matches, alternate, near_misses, failure }
    }

    /// Returns whether the message had not been there.
    fn reach(&mut self, target: &Target, from: usize) -> bool {
        let is_new = self.seen.insert(target.id());
        match target {
            Target::Queue(queue) if is_new => _ = self.queues.insert(queue.spec.name.clone()),
            Target::Exchange(exchange) if is_new => self.exchanges.push((exchange.clone(), Some(from))),
            _ => {}
        }
        is_new
    }

    fn outcome(&self, target: &Target, from: usize, is_new: bool) -> Outcome {
        let mut way_back = std::iter::successors(Some(from), |&index| self.exchanges[index].1);
        let is_target =
            |index: usize| matches!(target, Target::Exchange(to) if Arc::ptr_eq(to, &self.exchanges[index].0));
        match is_new {
            true => Outcome::Arrives,
            false if way_back.any(is_target) => Outcome::Cycle,
            false => Outcome::Repeat,
        }
    }

    /// `None` if it has just been removed.
    fn binding(&self, source: &Exchange, target: &Target, id: Id) -> Option<BindingSpec> {
        match target {
            Target::Queue(queue) if source.is_default() => Some(BindingSpec::implied(&queue.spec.name)),
            _ => self.broker.binding(target, id),
        }
    }

    /// Counts the exchange's bindings and, if none has matched, finds the nearest.
    fn find_near_misses(&self, step: &mut Step) {
        let exchange = step.exchange.clone();
        if exchange.is_default() {
            let implied = Vec::from_iter(self.vhost.queues().iter().map(|one| BindingSpec::implied(&one.spec.name)));
            self.compare(step, implied.iter());
        } else {
            self.compare(step, self.broker.bindings(&exchange).iter());
        }
    }

    fn compare<'a>(&self, step: &mut Step, bindings: impl ExactSizeIterator<Item = &'a BindingSpec>) {
        step.bindings = step.matched.max(bindings.len());
        let mut nearest = Nearest::default();
        match step.rule {
            _ if step.matched > 0 => {}
            Rule::Direct | Rule::Topic => {
                let key = String::from_utf8_lossy(self.envelope.message.routing_key);
                let key = keys::Key::new(&key, step.rule);
                bindings.for_each(|binding| nearest.offer(binding, key.differences(&binding.routing_key)));
            }
            Rule::Headers => {
                let headers = self.envelope.headers.decode();
                let headers = headers::Headers::new(&headers);
                bindings.for_each(|binding| nearest.offer(binding, headers.differences(&binding.arguments)));
            }
            Rule::Fanout | Rule::Hash | Rule::Random | Rule::Plugin => {}
        }
        step.near_misses = nearest.0;
    }
}
