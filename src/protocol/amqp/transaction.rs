//! Transactions: publishes, returns and settlements that wait for a commit.

use super::channel::{Channel, Mode, Next};
use super::link::Link;
use super::output::Output;
use super::quota::Share;
use super::wait::Finished;
use crate::broker::{Batch, Outcome, Settlement, Taken};
use crate::exception::{Exception, ReplyCode};
use crate::metrics::Stat;
use crate::wire::Method;

pub struct Transaction {
    pub batch: Batch,
    pub returns: Output,
    pub settlements: Vec<(Taken, Settlement)>,
    memory: Share,
}

impl Transaction {
    fn new(link: &Link) -> Self {
        let (returns, memory) = (Output::new(link.client.frame_max), link.memory.share());
        Self { batch: Batch::default(), returns, settlements: Vec::new(), memory }
    }

    /// Comes after each addition. One message alone always fits.
    pub fn check_size(&mut self, link: &Link) -> Result<(), Exception> {
        let size = self.batch.size() + self.returns.len() + size_of_val(&self.settlements[..]);
        let (most, lone) =
            (link.settings.max_transaction_size, self.batch.published() == 1 && self.settlements.is_empty());
        if size > most && !lone {
            let text = format!("transaction size {size} is larger than configured max size {most}");
            return Err(ReplyCode::PreconditionFailed.because(text));
        }
        let fits = self.memory.resize(size) || lone && self.memory.is_alone();
        if fits { Ok(()) } else { Err(link.out_of_memory()) }
    }
}

impl Channel {
    pub(super) fn select_transactions(&mut self, link: &mut Link) -> Result<(), Exception> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Transaction(Box::new(Transaction::new(link))),
            Mode::Confirm(_) => {
                return Err(ReplyCode::PreconditionFailed.because("cannot switch from confirm to tx mode"));
            }
            Mode::Transaction(_) => {}
        }
        self.reply(link, Method::TxSelectOk {});
        Ok(())
    }

    fn transaction(&mut self) -> Result<&mut Transaction, Exception> {
        match &mut self.mode {
            Mode::Transaction(transaction) => Ok(transaction),
            _ => Err(ReplyCode::PreconditionFailed.because("channel is not transactional")),
        }
    }

    pub(super) fn commit(&mut self, link: &mut Link) -> Result<Next<'static>, Exception> {
        let Transaction { mut batch, returns, settlements, .. } =
            std::mem::replace(self.transaction()?, Transaction::new(link));
        for (Taken { held, .. }, settlement) in settlements {
            self.tally.add(Stat::Ack, if settlement == Settlement::Ack { held.count() } else { 0 });
            batch.settle(held, settlement);
        }
        link.output.append(returns);
        let outcome = batch.commit();
        self.update_credit();
        let (request, mut reply) = (Method::TxCommit {}.id(), Output::new(link.client.frame_max));
        reply.method(self.number, Method::TxCommitOk {});
        let check = |outcome: &Outcome| match outcome.refused.is_empty() {
            true => Ok(()),
            false => Err(ReplyCode::PreconditionFailed.because("partial tx completion")),
        };
        check(&outcome)?;
        let broker = link.session.broker.clone();
        let stored =
            async move { check(&outcome.stored(&broker).await?).map(|()| Finished { reply, declared_queue: None }) };
        self.reply_when_done(stored, link, request)
    }

    pub(super) fn rollback(&mut self, link: &mut Link) -> Result<(), Exception> {
        self.abandon_transaction();
        *self.transaction()? = Transaction::new(link);
        self.reply(link, Method::TxRollbackOk {});
        Ok(())
    }

    /// Makes the deliveries that the transaction has judged unacknowledged again.
    pub(super) fn abandon_transaction(&mut self) {
        if let Mode::Transaction(transaction) = &mut self.mode {
            transaction.settlements.drain(..).for_each(|(taken, _)| self.unacked.restore(taken));
        }
    }
}
