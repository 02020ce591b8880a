//! Methods whose replies come later. Their channel holds its frames meanwhile, and the other channels carry on.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::channel::{Channel, Mode, Next};
use super::fault::Fault;
use super::link::Link;
use super::output::Output;
use crate::broker::{Got, Queue};
use crate::client::Request;
use crate::exception::Exception;
use crate::wire::MethodId;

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
            Some(Wait::Get { queue, no_ack, answer }) => {
                self.poll_get((queue, no_ack, answer), link, context)
                    .map_err(|exception| Fault::new(exception, MethodId::BASIC_GET))?;
            }
        }
        Ok(confirmed || self.wait.is_none())
    }
}
