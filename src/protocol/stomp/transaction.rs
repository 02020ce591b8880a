//! Transactions: sends and settlements that wait for `COMMIT`, and then take effect together.

use std::collections::BTreeMap;

use super::connection::Connection;
use super::deliver::Acknowledgement;
use super::frame::Frame;
use super::receipts::Receipt;
use super::refusal::Refusal;
use crate::client::{ChannelReport, OpenConnection, Transaction};

/// How many a connection may have open.
const MAX_OPEN: usize = 256;

pub struct OpenTransaction {
    pub transaction: Transaction,
    /// Those of its sends, which are confirms and so wait for the commit.
    receipts: Vec<Receipt>,
    /// Their deliveries stay unacked until the commit, since their subscription may end before it.
    acknowledgements: Vec<Acknowledgement>,
    /// Of those two lists.
    size: usize,
}

impl OpenTransaction {
    /// Follows each send.
    pub fn add_receipt(&mut self, client: &OpenConnection, receipt: Option<Receipt>) -> Result<(), Refusal> {
        self.size += receipt.as_ref().map_or(0, Receipt::size);
        self.receipts.extend(receipt);
        Ok(self.transaction.check_size(client, self.size)?)
    }

    pub fn add_acknowledgement(&mut self, client: &OpenConnection, added: Acknowledgement) -> Result<(), Refusal> {
        self.size += added.size();
        self.acknowledgements.push(added);
        Ok(self.transaction.check_size(client, self.size)?)
    }
}

#[derive(Default)]
pub struct Transactions {
    open: BTreeMap<String, Box<OpenTransaction>>,
}

fn unknown(name: &str) -> Refusal {
    Refusal::new("Bad transaction", format_args!("Invalid transaction identifier: \"{name}\"\n"))
}

impl Transactions {
    /// Whether the frame names one that is open.
    pub fn include(&self, frame: &Frame) -> bool {
        !self.open.is_empty() && matches!(frame.text("transaction"), Ok(Some(name)) if self.open.contains_key(name))
    }

    pub fn get(&mut self, name: &str) -> Result<&mut OpenTransaction, Refusal> {
        Ok(self.open.get_mut(name).ok_or_else(|| unknown(name))?)
    }

    pub fn end(&mut self, frame: &Frame) -> Result<OpenTransaction, Refusal> {
        let name = frame.required("transaction")?;
        Ok(*self.open.remove(name).ok_or_else(|| unknown(name))?)
    }

    pub fn report(&self) -> ChannelReport {
        ChannelReport {
            transactional: !self.open.is_empty(),
            uncommitted_messages: self.open.values().map(|one| u64::from(one.transaction.published())).sum(),
            uncommitted_acks: self.open.values().map(|one| one.acknowledgements.len() as u64).sum(),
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
        let transaction = Transaction::new(&self.client);
        let begun = OpenTransaction { transaction, receipts: Vec::new(), acknowledgements: Vec::new(), size: 0 };
        open.insert(name.into(), Box::new(begun));
        Ok(())
    }

    pub(super) fn commit(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let OpenTransaction { mut transaction, mut receipts, acknowledgements, .. } = self.transactions.end(frame)?;
        self.flush();
        let settled = acknowledgements.iter().try_for_each(|one| {
            let (subscriber, tags) = one.find(&mut self.subscriptions, &self.name)?;
            Ok(transaction.settle(subscriber, &mut self.channel, tags, one.settlement)?)
        });
        if settled.is_err() {
            for taken in transaction.roll_back() {
                let tag = taken.held.consumer.as_ref().map(|consumer| &consumer.spec.tag);
                if let Some(subscription) = tag.and_then(|tag| self.subscriptions.get_mut(tag)) {
                    subscription.subscriber.restore(&mut self.client, &mut self.channel, taken);
                }
            }
            return settled;
        }
        receipts.extend(self.receipt.take().map(|id| Receipt { id, messages: 0..transaction.published() }));
        let outcome = transaction.commit(&mut self.client, &mut self.channel);
        self.receipts.add(&self.client.session, outcome, receipts);
        Ok(())
    }
}
