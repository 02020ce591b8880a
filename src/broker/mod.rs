//! Vhosts, exchanges and queues: the rules of messaging, whatever the protocol.

mod alarms;
mod backup;
mod batch;
mod binding;
mod change;
mod changed;
mod clock;
mod confirm_hold;
mod definition;
mod envelope;
mod event_exchange;
mod exchange;
mod forward;
mod give_way;
mod incoming;
mod key;
mod latency;
mod metadata;
mod monitor;
mod names;
mod observers;
mod peers;
mod policy;
mod preview;
mod queue;
mod record;
mod recovery;
mod rehearsal;
mod reply_to;
mod request;
mod retained;
mod services;
mod state;
#[cfg(test)]
mod tests;
mod timekeeping;
mod trace;
mod unacked;
mod users;
mod vhost;

pub use alarms::BackPressure;
pub use backup::{QueueRestore, Restored, Snapshot};
pub use batch::{Batch, Outcome, SHARABLE_BODY};
pub use binding::BindingSpec;
pub use change::{Agreed, Cause, Prepared};
pub use clock::{CLOCK_KEY, ClockReading};
pub use definition::{CLUSTER_NAME, Definition, Keeping, ParameterSpec};
pub use definition::{check_new_name, check_not_default};
pub use envelope::Envelope;
pub use exchange::{EVENT_EXCHANGE, EVENT_PLUGIN, Exchange, ExchangeSpec, Target};
pub use forward::{Redrive, Redriven};
pub use key::Key;
pub use metadata::{MetadataWrite, SWITCHES_KEY};
pub use names::generated_name;
pub use observers::AppliedEvent;
pub use peers::{ClientCounts, MEMBERSHIP_KEY, Peers, QueueNodes, ReplyLine, StreamAddresses};
pub use policy::{ALTERNATE, ApplyTo, Effective, PolicySpec, UPSTREAM, UPSTREAM_PATTERN, UPSTREAM_SET};
pub use queue::{
    Among, Bounds, Condition, Consumer, ConsumerSpec, Counts, Credit, Depths, Event, Filter, Found, Freshness, GROUP,
    Got, InFlight, Inbox, Losses, NewLimits, PARTITION, Queue, Reader, Walk,
};
pub(crate) use queue::{Locked, Unsent};
pub use queue::{NewProxy, Query, QueueProxy, QueueServer, Receipt, Refusal, Reply, Report, Response, Serving, WINDOW};
pub use record::{Amendment, KeyValue, SESSION_PREFIX, SHOVEL_PREFIX, TAKEN_OVER, UPSTREAM_QUEUE_PREFIX};
pub use recovery::{OpenError, Stored};
pub use rehearsal::Rehearsal;
pub use request::{Applied, Change};
pub use retained::{Content, PinnedRetained, RetainedMessage};
pub use state::{Broker, Defaults};
pub use trace::{Excerpt, TRACE_EXCHANGE, TraceEvent, TraceEventRef, TraceFilter, Watch};
pub use unacked::{Taken, Unacked};
pub use vhost::{REPLY_TO, Vhost, VhostSpec};

pub use crate::journal::{Position, SyncTimes, Synced};
pub use crate::queue::{
    Alteration, Ask, Delivery, Excess, Flow, LinkCredit, Obstacle, Offset, QueueSpec, QueueType, Replicas, SessionId,
    Settlement, TraceKind, Tracked, delay, mqtt,
};
