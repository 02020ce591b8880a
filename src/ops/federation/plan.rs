//! The links that the definitions ask for: one for each federated exchange or queue, and each of its upstreams.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::upstream::{self, Fields, QUEUES, Upstream};
use crate::broker::{
    Broker, Definition, Effective, Key, ParameterSpec, PolicySpec, QueueType, Target, UPSTREAM, UPSTREAM_PATTERN,
    UPSTREAM_SET, Vhost,
};
use crate::pattern::{Budget, Pattern};

/// What matching one upstream's name may take.
const STEPS: u64 = 150_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkKey {
    pub vhost: String,
    /// `exchange` or `queue`.
    pub kind: &'static str,
    pub name: String,
    pub upstream: String,
    /// Of the exchange or the queue there.
    pub name_there: String,
}

impl LinkKey {
    pub fn id(&self) -> String {
        let digest =
            Sha256::digest(format!("{:?}", [&self.vhost, self.kind, &self.name, &self.upstream, &self.name_there]));
        digest[..4].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The queue that it consumes from, in the vhost `there`. An exchange's has the name that RabbitMQ gives it.
    pub fn source_queue(&self, cluster: &str, there: &str) -> String {
        let Self { vhost, name, name_there, .. } = self;
        match self.kind {
            "queue" => name_there.clone(),
            _ if vhost != there => format!("federation: {name_there} -> {cluster}:{vhost}:{name}"),
            _ if name != name_there => format!("federation: {name_there} -> {cluster}:{name}"),
            _ => format!("federation: {name_there} -> {cluster}"),
        }
    }
}

impl fmt::Display for LinkKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} '{}' from upstream '{}'", self.kind, self.name, self.upstream)
    }
}

/// An upstream, with what a set has changed of it.
pub struct Member {
    /// Its user's rights are the link's.
    pub spec: ParameterSpec,
    pub upstream: Upstream,
}

#[derive(Clone)]
pub struct LinkSpec {
    pub target: Target,
    pub member: Arc<Member>,
    pub policy: String,
    /// This cluster's name, by which an exchange's link is known upstream. Empty for a queue's.
    pub cluster: String,
}

impl LinkSpec {
    /// Whether a link that runs by one can go on by the other.
    pub fn is_like(&self, other: &Self) -> bool {
        self.target.id() == other.target.id() && self.member.spec == other.member.spec && self.cluster == other.cluster
    }

    /// For an exchange: the upstream's URI, and the name of the queue that the link makes there.
    pub fn upstream_queue(&self, key: &LinkKey) -> Option<(String, String)> {
        let uri = self.member.upstream.uris.first().filter(|_| matches!(self.target, Target::Exchange(_)))?;
        Some((uri.to_string(), key.source_queue(&self.cluster, &uri.vhost)))
    }
}

#[derive(Default)]
pub struct Plan {
    pub links: BTreeMap<LinkKey, LinkSpec>,
    /// The vhost and name of each policy that should federate, and names no upstream that exists.
    pub idle_policies: Vec<(String, String)>,
}

/// What one vhost has defined.
#[derive(Default)]
pub struct Defined {
    upstreams: BTreeMap<String, ParameterSpec>,
    sets: BTreeMap<String, ParameterSpec>,
    policies: Vec<PolicySpec>,
}

/// By vhost. Those without any federation are left out.
pub fn definitions(broker: &Broker) -> BTreeMap<String, Defined> {
    let mut all = BTreeMap::<_, Defined>::new();
    for definition in broker.definitions(|key| matches!(key, Key::Upstream { .. } | Key::Policy { .. })) {
        match definition {
            Definition::Upstream { vhost, is_set, spec } => {
                let defined = all.entry(vhost).or_default();
                if is_set { &mut defined.sets } else { &mut defined.upstreams }.insert(spec.name.clone(), spec);
            }
            Definition::Policy { vhost, spec } if spec.federates() => all.entry(vhost).or_default().policies.push(spec),
            _ => {}
        }
    }
    all
}

impl Defined {
    fn member(&self, vhost: &str, name: &str, changes: Fields) -> Option<Arc<Member>> {
        let ParameterSpec { name, value, user, restarts } = self.upstreams.get(name)?;
        let mut fields = upstream::fields(value).ok()?;
        fields.extend(changes);
        let upstream = Upstream::read(fields.clone(), vhost).ok()?;
        // Another queue in that list restarts no link.
        fields.shift_remove(QUEUES);
        let spec = ParameterSpec { name: name.clone(), value: fields.into(), user: user.clone(), restarts: *restarts };
        Some(Arc::new(Member { spec, upstream }))
    }

    fn members(&self, vhost: &str, policy: &PolicySpec) -> Vec<Arc<Member>> {
        let text = |key| policy.definition.get(key)?.as_str();
        let whole = |name: &String| (name.clone(), Fields::new());
        let named = match (text(UPSTREAM), text(UPSTREAM_SET), text(UPSTREAM_PATTERN).map(Pattern::new)) {
            (Some(name), ..) => vec![(name.into(), Fields::new())],
            (_, Some("all"), _) => self.upstreams.keys().map(whole).collect(),
            (_, Some(set), _) => {
                self.sets.get(set).and_then(|set| upstream::members(&set.value).ok()).unwrap_or_default()
            }
            (.., pattern) => {
                let fits =
                    |name: &&String| pattern.iter().any(|it| it.matches(name, &mut Budget::new(STEPS, 0)) == Ok(true));
                self.upstreams.keys().filter(fits).map(whole).collect()
            }
        };
        named.into_iter().filter_map(|(name, changes)| self.member(vhost, &name, changes)).collect()
    }
}

impl Plan {
    /// It visits every queue and exchange of those vhosts.
    pub fn new(broker: &Broker, all: BTreeMap<String, Defined>) -> Self {
        let (mut plan, cluster) = (Self::default(), broker.cluster_name());
        for (vhost, defined) in all.into_iter().filter_map(|(name, defined)| Some((broker.vhost(&name).ok()?, defined)))
        {
            let by_policy = defined.policies.iter().map(|policy| (&*policy.name, defined.members(&vhost.name, policy)));
            let by_policy = BTreeMap::from_iter(by_policy);
            let idle = by_policy.iter().filter(|(_, members)| members.is_empty());
            plan.idle_policies.extend(idle.map(|(&policy, _)| (vhost.name.clone(), policy.into())));

            let exchanges =
                vhost.exchanges().into_iter().map(|exchange| (exchange.policy(), Target::Exchange(exchange)));
            let queues = vhost.queues().into_iter().map(|queue| (queue.policy(), Target::Queue(queue)));
            for (Effective { policy, .. }, target) in exchanges.chain(queues) {
                let Some((policy, members)) = policy.and_then(|policy| by_policy.get_key_value(&*policy)) else {
                    continue;
                };
                members.iter().for_each(|member| plan.add(&vhost, &cluster, &target, member, policy));
            }
            for member in defined.upstreams.keys().filter_map(|name| defined.member(&vhost.name, name, Fields::new())) {
                let queues = member.upstream.queues.iter().filter_map(|name| vhost.find_queue(name));
                queues.for_each(|queue| plan.add(&vhost, &cluster, &Target::Queue(queue), &member, ""));
            }
        }
        plan
    }

    fn add(&mut self, vhost: &Vhost, cluster: &str, target: &Target, member: &Arc<Member>, policy: &str) {
        let (kind, name, other_name, cluster) = match target {
            Target::Exchange(exchange) if exchange.spec.internal => return,
            Target::Exchange(exchange) => ("exchange", &exchange.spec.name, &member.upstream.exchange, cluster),
            // A stream's consumers never take its messages, and these others are one client's or the broker's own.
            Target::Queue(queue) if queue.kind == QueueType::Stream || queue.spec.owner.is_some() => return,
            Target::Queue(queue) if queue.spec.name.starts_with("amq.") => return,
            Target::Queue(queue) if queue.arguments().get(upstream::PURPOSE.0).is_some() => return,
            Target::Queue(queue) => ("queue", &queue.spec.name, &member.upstream.queue, ""),
        };
        let key = LinkKey {
            vhost: vhost.name.clone(),
            kind,
            name: name.clone(),
            upstream: member.spec.name.clone(),
            name_there: other_name.as_ref().unwrap_or(name).clone(),
        };
        self.links.entry(key).or_insert_with(|| LinkSpec {
            target: target.clone(),
            member: member.clone(),
            policy: policy.into(),
            cluster: cluster.into(),
        });
    }
}
