//! Vhosts, exchanges and queues: the rules of messaging, whatever the protocol.

mod alarms;
mod batch;
mod binding;
mod change;
mod envelope;
mod equivalence;
mod exception;
mod exchange;
mod memory;
mod queue;
pub mod routing;
mod session;
mod unacked;
mod vhost;

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::runtime::Handle;

pub use alarms::{Alarms, Pressure, Resources, Watermark};
pub use batch::{Batch, Outcome};
pub use binding::{BindingSpec, Destination};
pub use change::{Applied, Change, Definition};
pub use envelope::Envelope;
pub use exception::{Exception, ReplyCode, Resource};
pub use exchange::{Exchange, ExchangeSpec};
pub use queue::{
    Condition, Consumer, ConsumerSpec, Counts, Delivery, Event, Gate, Got, Held, Inbox, Queue, QueueSpec, QueueType,
    Verdict,
};
pub use session::{Session, SessionId, generated_name};
pub use unacked::{Taken, Unacked};
pub use vhost::{REPLY_TO, Vhost, VhostSpec};

use crate::journal::{self, Journal};
pub use crate::journal::{Position, Synced};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error("cannot restore definition {0}: {1}")]
    Definition(journal::Id, String),
}

pub struct Broker {
    journal: Journal,
    vhosts: vhost::Registry<Vhost>,
    definitions: Mutex<change::Definitions>,
    /// Runs the queues' timers and dead-lettering, which the journal's threads may start too.
    runtime: Handle,
    /// Whether clients are being served. Otherwise nothing expires, and no queue takes their absence as disuse.
    serving: AtomicBool,
    monitor: alarms::Monitor,
}

impl Broker {
    /// Recovers what `directory` holds, or starts it with the vhost `/`.
    pub fn open(directory: &Path, page_memory: usize, runtime: Handle) -> Result<Arc<Self>, OpenError> {
        let (journal, stored) = Journal::open(directory, page_memory)?;
        let (vhosts, definitions, serving) = Default::default();
        let broker = Arc::new(Self { journal, vhosts, definitions, runtime, serving, monitor: Default::default() });
        let declare = |definition, id: Option<_>| {
            let failed = |error: Exception| OpenError::Definition(id.unwrap_or(0), error.text);
            broker.edit(Change::Declare(definition), id).map_err(failed)
        };
        if stored.is_empty() {
            declare(Definition::Vhost(VhostSpec { name: "/".into() }), None)?;
        }
        for (id, value) in stored {
            let definition =
                serde_json::from_slice(&value).map_err(|error| OpenError::Definition(id, error.to_string()))?;
            declare(definition, Some(id))?;
        }
        broker.start_monitor();
        broker.resume();
        Ok(broker)
    }

    /// Starts the queues' clocks, now that every exchange that they might dead-letter to is there.
    pub fn resume(&self) {
        self.serving.store(true, Relaxed);
        self.vhosts().iter().flat_map(|vhost| vhost.queues()).for_each(|queue| _ = queue.touch());
    }

    /// Call before sending clients away, so that their leaving deletes no auto-delete queue.
    pub fn suspend(&self) {
        self.serving.store(false, Relaxed);
    }

    fn is_serving(&self) -> bool {
        self.serving.load(Relaxed)
    }

    /// Stores everything for a quick and exact restart. It blocks, and comes after the last client has gone.
    pub fn close(&self) -> std::io::Result<()> {
        self.journal.close()
    }

    /// The one user is `guest`, who may connect from this machine only.
    pub fn authenticate(&self, user: &str, password: &[u8], peer: IpAddr) -> Result<(), &'static str> {
        if user != "guest" || !bool::from(password.ct_eq(b"guest")) {
            return Err("invalid credentials");
        }
        if peer.to_canonical().is_loopback() { Ok(()) } else { Err("this user can only connect from loopback") }
    }

    pub fn vhost(&self, name: &str) -> Result<Arc<Vhost>, Exception> {
        vhost::find(&self.vhosts, name)
            .ok_or_else(|| ReplyCode::NotFound.because(format_args!("vhost {name} not found")))
    }

    pub fn vhosts(&self) -> Vec<Arc<Vhost>> {
        vhost::all(&self.vhosts)
    }

    /// The bindings that start at `exchange`. The default exchange's are implied, and not listed.
    pub fn bindings(&self, exchange: &Exchange) -> Vec<BindingSpec> {
        self.definitions.lock().bindings.from(exchange.id).map(|binding| binding.spec.clone()).collect()
    }

    /// Resolves once everything up to `position` is on disk.
    pub fn synced(&self, position: Position) -> Synced {
        self.journal.synced(position)
    }
}
