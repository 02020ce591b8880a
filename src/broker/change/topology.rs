//! Changes to exchanges, queues and bindings.

use std::sync::{Arc, Weak};

use super::Edit;
use crate::broker::binding::Binding;
use crate::broker::definition::{Definitions, check_bindable, check_not_default};
use crate::broker::exchange::{EVENT_EXCHANGE, Target};
use crate::broker::vhost::find;
use crate::broker::{
    Alteration, AppliedEvent, BindingSpec, Broker, Condition, Definition, Exchange, ExchangeSpec, Key, Queue,
    QueueSpec, SessionId, Vhost, delay,
};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::message::Millis;
use crate::queue::Settings;
use crate::routing::{Destination, PluginSpec};

impl Edit<'_> {
    pub(super) fn declare_exchange(
        &mut self,
        definition: &Definition,
        vhost: &Vhost,
        spec: &ExchangeSpec,
    ) -> Result<(), Exception> {
        let of = Resource::exchange(&vhost.name, &spec.name);
        let plugin = self.broker.plugin(spec.routes_as());
        if plugin.is_none() && self.restoring.is_some() && PluginSpec::may_be_named(spec.routes_as()) {
            return Err(Key::Plugin(spec.routes_as().into()).not_found());
        }
        let routes = spec.routes(of, plugin)?;
        check_not_default(&spec.name)?;
        self.durable = spec.durable;
        if let Some(current) = find(&vhost.exchanges, &spec.name) {
            return spec.check_equivalent(&current.spec, of).and_then(|()| self.provide_delay_queue(vhost, spec));
        }
        definition.check(None)?;
        // First, so that a crash leaves no exchange without it.
        self.provide_delay_queue(vhost, spec)?;
        let exchange = Exchange::new(self.record(definition, None)?, spec.clone(), routes);
        if self.is_new {
            exchange.follow(self.prepared.choice(&vhost.policies(), &spec.name, None).effective());
        }
        vhost.exchanges.insert(spec.name.clone(), exchange);
        self.tell_exchange(&vhost.name, spec, true);
        if spec.name == EVENT_EXCHANGE {
            self.broker.start_event_exchange(&vhost.name);
        }
        self.broker.observers.notify(AppliedEvent::Topology);
        Ok(())
    }

    fn provide_delay_queue(&mut self, vhost: &Vhost, exchange: &ExchangeSpec) -> Result<(), Exception> {
        let Some(spec) = exchange.delay_queue().filter(|_| self.restoring.is_none()) else { return Ok(()) };
        self.applied.queue = match find(&vhost.queues, &spec.name) {
            None => Some(self.create_queue(vhost, &spec)?),
            found => found,
        };
        Ok(())
    }

    pub(super) fn declare_queue(
        &mut self,
        definition: &Definition,
        vhost: &Vhost,
        spec: &QueueSpec,
    ) -> Result<(), Exception> {
        let of = Resource::queue(&vhost.name, &spec.name);
        self.durable = spec.is_stored();
        self.broker.churn.queues_declared.add(Millis::now(), self.is_own.into());
        if let Some(current) = find(&vhost.queues, &spec.name) {
            match self.is_new {
                true => spec.check_equivalent(&current.declared(), of)?,
                // The node that this comes from may have seen it altered.
                false => self.replace_arguments(&current, spec.clone())?,
            }
            self.applied.queue = Some(current);
            return Ok(());
        }
        if self.is_new || delay::exchange_of(&spec.name).is_none() {
            definition.check(None)?;
        }
        self.applied.queue = Some(self.create_queue(vhost, spec)?);
        Ok(())
    }

    fn create_queue(&mut self, vhost: &Vhost, spec: &QueueSpec) -> Result<Arc<Queue>, Exception> {
        let limit = vhost.spec().max_queues.filter(|_| self.is_new);
        if let Some(limit) = limit.filter(|&limit| vhost.queues.len() as u64 >= limit) {
            let (name, vhost) = (&spec.name, &vhost.name);
            return Err(ReplyCode::PreconditionFailed.because(format_args!(
                "cannot declare queue '{name}': queue limit in vhost '{vhost}' ({limit}) is reached"
            )));
        }
        let settings = Settings::declared(spec, Resource::queue(&vhost.name, &spec.name))?;
        let definition = Definition::Queue { vhost: vhost.name.clone(), spec: spec.clone() };
        let queue = self.broker.new_queue(self.record(&definition, None)?, vhost, spec.clone(), settings);
        if !self.is_new {
            self.recover_excess(&queue);
        }
        if self.is_new && delay::exchange_of(&spec.name).is_none() {
            queue.follow(self.prepared.choice(&vhost.policies(), &spec.name, Some(queue.kind)).effective());
        }
        if self.restoring.is_none() {
            self.broker.churn.queues_created.add(Millis::now(), self.is_own.into());
        }
        self.definitions.exclusive.extend(spec.owner.map(|owner| (owner, spec.name.clone())));
        vhost.queues.insert(spec.name.clone(), queue.clone());
        self.tell_queue("queue.created", &queue);
        self.broker.observers.notify(AppliedEvent::Topology);
        Ok(queue)
    }

    pub(super) fn alter_queue(&mut self, vhost: &Vhost, name: &str, alteration: &Alteration) -> Result<(), Exception> {
        let queue = vhost.queue(name)?;
        delay::check_not_internal(queue.resource())?;
        self.durable = queue.spec.is_stored();
        self.replace_arguments(&queue, queue.declared().altered(alteration, queue.resource())?)
    }

    fn replace_arguments(&mut self, queue: &Arc<Queue>, spec: QueueSpec) -> Result<(), Exception> {
        if spec != queue.declared() {
            Settings::declared(&spec, queue.resource())?;
            self.record(&Definition::Queue { vhost: queue.vhost.clone(), spec: spec.clone() }, Some(queue.id))?;
            queue.alter(spec);
            self.tell_queue("queue.altered", queue);
            self.applied.changed = true;
        }
        Ok(())
    }

    pub(super) fn bind(&mut self, definition: &Definition, vhost: &Vhost, spec: &BindingSpec) -> Result<(), Exception> {
        check_bindable(&vhost.name, spec)?;
        let (source, target) = ends(vhost, spec)?;
        self.durable = source.spec.durable && target.is_stored();
        if self.definitions.bindings.find(&source, &target, spec).is_none() {
            source.routes.read().router.check(&spec.routing_key, &spec.arguments)?;
            let id = self.record(definition, None)?;
            let binding = Binding::new(id, source, target, spec);
            self.tell_binding("binding.created", &vhost.name, &binding, true);
            self.definitions.bindings.insert(binding);
        }
        Ok(())
    }

    pub(super) fn unbind(&mut self, vhost: &Vhost, spec: &BindingSpec) -> Result<(), Exception> {
        check_bindable(&vhost.name, spec)?;
        if let Ok((source, target)) = ends(vhost, spec) {
            self.durable = source.spec.durable && target.is_stored();
            if let Some(binding) = self.definitions.bindings.find(&source, &target, spec) {
                let orphaned = self.remove_binding(vhost, &binding, true);
                self.remove_bindings(vhost, orphaned);
            }
        }
        Ok(())
    }

    pub(super) fn delete_exchange(&mut self, vhost: &Vhost, name: &str, if_unused: bool) -> Result<(), Exception> {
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

    pub(super) fn delete_event_exchange(&mut self) -> Result<(), Exception> {
        for vhost in self.broker.vhosts() {
            let bindings =
                find(&vhost.exchanges, EVENT_EXCHANGE).map(|exchange| self.remove_exchange(&vhost, &exchange));
            self.remove_bindings(&vhost, bindings.unwrap_or_default());
        }
        Ok(())
    }

    /// Returns the bindings that must go with it.
    fn remove_exchange(&mut self, vhost: &Vhost, exchange: &Exchange) -> Vec<Arc<Binding>> {
        if vhost.exchanges.remove(&exchange.spec.name).is_some() {
            self.forget(exchange.id, exchange.spec.durable);
            if exchange.spec.name == EVENT_EXCHANGE {
                self.broker.events.unwatch(&vhost.name);
            }
            if ExchangeSpec::built_in().all(|spec| spec.name != exchange.spec.name) {
                self.tell_exchange(&vhost.name, &exchange.spec, false);
            }
            self.broker.observers.notify(AppliedEvent::Topology);
            // It has no bindings, and nothing can refuse this condition.
            let counted = self.applied.messages;
            exchange.spec.delay_queue_name().map(|name| self.delete_queue(vhost, &name, Condition::ALWAYS));
            self.applied.messages = counted;
        }
        let bindings = &self.definitions.bindings;
        bindings.from(exchange.id).chain(bindings.to(exchange.id)).cloned().collect()
    }

    /// For those that have lost one of their ends.
    fn remove_bindings(&mut self, vhost: &Vhost, mut bindings: Vec<Arc<Binding>>) {
        while let Some(binding) = bindings.pop() {
            bindings.extend(self.remove_binding(vhost, &binding, false));
        }
    }

    /// An auto-delete exchange goes with its last binding. Returns the bindings that must go with that.
    fn remove_binding(&mut self, vhost: &Vhost, binding: &Arc<Binding>, is_asked: bool) -> Vec<Arc<Binding>> {
        if !self.definitions.bindings.remove(binding) {
            return Vec::new();
        }
        self.forget(binding.id, binding.is_stored());
        self.tell_binding("binding.deleted", &vhost.name, binding, is_asked);
        let source = &binding.source;
        let is_unused = source.spec.auto_delete && self.definitions.bindings.from(source.id).next().is_none();
        if is_unused { self.remove_exchange(vhost, source) } else { Vec::new() }
    }

    pub(super) fn delete_queue(&mut self, vhost: &Vhost, name: &str, condition: Condition) -> Result<(), Exception> {
        let Some(queue) = find(&vhost.queues, name) else { return Ok(()) };
        let held = queue.is_served_here().then(|| queue.stored_counts().messages());
        let Some(messages) = queue.close(condition)? else { return Ok(()) };
        self.tell_queue_deleted(&queue, condition, held);
        self.broker.changed_queues.add(queue.id, Weak::new());
        (self.applied.messages, self.durable) = (messages, queue.spec.is_stored());
        vhost.queues.remove(name);
        self.broker.observers.notify(AppliedEvent::Topology);
        self.broker.churn.queues_deleted.add(Millis::now(), self.is_own.into());
        if let Some(owner) = queue.spec.owner {
            self.definitions.exclusive.remove(&(owner, name.into()));
        }
        self.forget(queue.id, queue.spec.is_stored());
        self.remove_bindings(vhost, self.definitions.bindings.to(queue.id).cloned().collect());
        self.applied.deleted.push(queue);
        Ok(())
    }

    pub(super) fn delete_unbound_queue(&mut self, vhost: &Vhost, name: &str) -> Result<(), Exception> {
        let is_bound =
            find(&vhost.queues, name).is_some_and(|queue| self.definitions.bindings.to(queue.id).next().is_some());
        if is_bound { Ok(()) } else { self.delete_queue(vhost, name, Condition::ALWAYS) }
    }

    /// Deletes all of a vhost's queues, exchanges and bindings.
    pub(super) fn empty(&mut self, vhost: &Vhost) -> Result<(), Exception> {
        vhost.queues().iter().try_for_each(|queue| self.delete_queue(vhost, &queue.spec.name, Condition::ALWAYS))?;
        for exchange in vhost.exchanges() {
            let bindings = self.remove_exchange(vhost, &exchange);
            self.remove_bindings(vhost, bindings);
        }
        Ok(())
    }

    pub(super) fn disown(&mut self, vhost: &Vhost, owner: SessionId) -> Result<(), Exception> {
        let names: Vec<_> = self.definitions.owned_by(owner).cloned().collect();
        names.iter().try_for_each(|name| self.delete_queue(vhost, name, Condition::ALWAYS))
    }
}

impl Broker {
    pub fn has_binding(&self, vhost: &str, spec: &BindingSpec) -> bool {
        self.vhost(vhost).is_ok_and(|vhost| self.definitions.lock().has_binding(&vhost, spec))
    }
}

impl Definitions {
    pub(super) fn has_binding(&self, vhost: &Vhost, spec: &BindingSpec) -> bool {
        ends(vhost, spec).is_ok_and(|(source, target)| self.bindings.find(&source, &target, spec).is_some())
    }

    /// The names of the session's exclusive queues.
    pub(super) fn owned_by(&self, owner: SessionId) -> impl Iterator<Item = &String> {
        self.exclusive
            .range((owner, String::new())..)
            .take_while(move |(other, _)| *other == owner)
            .map(|(_, name)| name)
    }
}

fn ends(vhost: &Vhost, spec: &BindingSpec) -> Result<(Arc<Exchange>, Target), Exception> {
    let source = vhost.exchange(&spec.source)?;
    Ok(match &spec.destination {
        Destination::Queue(name) => (source, Target::Queue(vhost.queue(name)?)),
        Destination::Exchange(name) => (source, Target::Exchange(vhost.exchange(name)?)),
    })
}
