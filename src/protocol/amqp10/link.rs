//! A link, from the client's attach until both ends have detached.

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::fault::Fault;
use super::incoming::Incoming;
use super::outgoing::{Grant, Outgoing};
use super::terminus::{Resolved, Temporary};
use crate::wire::amqp10::Attach;

pub struct Link {
    pub role: Role,
    /// Until the client's attach has been answered.
    pub unanswered: Option<Box<Replies>>,
    pub ending: Option<Ending>,
    pub temporary: Option<Temporary>,
}

pub enum Role {
    Resolving(Box<Resolving>),
    Incoming(Box<Incoming>),
    Outgoing(Box<Outgoing>),
    /// It has been detached here. Its frames are passed over until the client detaches it too.
    Detached,
}

/// A link whose node is being found or made.
pub struct Resolving {
    /// The body of the client's frame.
    pub attach: Bytes,
    pub node: BoxFuture<'static, Resolved>,
    pub grant: Option<Grant>,
}

/// The two frames that may answer an attach.
pub struct Replies {
    pub refusal: Vec<u8>,
    /// Empty until the link has its node.
    pub acceptance: Vec<u8>,
}

/// A link that takes no more frames, and is about to be detached.
#[derive(Default)]
pub struct Ending {
    pub fault: Option<Fault>,
    /// Once the client has detached it: whether it has said `closed`.
    pub by_client: Option<bool>,
    /// Whether the inbox has been emptied since its consumer was paused.
    pub is_quiet: bool,
}

/// What any answer to an attach says. It has no terminus on the broker's side yet.
pub fn reply_to<'a>(attach: &Attach<'a>) -> Attach<'a> {
    let is_receiver = !attach.is_receiver;
    Attach {
        name: attach.name,
        handle: attach.handle,
        is_receiver,
        snd_settle_mode: attach.snd_settle_mode,
        rcv_settle_mode: if is_receiver { Some(Attach::FIRST) } else { attach.rcv_settle_mode },
        source: attach.source.filter(|_| is_receiver),
        target: attach.target.filter(|_| !is_receiver),
        initial_delivery_count: (!is_receiver).then_some(0),
        ..Attach::default()
    }
}
