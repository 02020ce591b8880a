//! The requests that have come on one half of a management link pair. They are carried out one at a time.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use super::fault::{Fault, Scope};
use super::management;
use crate::client::{OpenConnection, Request, Reservation};
use crate::exception::ReplyCode;
use crate::wire::amqp10::condition::{RESOURCE_LIMIT_EXCEEDED, UNAUTHORIZED_ACCESS};

pub struct Requests {
    /// The two links of a pair have one name.
    pub name: String,
    waiting: VecDeque<(Vec<u8>, Reservation)>,
    current: Option<Request<Vec<u8>>>,
}

impl Requests {
    /// How many may wait, which is the link's credit.
    pub const MOST: u32 = 8;

    pub fn new(name: &str) -> Self {
        Self { name: name.into(), waiting: VecDeque::new(), current: None }
    }

    /// How many have no reply yet.
    pub fn count(&self) -> u32 {
        self.waiting.len() as u32 + u32::from(self.current.is_some())
    }

    pub fn push(&mut self, request: &[u8], client: &OpenConnection) -> Result<(), Fault> {
        let mut memory = client.reserve_memory();
        let fits = client.resize(&mut memory, request.len(), true);
        fits.map_err(|refusal| Scope::Link.fault(RESOURCE_LIMIT_EXCEEDED, refusal.text))?;
        self.waiting.push_back((request.into(), memory));
        Ok(())
    }

    /// The next reply, if it is ready. A new request is begun only if its reply could be sent.
    pub fn poll(
        &mut self,
        client: &OpenConnection,
        may_begin: bool,
        context: &mut Context<'_>,
    ) -> Option<Result<Vec<u8>, Fault>> {
        if self.current.is_none() && may_begin {
            let (request, _) = self.waiting.pop_front()?;
            self.current = Some(Request::new(management::answer(client.session.clone(), request)));
        }
        let Poll::Ready(reply) = self.current.as_mut()?.poll(context) else { return None };
        self.current = None;
        Some(reply.map_err(|refusal| match refusal.code {
            // A new token has been refused.
            ReplyCode::NotAllowed => Scope::Connection.fault(UNAUTHORIZED_ACCESS, refusal.text),
            _ => refusal.into(),
        }))
    }
}
