//! Methods whose replies come later. Their channel holds its frames meanwhile, and the other channels carry on.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::channel::{Channel, Mode, Next};
use super::fault::Fault;
use super::link::Link;
use super::output::Output;
use crate::broker::{Got, Position, Queue, Synced};
use crate::exception::Exception;
use crate::wire::MethodId;

pub enum Wait {
    /// The reply to this method promises that something is on disk.
    Sync(Synced, Output, MethodId),
    /// The method needs other nodes. What is in the output is to follow its reply.
    Cluster(BoxFuture<'static, Result<Finished, Exception>>, Output, MethodId),
    Get {
        queue: Arc<Queue>,
        no_ack: bool,
        answer: Getting,
    },
    /// For the queue's node to admit a consumer, whose client may want no reply. Then the reason, if it has not.
    Consume {
        no_wait: bool,
        refusal: Option<Exception>,
    },
}

pub type Getting = BoxFuture<'static, Result<Option<Got>, Exception>>;

pub struct Finished {
    pub reply: Output,
    pub declared_queue: Option<String>,
}

impl Channel {
    /// Replies to `request` once `position` is on disk.
    pub(super) fn reply_at(
        &mut self,
        position: Position,
        link: &mut Link,
        request: MethodId,
        reply: Output,
    ) -> Next<'static> {
        if position == Position::default() {
            link.output.append(reply);
            return Next::Nothing;
        }
        self.wait = Some(Wait::Sync(link.session.broker.synced(position), reply, request));
        Next::Wait
    }

    pub(super) fn reply_later(
        &mut self,
        work: impl Future<Output = Result<Finished, Exception>> + Send + 'static,
        link: &Link,
        request: MethodId,
    ) -> Next<'static> {
        self.wait = Some(Wait::Cluster(work.boxed(), Output::new(link.client.frame_max), request));
        Next::Wait
    }

    /// Returns whether a wait has ended.
    pub fn poll(&mut self, link: &mut Link, context: &mut Context<'_>) -> Result<bool, Fault> {
        if let Mode::Confirm(confirms) = &mut self.mode {
            confirms.poll(self.number, link, context);
        }
        match self.wait.take() {
            None => return Ok(false),
            Some(Wait::Sync(mut synced, reply, request)) => match synced.poll_unpin(context) {
                Poll::Ready(result) => {
                    result.map(|()| link.output.append(reply)).map_err(|error| Fault::new(error.into(), request))?
                }
                Poll::Pending => self.wait = Some(Wait::Sync(synced, reply, request)),
            },
            Some(Wait::Cluster(mut work, after, request)) => match work.poll_unpin(context) {
                Poll::Ready(finished) => {
                    let Finished { reply, declared_queue } = finished.map_err(|why| Fault::new(why, request))?;
                    [reply, after].into_iter().for_each(|frames| link.output.append(frames));
                    self.last_queue = declared_queue.or(self.last_queue.take());
                }
                Poll::Pending => self.wait = Some(Wait::Cluster(work, after, request)),
            },
            Some(Wait::Consume { refusal: Some(refusal), .. }) => {
                return Err(Fault::new(refusal, MethodId::BASIC_CONSUME));
            }
            waiting @ Some(Wait::Consume { .. }) => self.wait = waiting,
            Some(Wait::Get { queue, no_ack, answer }) => {
                self.poll_get((queue, no_ack, answer), link, context)
                    .map_err(|exception| Fault::new(exception, MethodId::BASIC_GET))?;
            }
        }
        Ok(self.wait.is_none())
    }
}
