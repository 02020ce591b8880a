//! What the driver needs of a protocol's state machine, which owns no socket and sets no timer.

use std::io;
use std::task::Context;

use tokio_util::sync::CancellationToken;

use super::input::Receiver;
use super::output::Output;
use crate::client::{OpenConnection, Subscriber};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// It holds nothing of the broker's any more, but has a last frame to send or to wait for.
    Closing,
    /// Only the output is left to write.
    Closed,
    /// The socket is dropped at once.
    Ended,
}

/// Why the driver ends a connection.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// The client may only have stopped writing, so the output is still sent.
    #[error(transparent)]
    InputEnded(io::Error),
    #[error(transparent)]
    WriteFailed(io::Error),
    #[error("missed heartbeats from the client")]
    Silent,
    /// The node is stopping, or [something else](OpenConnection::close_reason) wants it closed.
    #[error("the broker has closed it")]
    Dismissed,
}

pub trait Protocol: Receiver + Send {
    /// Whether clients expect to be the ones who hang up after a close.
    const CLIENT_HANGS_UP: bool = false;

    /// Whether it reads once more when it is told to close, since the client's own goodbye may be waiting.
    const READS_BEFORE_DISMISSAL: bool = false;

    fn client(&mut self) -> &mut OpenConnection;

    fn output(&mut self) -> &mut Output;

    fn phase(&self) -> Phase;

    /// Goes on with all that needs no new input. Returns whether anything happened.
    fn poll(&mut self, context: &mut Context<'_>) -> bool;

    /// This may come in any phase, and more than once.
    fn end(&mut self, cause: Cause);

    fn send_heartbeat(&mut self);

    /// Whether this input, which back-pressure holds, includes a goodbye that expects no answer. It is then still
    /// carried out, although the client has gone.
    fn has_goodbye(_held: &[u8]) -> bool {
        false
    }

    /// Calls [`check_timeout`](crate::client::Subscriber::check_timeout) on each subscriber.
    fn check_ack_timeouts(&mut self) {}

    /// Those that may have unacked deliveries, each with its channel.
    fn subscribers(&self) -> Vec<(u16, &Subscriber)> {
        Vec::new()
    }

    /// Whether [`Self::run_deferred`] has work.
    fn has_deferred(&self) -> bool {
        false
    }

    /// Work that waits with the whole connection in hand. Nothing is read or written meanwhile.
    fn run_deferred(&mut self, _stop: &CancellationToken) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// False while the output promises something that deferred work has yet to save.
    fn may_write(&self) -> bool {
        true
    }

    /// Frees what an idle connection does not need.
    fn shrink(&mut self) {}
}
