//! Transactions: sends and settlements that wait for `COMMIT`, and then take effect together.

use std::collections::BTreeMap;

use super::connection::Connection;
use super::deliver::Judgement;
use super::frame::Frame;
use super::receipts::Receipt;
use super::refusal::Refusal;
use crate::broker::Batch;
use crate::client::ChannelReport;
use crate::exception::ReplyCode;

/// How many a connection may have open.
const MAX_OPEN: usize = 256;

#[derive(Default)]
pub struct Transaction {
    pub batch: Batch,
    /// Those of its sends, which are confirms and so wait for the commit.
    pub receipts: Vec<Receipt>,
    pub judgements: Vec<Judgement>,
    /// Of the receipts and judgements.
    bytes: usize,
}

impl Transaction {
    fn size(&self) -> usize {
        self.batch.size() + self.bytes
    }
}

#[derive(Default)]
pub struct Transactions {
    open: BTreeMap<String, Transaction>,
    size: usize,
}

fn unknown(name: &str) -> Refusal {
    Refusal::new("Bad transaction", format_args!("Invalid transaction identifier: \"{name}\"\n"))
}

impl Transactions {
    /// Whether the frame names one that is open.
    pub fn include(&self, frame: &Frame) -> bool {
        !self.open.is_empty() && matches!(frame.text("transaction"), Ok(Some(name)) if self.open.contains_key(name))
    }

    /// Lets `add` add to one, as long as all together stay within `most` bytes. One message alone always fits.
    pub fn extend(
        &mut self,
        name: &str,
        most: usize,
        add: impl FnOnce(&mut Transaction) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let one = self.open.get_mut(name).ok_or_else(|| unknown(name))?;
        let (before, receipts, judgements) = (one.size(), one.receipts.len(), one.judgements.len());
        add(one)?;
        one.bytes += one.receipts[receipts..].iter().map(Receipt::size).sum::<usize>();
        one.bytes += one.judgements[judgements..].iter().map(Judgement::size).sum::<usize>();
        let is_first = self.size == 0;
        self.size += one.size() - before;
        if self.size > most && !is_first {
            let text = format!("transaction size {} is larger than configured max size {most}", self.size);
            return Err(ReplyCode::PreconditionFailed.because(text).into());
        }
        Ok(())
    }

    pub fn end(&mut self, frame: &Frame) -> Result<Transaction, Refusal> {
        let name = frame.required("transaction")?;
        let ended = self.open.remove(name).ok_or_else(|| unknown(name))?;
        self.size -= ended.size();
        Ok(ended)
    }

    pub fn report(&self) -> ChannelReport {
        ChannelReport {
            transactional: !self.open.is_empty(),
            uncommitted_messages: self.open.values().map(|one| u64::from(one.batch.published())).sum(),
            uncommitted_acks: self.open.values().map(|one| one.judgements.len() as u64).sum(),
            ..ChannelReport::default()
        }
    }
}

impl Connection {
    pub(super) fn begin(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let (name, open) = (frame.required("transaction")?, &mut self.transactions.open);
        let refuse = |why: String| Err(Refusal::closing("Bad transaction", why));
        if name.len() > 255 {
            return refuse("A transaction identifier has at most 255 bytes\n".into());
        } else if open.contains_key(name) {
            return refuse(format!("Transaction \"{name}\" has already begun\n"));
        } else if open.len() >= MAX_OPEN {
            return refuse(format!("A connection has at most {MAX_OPEN} open transactions\n"));
        }
        open.insert(name.into(), Transaction::default());
        Ok(())
    }

    pub(super) fn commit(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let Transaction { mut batch, mut receipts, judgements, .. } = self.transactions.end(frame)?;
        self.flush();
        let mut judged = Vec::new();
        let outcome = judgements.iter().try_for_each(|one| self.take_judged(one, |taken| judged.push((one, taken))));
        for (judgement, taken) in judged {
            match outcome {
                Ok(()) => batch.settle(self.count_settlement(taken, judgement.settlement), judgement.settlement),
                Err(_) => self.restore(judgement, taken),
            }
        }
        outcome?;
        receipts.extend(self.receipt.take().map(|id| Receipt { id, messages: 0..batch.published() }));
        self.receipts.add(batch.commit(), receipts, &self.session.broker);
        Ok(())
    }
}
