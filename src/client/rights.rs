//! Rights that a back end has to be asked for, and that are renewed.
//!
//! A session's async methods ask by themselves. The others use only cached answers, so one of these comes first.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::request::Request;
use super::session::Session;
use crate::auth::{Access, OwnedQuestion, Principal, Question};
use crate::broker::{Batch, Envelope};
use crate::exception::{Exception, ReplyCode, Resource};

#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Queue(Access, &'a str),
    Publish { exchange: &'a str, key: &'a str },
}

impl Session {
    /// `None` if the operation can go ahead. Otherwise it goes ahead, without another fetch, once the request has
    /// succeeded.
    pub fn fetch_rights(&self, operation: Operation<'_>) -> Option<Request<()>> {
        match operation {
            _ if !self.asks() => None,
            Operation::Queue(access, name) => {
                let (principal, queue) = (self.external()?, Resource::queue(&self.vhost.name, name));
                let question = Question::about(access, queue);
                principal.must_ask(question).then(|| ask(principal, vec![question.into()]))
            }
            Operation::Publish { exchange, key } => {
                self.fetch_for_keys(exchange.as_bytes(), [key.as_bytes()].into_iter())
            }
        }
    }

    pub async fn await_rights(&self, operation: Operation<'_>) -> Result<(), Exception> {
        let Some(request) = self.fetch_rights(operation) else { return Ok(()) };
        request.await
    }

    /// The same for a message that is about to join `batch`.
    #[inline]
    pub fn fetch_publish_rights(&self, batch: &Batch, envelope: &Envelope<'_>) -> Option<Request<()>> {
        let exchange = envelope.message.exchange;
        if self.publishes_freely(batch, exchange) || batch.route.starts_at(exchange) && batch.route.serves(envelope) {
            return None;
        }
        self.fetch_for_keys(exchange, envelope.routing_keys())
    }

    /// Whether no message to this exchange can need a fetch before it joins `batch`.
    #[inline]
    pub fn publishes_freely(&self, batch: &Batch, exchange: &[u8]) -> bool {
        !self.asks() || batch.route.starts_at(exchange) && batch.route.topics.is_none()
    }

    fn fetch_for_keys<'k>(&self, exchange: &[u8], keys: impl Iterator<Item = &'k [u8]>) -> Option<Request<()>> {
        let (principal, name) = (self.external()?, String::from_utf8_lossy(exchange));
        let (of, mut missing) = (Resource::exchange(&self.vhost.name, &name), Vec::new());
        let question = Question::about(Access::Write, of);
        missing.extend(principal.must_ask(question).then(|| OwnedQuestion::from(question)));
        if self.vhost.exchange(&name).is_ok_and(|exchange| self.topics(Access::Write, &exchange).is_some()) {
            for (index, key) in keys.enumerate() {
                let (key, most) = (String::from_utf8_lossy(key), principal.max_answers() - 1);
                if index == most {
                    let why = format_args!("a back end is asked about at most {most} routing keys of a message");
                    return Some(Request::new(std::future::ready(Err(ReplyCode::AccessRefused.because(why)))));
                }
                let question = self.topic_question(Access::Write, &name, &key);
                missing.extend(principal.must_ask(question).then(|| question.into()));
            }
        }
        (!missing.is_empty()).then(|| ask(principal, missing))
    }

    /// Takes a new token. A login that cannot expire has nothing to renew, and as in RabbitMQ takes any.
    pub async fn renew(&self, secret: &[u8]) -> Result<(), Exception> {
        let Some(old) = self.external().filter(|old| old.is_renewable()) else { return Ok(()) };
        let renewed = async {
            let new = self.broker.renew_login(&old, secret).await.map_err(|refusal| refusal.to_string())?;
            Self::admit(&new, &self.vhost).await.map_err(|refusal| refusal.text)?;
            Ok::<_, String>(new)
        };
        match renewed.await {
            Ok(new) => self.replace_principal(new),
            Err(reason) => {
                tracing::warn!(user = old.name(), reason, "refused a new secret");
                return Err(ReplyCode::NotAllowed.because("New secret was refused by one of the backends"));
            }
        }
        Ok(())
    }

    /// Those of the queues that the user may not read now.
    pub async fn unreadable(&self, queues: BTreeSet<String>) -> BTreeSet<String> {
        let mut refused = BTreeSet::new();
        for name in queues {
            if self.ask_queue(Access::Read, &name).await.is_err() {
                refused.insert(name);
            }
        }
        refused
    }
}

#[cold]
fn ask(principal: Arc<Principal>, questions: Vec<OwnedQuestion>) -> Request<()> {
    Request::new(async move { principal.ask_all(&questions).await })
}
