//! One client's access to one vhost. Every protocol goes through this, so what a client may do is decided here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::change::check_not_default;
use super::queue::{Condition, Settings};
use super::vhost::{REPLY_TO, find};
use super::{
    Applied, Batch, BindingSpec, Broker, Change, Definition, Destination, Envelope, Exception, ExchangeSpec, Position,
    Queue, QueueSpec, ReplyCode, Resource, Vhost,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(u64);

pub struct Session {
    pub id: SessionId,
    pub broker: Arc<Broker>,
    pub vhost: Arc<Vhost>,
    pub user: String,
}

/// A name that nobody can guess, such as `amq.gen-JzTY20BRgKO-HjmUJj0wLg`.
pub fn generated_name(prefix: &str) -> Result<String, Exception> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| ReplyCode::InternalError.because(error))?;
    Ok(format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(random)))
}

impl Session {
    /// `user` has been authenticated.
    pub fn open(broker: &Arc<Broker>, user: String, vhost: &str) -> Result<Self, Exception> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let vhost = broker.vhost(vhost).map_err(|missing| ReplyCode::NotAllowed.because(missing.text))?;
        Ok(Self { id: SessionId(NEXT.fetch_add(1, Relaxed)), broker: broker.clone(), vhost, user })
    }

    /// Deletes the session's exclusive queues.
    pub fn close(&self) {
        // This fails only if the vhost is gone, and the queues with it.
        _ = self.broker.apply(Change::Disown { vhost: self.vhost.name.clone(), owner: self.id });
    }

    fn vhost_name(&self) -> String {
        self.vhost.name.clone()
    }

    pub fn declare_exchange(&self, spec: ExchangeSpec) -> Result<Applied, Exception> {
        self.broker.apply(Change::Declare(Definition::Exchange { vhost: self.vhost_name(), spec }))
    }

    pub fn find_exchange(&self, name: &str) -> Result<(), Exception> {
        check_not_default(name)?;
        self.vhost.exchange(name).map(drop)
    }

    pub fn delete_exchange(&self, name: &str, if_unused: bool) -> Result<Applied, Exception> {
        self.broker.apply(Change::DeleteExchange { vhost: self.vhost_name(), name: name.into(), if_unused })
    }

    /// An empty name asks for a generated one.
    pub fn declare_queue(&self, mut spec: QueueSpec) -> Result<(Arc<Queue>, Position), Exception> {
        if spec.name.is_empty() {
            (spec.name, spec.server_named) = (generated_name("amq.gen-")?, true);
        }
        let Applied { queue, position, .. } =
            self.broker.apply(Change::Declare(Definition::Queue { vhost: self.vhost_name(), spec }))?;
        Ok((queue.ok_or_else(|| ReplyCode::InternalError.because("a declare gave no queue"))?, position))
    }

    /// A queue that this session may see: one that is nobody else's.
    pub fn find_queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        let queue = self.vhost.queue(name)?;
        self.check_owner(&queue)?;
        Ok(queue)
    }

    /// A queue to get or consume from, or to purge.
    pub fn readable_queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        self.find_queue(name)
    }

    fn check_owner(&self, queue: &Queue) -> Result<(), Exception> {
        if queue.spec.owner.is_some_and(|owner| owner != self.id) { Err(queue.resource().locked()) } else { Ok(()) }
    }

    fn check_owner_if_exists(&self, queue: &str) -> Result<(), Exception> {
        find(&self.vhost.queues, queue).map_or(Ok(()), |queue| self.check_owner(&queue))
    }

    pub fn delete_queue(&self, name: &str, if_unused: bool, if_empty: bool) -> Result<Applied, Exception> {
        self.check_owner_if_exists(name)?;
        let condition = Condition::Asked { if_unused, if_empty };
        self.broker.apply(Change::DeleteQueue { vhost: self.vhost_name(), name: name.into(), condition })
    }

    pub fn bind(&self, spec: BindingSpec) -> Result<Applied, Exception> {
        self.check_binding(&spec)?;
        self.broker.apply(Change::Declare(Definition::Binding { vhost: self.vhost_name(), spec }))
    }

    pub fn unbind(&self, spec: BindingSpec) -> Result<Applied, Exception> {
        self.check_binding(&spec)?;
        self.broker.apply(Change::Unbind { vhost: self.vhost_name(), spec })
    }

    fn check_binding(&self, spec: &BindingSpec) -> Result<(), Exception> {
        match &spec.destination {
            Destination::Queue(name) => self.check_owner_if_exists(name),
            Destination::Exchange(_) => Ok(()),
        }
    }

    /// Routes a message into `batch`, and returns whether it reaches any queue.
    #[inline]
    pub fn publish(&self, batch: &mut Batch, envelope: &Envelope<'_>) -> Result<bool, Exception> {
        let name = envelope.message.exchange;
        if batch.route.exchange.as_ref().is_none_or(|last| last.spec.name.as_bytes() != name) {
            let exchange = self.vhost.exchange(&String::from_utf8_lossy(name))?;
            if exchange.spec.internal {
                let of = Resource::exchange(&self.vhost.name, &exchange.spec.name);
                return Err(ReplyCode::AccessRefused.because(format_args!("cannot publish to internal {of}")));
            }
            batch.route.start_at(Some(exchange));
        }
        if let Some(claimed) = envelope.user_id.filter(|&claimed| claimed != self.user.as_bytes()) {
            let (claimed, user) = (String::from_utf8_lossy(claimed), &self.user);
            return Err(ReplyCode::PreconditionFailed
                .because(format_args!("user_id property set to '{claimed}' but authenticated user was '{user}'")));
        }
        Ok(batch.publish(&self.vhost, envelope, |_| true))
    }

    /// Makes the hidden queue behind one consumer of direct reply-to.
    pub fn open_reply_queue(&self) -> Result<Arc<Queue>, Exception> {
        let spec = QueueSpec { name: generated_name(&format!("{REPLY_TO}."))?, ..QueueSpec::default() };
        let of = Resource::queue(&self.vhost.name, &spec.name);
        let queue = Queue::new(&self.broker, self.broker.journal.new_id(), of, spec.clone(), Settings::default());
        self.vhost.reply_queues.insert(spec.name, queue.clone());
        Ok(queue)
    }

    pub fn close_reply_queue(&self, queue: &Arc<Queue>) {
        self.vhost.reply_queues.remove(&queue.spec.name);
        if queue.close(Condition::ALWAYS).is_ok() {
            queue.discard();
        }
    }

    /// Lets a server ask whether the client that awaits its reply is still there.
    pub fn find_reply_queue(&self, name: &str) -> Result<(), Exception> {
        let found = name == REPLY_TO || self.vhost.reply_queues.contains_key(name);
        if found { Ok(()) } else { Err(Resource::queue(&self.vhost.name, name).not_found()) }
    }
}
