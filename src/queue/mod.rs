//! The rules of a work queue, of a stream and of the delay wheel.
//!
//! The time comes in with each [`Turn`], and deliveries go out with it. Nothing here reads a clock, takes a lock, waits
//! for a disk or knows of another node.

mod common;
mod consumer_groups;
mod consumers;
mod deduplication;
mod delivery;
mod kept;
mod link_credit;
mod ready;
mod recount;
mod rules;
mod selection;
mod span;
mod spec;
mod stream;
mod tracking;
mod turn;
mod wheel;
mod work;

pub use common::Admission;
pub use consumer_groups::Membership;
pub use consumers::{Consumer, FormerMember, Room, Terms};
pub use deduplication::IdCache;
pub use delivery::{Delivery, Settlement};
pub use kept::{Departure, Kept, KeptMark};
pub use link_credit::{Answer, Ask, Flow, LinkCredit};
pub use rules::Rules;
pub use selection::{Candidates, Selection};
pub use span::Span;
pub use spec::arguments::{MAX_TTL, Settings, check_policy_value, takes_policy_key};
pub use spec::equivalence::{same_argument, same_flag};
pub use spec::excess::{Excess, Size};
pub use spec::replicas::Replicas;
pub use spec::session_id::SessionId;
pub use spec::{Alteration, QueueSpec, QueueType, arguments, delay, mqtt};
pub use stream::{Offset, STREAM_LANE};
pub use tracking::{MAX_NAMES, Tracked, Tracking};
pub use turn::{Reason, Trace, TraceKind, Turn};
pub use wheel::Leaver;
pub use wheel::overdue::{Overdue, Recipient};
pub use work::annotations::Annotations;
pub use work::dead_letters::{DeathMark, Obstacle, Page};

/// For the broker's model test.
#[cfg(test)]
pub use {
    delivery::Annotation,
    span::Sizing,
    spec::arguments::{Deduplication, Overflow},
    spec::backoff::{Backoff, RetryType},
};
