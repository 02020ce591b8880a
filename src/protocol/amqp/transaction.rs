//! The methods of class `tx`.

use super::channel::{Channel, Mode, Next};
use super::link::Link;
use super::output::Output;
use super::wait::Finished;
use crate::broker::Outcome;
use crate::client::{Request, Transaction};
use crate::exception::{Exception, ReplyCode};
use crate::wire::Method;

pub struct TxMode {
    pub transaction: Transaction,
    /// The mandatory messages that have reached no queue.
    pub returns: Output,
}

impl TxMode {
    fn new(link: &Link) -> Self {
        Self { transaction: Transaction::new(&link.client), returns: Output::new(link.frame_max) }
    }

    pub fn check_size(&mut self, link: &Link) -> Result<(), Exception> {
        self.transaction.check_size(&link.client, self.returns.bytes.len())
    }
}

fn check_accepted(outcome: &Outcome) -> Result<(), Exception> {
    if outcome.refused.is_empty() {
        Ok(())
    } else {
        Err(ReplyCode::PreconditionFailed.because("partial tx completion"))
    }
}

impl Channel {
    pub(super) fn select_transactions(&mut self, link: &mut Link) -> Result<(), Exception> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Tx(Box::new(TxMode::new(link))),
            Mode::Confirm(_) => {
                return Err(ReplyCode::PreconditionFailed.because("cannot switch from confirm to tx mode"));
            }
            Mode::Tx(_) => {}
        }
        self.reply(link, Method::TxSelectOk {});
        Ok(())
    }

    /// The next one begins at once.
    fn end_transaction(&mut self, link: &Link) -> Result<TxMode, Exception> {
        match &mut self.mode {
            Mode::Tx(mode) => Ok(std::mem::replace(&mut **mode, TxMode::new(link))),
            _ => Err(ReplyCode::PreconditionFailed.because("channel is not transactional")),
        }
    }

    pub(super) fn commit(&mut self, link: &mut Link) -> Result<Next<'static>, Exception> {
        let TxMode { transaction, returns } = self.end_transaction(link)?;
        link.output.append(returns);
        let outcome = transaction.commit(&mut link.client, &mut self.open);
        self.subscriber.resume();
        check_accepted(&outcome)?;
        let (session, mut reply) = (link.client.session.clone(), Output::new(link.frame_max));
        reply.method(self.number, Method::TxCommitOk {});
        let stored = Request::new(async move {
            check_accepted(&session.stored(outcome).await?)?;
            Ok(Finished { reply, declared_queue: None })
        });
        self.reply_when_done(stored, link, Method::TxCommit {}.id())
    }

    pub(super) fn roll_back(&mut self, link: &mut Link) -> Result<(), Exception> {
        for taken in self.end_transaction(link)?.transaction.roll_back() {
            self.subscriber.restore(&mut link.client, &mut self.open, taken);
        }
        Ok(())
    }
}
