//! Checks a file's definitions against each other and against the node, and then makes the changes.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::access::Access;
use super::budget::Footprint;
use super::findings::{Findings, Place, Remarks};
use crate::broker::{
    BindingSpec, Broker, Change, Definition, EVENT_EXCHANGE, ExchangeSpec, Key, PolicySpec, Position, QueueSpec,
    VhostSpec,
};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::ops::losses;
use crate::routing::{Destination, KINDS};

/// How many of the file's definitions are new, differ from the node's, or equal them.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    pub added: usize,
    pub updated: usize,
    pub unchanged: usize,
}

/// By vhost and name.
type Named<T> = BTreeMap<(String, String), T>;

/// The node as it will be, and the changes that take it there. Whatever a definition refers to is added before it.
pub struct Plan<'a> {
    pub(super) broker: &'a Arc<Broker>,
    pub findings: Findings,
    pub tally: Tally,
    /// Whether a queue that names no type is classic, as in the journal, and not of its vhost's default type.
    pub as_stored: bool,
    /// Whose rights a shovel gets that names no user. `None` for the node's operator.
    pub importer: Option<String>,
    pub access: Access,
    pub footprint: Footprint,
    /// The definitions that have keys. Faulty ones are here too, so that one mistake is not reported again by all that refer to it.
    keyed: BTreeMap<Key, (Place, Definition)>,
    /// Those of them that a backup or the node holds with a pattern that cannot be compiled.
    bad_patterns: BTreeSet<Key>,
    exchanges: Named<ExchangeSpec>,
    queues: Named<QueueSpec>,
    queue_counts: BTreeMap<String, u64>,
    /// Exchanges, queues and bindings that are new.
    topology: Vec<(Place, Definition)>,
    bindings: BTreeSet<Vec<u8>>,
}

fn fault(text: impl std::fmt::Display) -> Exception {
    ReplyCode::PreconditionFailed.because(text)
}

fn named(Resource { vhost, name, .. }: Resource<'_>) -> (String, String) {
    (vhost.into(), name.into())
}

impl<'a> Plan<'a> {
    pub fn new(broker: &'a Arc<Broker>) -> Self {
        Self {
            broker,
            findings: Findings::default(),
            tally: Tally::default(),
            as_stored: false,
            importer: None,
            access: Access::default(),
            footprint: Footprint::new(broker),
            keyed: BTreeMap::new(),
            bad_patterns: BTreeSet::new(),
            exchanges: Named::new(),
            queues: Named::new(),
            queue_counts: BTreeMap::new(),
            topology: Vec::new(),
            bindings: BTreeSet::new(),
        }
    }

    /// What the node has under this key.
    pub fn stored(&self, key: &Key) -> Option<Definition> {
        self.broker.definition(key)
    }

    fn planned(&self, key: &Key) -> Option<Definition> {
        self.keyed.get(key).map(|(_, definition)| definition.clone()).or_else(|| self.stored(key))
    }

    pub fn vhost(&self, name: &str) -> Result<VhostSpec, Exception> {
        match self.planned(&Key::Vhost(name.into())) {
            Some(Definition::Vhost(spec)) => Ok(spec),
            _ => Err(fault(format_args!("vhost '{name}' is neither in the file nor on the node"))),
        }
    }

    /// A file gives a vhost's limits apart from the rest of it.
    pub fn amend(&mut self, place: Place, key: Key, definition: Definition) {
        if self.access.admits(self.broker, &key, &definition, true) {
            self.keyed.insert(key, (place, definition));
        }
    }

    pub fn add(&mut self, place: Place, definition: Definition) -> Result<(), Exception> {
        match (definition.key(), definition) {
            (Some(key), definition) => self.add_keyed(place, key, definition),
            (_, Definition::Exchange { vhost, spec }) => self.add_exchange(place, vhost, spec),
            (_, Definition::Queue { vhost, spec }) => self.add_queue(place, vhost, spec),
            (_, Definition::Binding { vhost, spec }) => self.add_binding(place, vhost, spec),
            (None, _) => Ok(()),
        }
    }

    fn add_keyed(&mut self, place: Place, key: Key, definition: Definition) -> Result<(), Exception> {
        if let Key::Permission { vhost, .. }
        | Key::TopicPermission { vhost, .. }
        | Key::Policy { vhost, .. }
        | Key::Shovel { vhost, .. }
        | Key::Upstream { vhost, .. } = &key
        {
            self.vhost(vhost)?;
        }
        let missing_user = match &key {
            Key::Permission { user, .. } | Key::TopicPermission { user, .. } => {
                Some(user).filter(|&user| self.planned(&Key::User(user.clone())).is_none())
            }
            _ => None,
        };
        if !self.access.admits(self.broker, &key, &definition, missing_user.is_none()) {
            return Ok(());
        } else if let Some(user) = missing_user {
            return Err(fault(format_args!("user '{user}' is neither in the file nor on the node")));
        }
        match self.keyed.entry(key) {
            Entry::Vacant(vacant) => {
                let key = vacant.key().clone();
                let (_, definition) = vacant.insert((place, definition));
                definition.check(None)?;
                if self.broker.definition(&key).as_ref() != Some(definition) {
                    self.footprint.add(self.broker, definition, None);
                }
                match definition.check_patterns() {
                    Err(bad) if self.as_stored || self.broker.definition(&key).as_ref() == Some(definition) => {
                        self.findings.warnings.add(place, format_args!("{key}: {bad}, so it matches nothing"));
                        self.bad_patterns.insert(key);
                        Ok(())
                    }
                    checked => Ok(checked?),
                }
            }
            Entry::Occupied(first) if first.get().1 == definition => Ok(()),
            Entry::Occupied(first) => Err(fault(format_args!("{} defines the same thing differently", first.get().0))),
        }
    }

    fn add_exchange(&mut self, place: Place, vhost: String, spec: ExchangeSpec) -> Result<(), Exception> {
        self.vhost(&vhost)?;
        let of = Resource::exchange(&vhost, &spec.name);
        if let Some(current) = self.existing_exchange(of) {
            self.keep(place, spec.check_equivalent(&current, of));
        } else if let Some(first) = self.exchanges.get(&named(of)) {
            spec.check_equivalent(first, of).map_err(twice)?;
        } else {
            self.exchanges.insert(named(of), spec.clone());
            if self.needs_plugin(&spec.name, Some(spec.routes_as())) {
                let needed =
                    if spec.name == EVENT_EXCHANGE { "the plugin event_exchange" } else { "a RabbitMQ plugin" };
                let warning = format!("{of}, of type '{}', is left out: it needs {needed}", spec.kind);
                self.findings.warnings.add(place, warning);
            } else {
                if let Some(queue) = spec.delay_queue_name() {
                    self.count_queue(Resource::queue(&vhost, &queue))?;
                }
                self.declare(place, Definition::Exchange { vhost, spec }, None)?;
            }
        }
        Ok(())
    }

    /// RabbitMQ's plugins bring types of exchange that start with `x-`, and a few exchanges of their own.
    fn needs_plugin(&self, name: &str, kind: Option<&str>) -> bool {
        let is_known = |kind: &str| KINDS.contains(&kind) || self.planned(&Key::Plugin(kind.into())).is_some();
        name.starts_with("amq.rabbitmq.") || kind.is_some_and(|kind| kind.starts_with("x-") && !is_known(kind))
    }

    /// The built-in exchanges of a new vhost count as existing.
    fn existing_exchange(&self, of: Resource<'_>) -> Option<ExchangeSpec> {
        match self.broker.vhost(of.vhost) {
            Ok(vhost) => vhost.exchange(of.name).ok().map(|exchange| exchange.spec.clone()),
            Err(_) => ExchangeSpec::built_in().find(|spec| spec.name == of.name),
        }
    }

    fn add_queue(&mut self, place: Place, vhost: String, mut spec: QueueSpec) -> Result<(), Exception> {
        let (settings, live) = (self.vhost(&vhost)?, self.broker.vhost(&vhost).ok());
        if let Some((live, current)) = live.as_ref().and_then(|live| Some((live, live.queue(&spec.name).ok()?))) {
            if !self.as_stored {
                live.apply_default_type(&mut spec);
            }
            self.keep(place, spec.check_equivalent(&current.declared(), current.resource()));
            return Ok(());
        }
        if !self.as_stored {
            settings.apply_default_type(&mut spec);
        }
        let of = Resource::queue(&vhost, &spec.name);
        if let Some(first) = self.queues.get(&named(of)) {
            return spec.check_equivalent(first, of).map_err(twice);
        }
        self.queues.insert(named(of), spec.clone());
        self.count_queue(of)?;
        self.declare(place, Definition::Queue { vhost, spec }, None)
    }

    /// Holds a new queue to the vhost's limit.
    fn count_queue(&mut self, of: Resource<'_>) -> Result<(), Exception> {
        let Some(limit) = self.vhost(of.vhost)?.max_queues else { return Ok(()) };
        let existing = || self.broker.vhost(of.vhost).map_or(0, |live| live.queues().len() as u64);
        let count = self.queue_counts.entry(of.vhost.into()).or_insert_with(existing);
        *count += 1;
        if *count > limit {
            Err(fault(format_args!("{of} would pass the vhost's max-queues of {limit}")))
        } else {
            Ok(())
        }
    }

    fn add_binding(&mut self, place: Place, vhost: String, spec: BindingSpec) -> Result<(), Exception> {
        self.vhost(&vhost)?;
        let source = self.exchange_kind(Resource::exchange(&vhost, &spec.source))?;
        let has_destination = match &spec.destination {
            Destination::Exchange(name) => self.exchange_kind(Resource::exchange(&vhost, name))?.is_some(),
            Destination::Queue(name) => self.expect_queue(Resource::queue(&vhost, name)).map(|()| true)?,
        };
        let Some(kind) = source.filter(|_| has_destination) else {
            let (Destination::Exchange(to) | Destination::Queue(to)) = &spec.destination;
            let from = &spec.source;
            let warning = format!("the binding from '{from}' to '{to}' in vhost '{vhost}' needs a RabbitMQ plugin");
            self.findings.warnings.add(place, format_args!("{warning}, and is left out"));
            return Ok(());
        };
        let identity = (&vhost, BindingSpec { arguments: spec.arguments.canonical(), ..spec.clone() });
        if !self.bindings.insert(serde_json::to_vec(&identity).map_err(fault)?) {
            return Ok(());
        }
        let implied = spec.source.is_empty() && spec.destination == Destination::Queue(spec.routing_key.clone());
        if implied || self.broker.has_binding(&vhost, &spec) {
            self.tally.unchanged += 1;
            return Ok(());
        }
        self.declare(place, Definition::Binding { vhost, spec }, Some(&kind))
    }

    /// `None` for an exchange that is left out.
    fn exchange_kind(&self, of: Resource<'_>) -> Result<Option<String>, Exception> {
        if let Some(current) = self.existing_exchange(of) {
            return Ok(Some(current.routes_as().into()));
        }
        let kind = self.exchanges.get(&named(of)).map(|spec| spec.routes_as().to_owned());
        if self.needs_plugin(of.name, kind.as_deref()) { Ok(None) } else { kind.map(Some).ok_or_else(|| missing(of)) }
    }

    fn expect_queue(&self, of: Resource<'_>) -> Result<(), Exception> {
        let exists = || self.broker.vhost(of.vhost).is_ok_and(|vhost| vhost.queue(of.name).is_ok());
        if self.queues.contains_key(&named(of)) || exists() { Ok(()) } else { Err(missing(of)) }
    }

    fn declare(&mut self, place: Place, definition: Definition, source_kind: Option<&str>) -> Result<(), Exception> {
        definition.check(source_kind)?;
        self.footprint.add(self.broker, &definition, source_kind);
        self.tally.added += 1;
        self.topology.push((place, definition));
        Ok(())
    }

    fn keep(&mut self, place: Place, equivalent: Result<(), Exception>) {
        self.tally.unchanged += 1;
        if let Err(difference) = equivalent {
            self.findings.warnings.add(place, format_args!("it exists, and is left as it is: {}", difference.text));
        }
    }

    /// Warns of each queue that the policies would drop messages from, or leaves out the policies of its vhost.
    /// It blocks.
    pub fn check_policies(&mut self, leave_out: bool) {
        let mut by_vhost = BTreeMap::<String, (Place, Vec<PolicySpec>)>::new();
        for (key, (place, definition)) in &self.keyed {
            if let Definition::Policy { vhost, spec } = definition
                && self.stored(key).as_ref() != Some(definition)
            {
                by_vhost.entry(vhost.clone()).or_insert((*place, Vec::new())).1.push(spec.clone());
            }
        }
        let (deadline, mut left_out) = (losses::deadline(), BTreeSet::new());
        for (vhost, (place, specs)) in by_vhost {
            for harm in losses::of_policies(self.broker, &vhost, &specs, deadline) {
                if leave_out {
                    self.findings.warnings.add(place, harm.as_reason_to_leave_out(&vhost));
                    left_out.insert(vhost);
                    break;
                }
                self.findings.warnings.add(place, format_args!("the policies of vhost '{vhost}' {harm}"));
            }
        }
        self.keyed.retain(|key, _| !matches!(key, Key::Policy { vhost, .. } if left_out.contains(vhost)));
    }

    /// Puts the changes in order, once the whole file has been added.
    pub fn finish(self) -> (Changes, Tally, Findings) {
        let Self { broker, findings, mut tally, keyed, bad_patterns, topology, .. } = self;
        let (mut changes, mut policies) = (Vec::new(), BTreeMap::<_, (Place, Vec<PolicySpec>)>::new());
        // Keys sort vhosts and users ahead of what belongs to them.
        for (key, (place, definition)) in keyed {
            match broker.definition(&key) {
                None => tally.added += 1,
                Some(stored) if stored != definition => tally.updated += 1,
                Some(_) => {
                    tally.unchanged += 1;
                    continue;
                }
            }
            match definition {
                bad if bad_patterns.contains(&key) => changes.push((place, Change::Restore(bad))),
                Definition::Policy { vhost, spec } => policies.entry(vhost).or_insert((place, Vec::new())).1.push(spec),
                other => changes.push((place, Change::Declare(other))),
            }
        }
        // Topic permissions narrow these, so a user must not have these first.
        changes.sort_by_key(|(_, change)| matches!(change, Change::Declare(Definition::Permission { .. })));
        changes.extend(topology.into_iter().map(|(place, definition)| (place, Change::Declare(definition))));
        // Last, so that what a policy dead-letters has somewhere to go. The order is for a crash that cuts them short.
        changes.extend(policies.into_iter().map(|(vhost, (place, mut specs))| {
            specs.sort_by_key(|spec| (Reverse(spec.priority), spec.name.clone()));
            (place, Change::SetPolicies { vhost, specs })
        }));
        (Changes(changes), tally, findings)
    }
}

fn missing(of: Resource<'_>) -> Exception {
    fault(format_args!("{of} is neither in the file nor on the node"))
}

fn twice(difference: Exception) -> Exception {
    fault(format_args!("it is in the file twice: {}", difference.text))
}

pub struct Changes(Vec<(Place, Change)>);

impl Changes {
    pub fn iter(&self) -> impl Iterator<Item = &Change> {
        self.0.iter().map(|(_, change)| change)
    }

    /// Takes the broker's lock for each, so that clients go on meanwhile. Only a change of theirs can make one fail.
    pub async fn apply(self, broker: &Arc<Broker>, failed: &mut Remarks) -> Position {
        let mut position = Position::default();
        for (place, change) in self.0 {
            tokio::task::consume_budget().await;
            match broker.apply_ahead_of_events(change).await {
                Ok(applied) => position = position.max(applied.position),
                Err(error) => failed.add(place, error.text),
            }
        }
        broker.events.written().await;
        position
    }
}
