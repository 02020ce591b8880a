//! Methods whose replies come later. Their channel holds its frames meanwhile, and the other channels carry on.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::channel::{Channel, Mode, Next};
use super::fault::Fault;
use super::link::Link;
use super::output::Output;
use super::publish::{Incoming, Rights};
use crate::broker::{Got, Queue};
use crate::client::Request;
use crate::exception::Exception;
use crate::wire::{FrameStart, Method, MethodId};

pub enum Wait {
    /// For the disk or other nodes. What is in the output is to follow the method's reply.
    Reply(Request<Finished>, Output, MethodId),
    Get {
        queue: Arc<Queue>,
        no_ack: bool,
        answer: Request<Option<Got>>,
    },
    /// For the queue's node to admit a consumer, whose client may want no reply. Then the reason, if it has not.
    Consume {
        no_wait: bool,
        refusal: Option<Exception>,
    },
    /// For a back end to allow something.
    Rights(Request<()>, Postponed),
}

pub enum Postponed {
    /// As a frame.
    Method(Vec<u8>),
    Publish(Box<Incoming>),
}

pub struct Finished {
    pub reply: Output,
    pub declared_queue: Option<String>,
}

impl Channel {
    /// Most work is done at once, and then the channel does not wait.
    pub(super) fn reply_when_done(
        &mut self,
        mut work: Request<Finished>,
        link: &mut Link,
        request: MethodId,
    ) -> Result<Next<'static>, Exception> {
        let Some(finished) = work.try_now() else {
            self.wait = Some(Wait::Reply(work, Output::new(link.frame_max), request));
            return Ok(Next::Wait);
        };
        self.finish(finished?, link);
        Ok(Next::Nothing)
    }

    fn finish(&mut self, Finished { reply, declared_queue }: Finished, link: &mut Link) {
        link.output.append(reply);
        self.last_queue = declared_queue.or(self.last_queue.take());
    }

    fn go_on(&mut self, answer: Result<(), Exception>, postponed: Postponed, link: &mut Link) -> Result<(), Fault> {
        match postponed {
            Postponed::Method(frame) => {
                let method = Method::decode(&frame[FrameStart::SIZE..frame.len() - 1])?;
                // A consume or a get leaves the connection nothing to do but poll the channel.
                answer.and_then(|()| self.carry_out(method, link)).map(drop).map_err(|why| Fault::new(why, method.id()))
            }
            Postponed::Publish(message) => answer
                .and_then(|()| self.publish_whole(*message, Rights::Fetched, link))
                .map_err(|why| Fault::new(why, MethodId::BASIC_PUBLISH)),
        }
    }

    /// Returns whether a wait has ended, or confirms have gone out.
    pub fn poll(&mut self, link: &mut Link, context: &mut Context<'_>) -> Result<bool, Fault> {
        let confirmed = match &mut self.mode {
            Mode::Confirm(confirms) => confirms.poll(self.number, &mut link.output, context),
            _ => false,
        };
        match self.wait.take() {
            None => return Ok(confirmed),
            Some(Wait::Reply(mut work, after, request)) => match work.poll(context) {
                Poll::Ready(finished) => {
                    self.finish(finished.map_err(|why| Fault::new(why, request))?, link);
                    link.output.append(after);
                }
                Poll::Pending => self.wait = Some(Wait::Reply(work, after, request)),
            },
            Some(Wait::Consume { refusal: Some(refusal), .. }) => {
                return Err(Fault::new(refusal, MethodId::BASIC_CONSUME));
            }
            waiting @ Some(Wait::Consume { .. }) => self.wait = waiting,
            Some(Wait::Rights(mut rights, postponed)) => match rights.poll(context) {
                Poll::Ready(answer) => return self.go_on(answer, postponed, link).map(|()| true),
                Poll::Pending => self.wait = Some(Wait::Rights(rights, postponed)),
            },
            Some(Wait::Get { queue, no_ack, answer }) => {
                self.poll_get((queue, no_ack, answer), link, context)
                    .map_err(|exception| Fault::new(exception, MethodId::BASIC_GET))?;
            }
        }
        Ok(confirmed || self.wait.is_none())
    }
}
