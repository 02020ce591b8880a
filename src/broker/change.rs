//! The one path that every change of definitions takes: validate, record, apply.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::binding::{Binding, BindingSpec, Bindings, Destination};
use super::exchange::{Exchange, ExchangeSpec, Target};
use super::queue::{Condition, Queue, QueueSpec, Settings};
use super::vhost::{Vhost, VhostSpec, find};
use super::{Broker, Exception, ReplyCode, Resource, SessionId};
use crate::journal::{Id, Position};

/// What the journal stores, as JSON. Recovery declares these again, in the order of their ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Vhost(VhostSpec),
    Exchange { vhost: String, spec: ExchangeSpec },
    Queue { vhost: String, spec: QueueSpec },
    Binding { vhost: String, spec: BindingSpec },
}

/// Declaring what exists and removing what does not both succeed.
#[derive(Clone, Debug)]
pub enum Change {
    Declare(Definition),
    DeleteExchange {
        vhost: String,
        name: String,
        if_unused: bool,
    },
    DeleteQueue {
        vhost: String,
        name: String,
        condition: Condition,
    },
    Unbind {
        vhost: String,
        spec: BindingSpec,
    },
    /// Deletes the exclusive queues of a session that has ended.
    Disown {
        vhost: String,
        owner: SessionId,
    },
}

#[derive(Default)]
pub struct Applied {
    /// Whether anything is different now.
    pub changed: bool,
    /// The reply to the client waits for this.
    pub position: Position,
    /// The queue that was declared.
    pub queue: Option<Arc<Queue>>,
    /// How many ready messages a deleted queue had.
    pub messages: u64,
}

/// What only changes need to know, under the lock that puts them in order.
#[derive(Default)]
pub(super) struct Definitions {
    pub bindings: Bindings,
    exclusive: BTreeSet<(SessionId, String)>,
    /// Of the last stored change. Whoever finds their work already done waits for it too.
    position: Position,
}

struct Edit<'a> {
    broker: &'a Arc<Broker>,
    definitions: &'a mut Definitions,
    /// During recovery, the id under which the definition is stored.
    restoring: Option<Id>,
    removed: Vec<Id>,
    deleted_queues: Vec<Arc<Queue>>,
    /// Whether the reply promises something about the disk.
    durable: bool,
    applied: Applied,
}

impl Broker {
    pub fn apply(self: &Arc<Self>, change: Change) -> Result<Applied, Exception> {
        self.edit(change, None)
    }

    pub(super) fn edit(self: &Arc<Self>, change: Change, restoring: Option<Id>) -> Result<Applied, Exception> {
        let definitions = &mut *self.definitions.lock();
        let (removed, deleted_queues, applied) = Default::default();
        let mut edit = Edit { broker: self, definitions, restoring, removed, deleted_queues, durable: true, applied };
        match change {
            Change::Declare(definition) => edit.declare(&definition),
            Change::DeleteExchange { vhost, name, if_unused } => {
                edit.delete_exchange(&*self.vhost(&vhost)?, &name, if_unused)
            }
            Change::DeleteQueue { vhost, name, condition } => {
                edit.delete_queue(&*self.vhost(&vhost)?, &name, condition)
            }
            Change::Unbind { vhost, spec } => edit.unbind(&*self.vhost(&vhost)?, &spec),
            Change::Disown { vhost, owner } => edit.disown(&*self.vhost(&vhost)?, owner),
        }?;
        Ok(edit.finish())
    }
}

impl Edit<'_> {
    /// Gives a new definition its id. It is logged before anyone can see it, and so before any of its messages.
    fn record(&mut self, definition: &Definition) -> Result<Id, Exception> {
        self.applied.changed = true;
        let id = self.restoring.unwrap_or_else(|| self.broker.journal.new_id());
        if self.durable && self.restoring.is_none() {
            let value = serde_json::to_vec(definition).map_err(|error| ReplyCode::InternalError.because(error))?;
            self.definitions.position = self.broker.journal.define(vec![(id, Some(value.into()))]);
        }
        Ok(id)
    }

    fn forget(&mut self, id: Id, stored: bool) {
        self.applied.changed = true;
        self.removed.extend(stored.then_some(id));
    }

    fn finish(self) -> Applied {
        let durable = self.durable || !self.removed.is_empty();
        if !self.removed.is_empty() {
            self.definitions.position = self.broker.journal.define(self.removed.iter().map(|&id| (id, None)).collect());
        }
        self.deleted_queues.iter().for_each(Queue::discard);
        Applied { position: if durable { self.definitions.position } else { Position::default() }, ..self.applied }
    }

    fn declare(&mut self, definition: &Definition) -> Result<(), Exception> {
        match definition {
            Definition::Vhost(spec) => self.declare_vhost(definition, spec),
            Definition::Exchange { vhost, spec } => {
                self.declare_exchange(definition, &*self.broker.vhost(vhost)?, spec)
            }
            Definition::Queue { vhost, spec } => self.declare_queue(definition, &*self.broker.vhost(vhost)?, spec),
            Definition::Binding { vhost, spec } => self.bind(definition, &*self.broker.vhost(vhost)?, spec),
        }
    }

    fn declare_vhost(&mut self, definition: &Definition, spec: &VhostSpec) -> Result<(), Exception> {
        check_length("vhost name", &spec.name, 1)?;
        if self.broker.vhosts.contains_key(&spec.name) {
            return Ok(());
        }
        let vhost = Vhost::new(spec.name.clone());
        for spec in ExchangeSpec::built_in() {
            let routes = spec.routes(Resource::exchange(&vhost.name, &spec.name))?;
            vhost.exchanges.insert(spec.name.clone(), Exchange::new(self.broker.journal.new_id(), spec, routes));
        }
        self.record(definition)?;
        self.broker.vhosts.insert(spec.name.clone(), Arc::new(vhost));
        Ok(())
    }

    fn declare_exchange(
        &mut self,
        definition: &Definition,
        vhost: &Vhost,
        spec: &ExchangeSpec,
    ) -> Result<(), Exception> {
        let of = Resource::exchange(&vhost.name, &spec.name);
        let routes = spec.routes(of)?;
        check_not_default(&spec.name)?;
        self.durable = spec.durable;
        if let Some(current) = find(&vhost.exchanges, &spec.name) {
            return spec.check_equivalent(&current.spec, of);
        }
        check_new_name(of)?;
        vhost.exchanges.insert(spec.name.clone(), Exchange::new(self.record(definition)?, spec.clone(), routes));
        Ok(())
    }

    fn declare_queue(&mut self, definition: &Definition, vhost: &Vhost, spec: &QueueSpec) -> Result<(), Exception> {
        let of = Resource::queue(&vhost.name, &spec.name);
        self.durable = spec.is_stored();
        let current = find(&vhost.queues, &spec.name);
        match &current {
            Some(current) => spec.check_equivalent(&current.spec, of)?,
            None if spec.server_named => {}
            None => check_new_name(of)?,
        }
        let queue = match current {
            Some(current) => current,
            None => {
                let settings = Settings::new(spec, of)?;
                let queue = Queue::new(self.broker, self.record(definition)?, of, spec.clone(), settings);
                self.definitions.exclusive.extend(spec.owner.map(|owner| (owner, spec.name.clone())));
                vhost.queues.insert(spec.name.clone(), queue.clone());
                queue
            }
        };
        self.applied.queue = Some(queue);
        Ok(())
    }

    fn bind(&mut self, definition: &Definition, vhost: &Vhost, spec: &BindingSpec) -> Result<(), Exception> {
        check_bindable(spec)?;
        let (source, target) = ends(vhost, spec)?;
        self.durable = source.spec.durable && target.is_stored();
        if self.definitions.bindings.find(&source, &target, spec).is_none() {
            source.routes.read().router.check(&spec.routing_key, &spec.arguments)?;
            let id = self.record(definition)?;
            self.definitions.bindings.insert(Binding { id, spec: spec.clone(), source, target });
        }
        Ok(())
    }

    fn unbind(&mut self, vhost: &Vhost, spec: &BindingSpec) -> Result<(), Exception> {
        check_bindable(spec)?;
        if let Ok((source, target)) = ends(vhost, spec) {
            self.durable = source.spec.durable && target.is_stored();
            self.remove_bindings(vhost, self.definitions.bindings.find(&source, &target, spec).into_iter().collect());
        }
        Ok(())
    }

    fn delete_exchange(&mut self, vhost: &Vhost, name: &str, if_unused: bool) -> Result<(), Exception> {
        let of = Resource::exchange(&vhost.name, name);
        check_not_default(name)?;
        if name.starts_with("amq.") {
            return Err(ReplyCode::AccessRefused.because(format_args!("deletion of system {of} not allowed")));
        }
        let Some(exchange) = find(&vhost.exchanges, name) else { return Ok(()) };
        if if_unused && self.definitions.bindings.from(exchange.id).next().is_some() {
            return Err(ReplyCode::PreconditionFailed.because(format_args!("{of} in use")));
        }
        self.durable = exchange.spec.durable;
        let bindings = self.remove_exchange(vhost, &exchange);
        self.remove_bindings(vhost, bindings);
        Ok(())
    }

    /// Returns the bindings that must go with it.
    fn remove_exchange(&mut self, vhost: &Vhost, exchange: &Exchange) -> Vec<Arc<Binding>> {
        if vhost.exchanges.remove(&exchange.spec.name).is_some() {
            self.forget(exchange.id, exchange.spec.durable);
        }
        let bindings = &self.definitions.bindings;
        bindings.from(exchange.id).chain(bindings.to(exchange.id)).cloned().collect()
    }

    /// An auto-delete exchange goes with its last binding, which may take further ones with it.
    fn remove_bindings(&mut self, vhost: &Vhost, mut bindings: Vec<Arc<Binding>>) {
        while let Some(binding) = bindings.pop() {
            if self.definitions.bindings.remove(&binding) {
                self.forget(binding.id, binding.is_stored());
                let source = &binding.source;
                if source.spec.auto_delete && self.definitions.bindings.from(source.id).next().is_none() {
                    bindings.extend(self.remove_exchange(vhost, source));
                }
            }
        }
    }

    fn delete_queue(&mut self, vhost: &Vhost, name: &str, condition: Condition) -> Result<(), Exception> {
        let Some(queue) = find(&vhost.queues, name) else { return Ok(()) };
        let Some(messages) = queue.close(condition)? else { return Ok(()) };
        (self.applied.messages, self.durable) = (messages, queue.spec.is_stored());
        vhost.queues.remove(name);
        if let Some(owner) = queue.spec.owner {
            self.definitions.exclusive.remove(&(owner, name.into()));
        }
        self.forget(queue.id, queue.spec.is_stored());
        self.remove_bindings(vhost, self.definitions.bindings.to(queue.id).cloned().collect());
        self.deleted_queues.push(queue);
        Ok(())
    }

    fn disown(&mut self, vhost: &Vhost, owner: SessionId) -> Result<(), Exception> {
        let owned = self.definitions.exclusive.range((owner, String::new())..).take_while(|(other, _)| *other == owner);
        let names: Vec<_> = owned.map(|(_, name)| name.clone()).collect();
        names.iter().try_for_each(|name| self.delete_queue(vhost, name, Condition::ALWAYS))
    }
}

fn ends(vhost: &Vhost, spec: &BindingSpec) -> Result<(Arc<Exchange>, Target), Exception> {
    let source = vhost.exchange(&spec.source)?;
    Ok(match &spec.destination {
        Destination::Queue(name) => (source, Target::Queue(vhost.queue(name)?)),
        Destination::Exchange(name) => (source, Target::Exchange(vhost.exchange(name)?)),
    })
}

fn check_bindable(spec: &BindingSpec) -> Result<(), Exception> {
    check_not_default(&spec.source)?;
    if let Destination::Exchange(name) = &spec.destination {
        check_not_default(name)?;
    }
    check_length("routing key", &spec.routing_key, 0)
}

pub(super) fn check_not_default(exchange: &str) -> Result<(), Exception> {
    if exchange.is_empty() {
        return Err(ReplyCode::AccessRefused.because("operation not permitted on the default exchange"));
    }
    Ok(())
}

fn check_new_name(Resource { kind, name, .. }: Resource<'_>) -> Result<(), Exception> {
    if name.starts_with("amq.") {
        return Err(
            ReplyCode::AccessRefused.because(format_args!("{kind} name '{name}' contains reserved prefix 'amq.*'"))
        );
    }
    check_length(&format!("{kind} name"), name, 1)
}

/// AMQP could not name anything longer.
fn check_length(what: &str, text: &str, least: usize) -> Result<(), Exception> {
    if !(least..=255).contains(&text.len()) {
        let length = text.len();
        return Err(
            ReplyCode::PreconditionFailed.because(format_args!("a {what} has {least} to 255 bytes, not {length}"))
        );
    }
    Ok(())
}
