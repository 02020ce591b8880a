//! Moves messages between open ends. A message is kept until the destination confirms it.

use std::future::pending;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::client::Closed;
use super::destination::{Answer, Destination};
use super::in_flight::{AtSource, InFlight, Quota};
use super::rewrite::Rewrite;
use super::settings::{AckMode, DeleteAfter, Settings};
use super::source::Source;
use super::status::{Shovel, State};
use crate::exception::ReplyCode;

/// The source is not read while it leaves this many bytes of acks unread.
const MAX_UNSENT: usize = 8 << 20;
/// With so many refused messages unacked, the prefetch count is no longer renewed.
const MAX_REFUSED: u64 = 10_000;
/// How long a shovel that is told to stop waits for its last confirms.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);

/// Which end has failed.
pub enum Fault {
    Source(Error),
    Destination(Error),
    /// The destination has closed the channel for a message, and needs another.
    Channel,
}

pub struct Pump<'a, 's> {
    pub shovel: &'a Shovel,
    pub settings: &'a Settings,
    pub source: Option<&'a mut Source<'s>>,
    pub destination: &'a mut Destination,
    pub in_flight: &'a mut InFlight,
    pub rewrite: Rewrite<'a>,
}

impl Pump<'_, '_> {
    /// Ends well when it is told to stop, has moved all that it was to move, or has no source and is ready for one.
    pub async fn run(&mut self, stop: &CancellationToken) -> Result<(), Fault> {
        let (mut give_up_at, mut demand) = (None, self.settings.link.as_ref().and_then(|link| link.demand.clone()));
        let (use_is_due, mut is_use_due) = (self.settings.link.as_ref().map(|link| link.use_is_due.clone()), false);
        loop {
            // A cancel goes before the acks, which would set more messages on their way. A quorum queue of RabbitMQ's
            // takes those back, and counts that as a delivery.
            self.follow_demand(demand.as_mut());
            self.take_confirms().map_err(|error| self.blame(error))?;
            let (remaining, delete_after) = (self.shovel.status.lock().remaining, self.settings.delete_after);
            let counts_refused = delete_after == DeleteAfter::QueueLength;
            self.in_flight.set_quota(remaining.map(|remaining| Quota { remaining, counts_refused }));
            let listens = self.take_deliveries().map_err(source_fault)? && give_up_at.is_none();
            self.follow_demand(demand.as_mut());
            if std::mem::take(&mut is_use_due)
                && let Some(source) = &mut self.source
            {
                source.consume_briefly();
            }
            self.publish();
            self.renew_source();
            self.shovel.report(self.in_flight, self.destination.has_alarm());
            let is_done = self.shovel.is_finished() || give_up_at.is_some() && self.in_flight.is_answered();
            if is_done || self.source.is_none() && !self.in_flight.has_requeued() {
                return Ok(());
            }
            let (due, source) = (give_up_at.or(self.in_flight.next_retry()), self.source.as_deref_mut());
            let source = async {
                let Some(source) = source else { return pending().await };
                source.socket().transfer(listens).await
            };
            let new_demand = async { demand.as_mut()?.changed().await.ok() };
            let next_use = async {
                let Some(use_is_due) = &use_is_due else { return pending().await };
                use_is_due.notified().await
            };
            tokio::select! {
                moved = source => moved.map_err(source_fault)?,
                moved = self.destination.socket().transfer(true) => moved.map_err(destination_fault)?,
                Some(()) = new_demand => {}
                () = next_use, if give_up_at.is_none() => is_use_due = true,
                () = stop.cancelled(), if give_up_at.is_none() => give_up_at = Some(Instant::now() + CONFIRM_TIMEOUT),
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => match give_up_at {
                    Some(_) => return Ok(()),
                    None => self.in_flight.retry(Instant::now()),
                },
            }
        }
    }

    fn follow_demand(&mut self, demand: Option<&mut watch::Receiver<bool>>) {
        if let Some(is_wanted) = demand.map(|demand| *demand.borrow_and_update())
            && let Some(source) = &mut self.source
        {
            // Consumers upstream could have what would only wait here.
            source.set_demand(is_wanted && !self.in_flight.has_nacked() && !self.destination.has_alarm());
        }
    }

    /// Returns whether there is room for more.
    fn take_deliveries(&mut self) -> Result<bool> {
        let Some(source) = &mut self.source else { return Ok(false) };
        let at_source = if self.settings.ack_mode == AckMode::NoAck { AtSource::Gone } else { AtSource::Unacked };
        loop {
            if !self.in_flight.has_room() || source.socket().unsent() >= MAX_UNSENT {
                return Ok(false);
            }
            let Some(mut message) = source.take_message()? else { return Ok(true) };
            match &message.too_large {
                Some(why) => {
                    self.shovel.note_refusal(why.to_string());
                    self.in_flight.abandon();
                }
                None => {
                    self.rewrite.convert(&mut message);
                    self.in_flight.push(message, at_source);
                }
            }
        }
    }

    fn renew_source(&mut self) {
        if let Some(source) = &mut self.source
            && self.in_flight.refused() < MAX_REFUSED
        {
            source.renew(self.in_flight.refused());
        }
    }

    fn publish(&mut self) {
        while self.destination.make_room()
            && let Some(entry) = self.in_flight.next_to_publish()
        {
            if let Err(why) = self.destination.publish(&entry.message, &self.rewrite) {
                self.shovel.note_refusal(why.to_string());
                self.in_flight.withdraw(Instant::now());
            } else if let (Some(source), AtSource::Unacked, AckMode::OnPublish) =
                (&mut self.source, entry.at_source, self.settings.ack_mode)
            {
                source.ack(entry.message.tag);
                entry.at_source = AtSource::Gone;
            }
        }
    }

    fn take_confirms(&mut self) -> Result<()> {
        while let Some(answer) = self.destination.take_answer()? {
            match answer {
                Answer::Acked(tags) => {
                    let moved = self.in_flight.acked(tags);
                    for entry in &moved {
                        if let (Some(source), AtSource::Unacked) = (&mut self.source, entry.at_source) {
                            source.ack(entry.message.tag);
                        }
                        if let Some(offset) = entry.message.offset {
                            self.shovel.bookmark.send_modify(|bookmark| bookmark.confirm(offset));
                        }
                    }
                    self.shovel.count_forwarded(moved.len() as u64);
                }
                Answer::Nacked(tags) => self.in_flight.nacked(tags, Instant::now()),
                Answer::Returned if self.settings.destination.queue.is_some() => bail!("the queue is gone"),
                Answer::Returned => self.shovel.count_unroutable(),
            }
            if self.source.is_some() {
                self.shovel.enter(State::Running);
            }
        }
        Ok(())
    }

    /// Decides whether a message or the destination as a whole is at fault.
    fn blame(&mut self, error: Error) -> Fault {
        let closed = error.downcast_ref::<Closed>();
        let Some(closed) = closed.filter(|closed| self.in_flight.has_unconfirmed() && self.concerns_a_message(closed))
        else {
            return destination_fault(error);
        };
        if self.in_flight.channel_closed(Instant::now()) {
            self.shovel.note_refusal(closed.to_string());
        }
        if closed.of_channel { Fault::Channel } else { destination_fault(anyhow!("{closed}")) }
    }

    fn concerns_a_message(&self, closed: &Closed) -> bool {
        let end = &self.settings.destination;
        let exchange_is_fixed = end.queue.is_some() || end.exchange.is_some();
        let is_of_exchange = closed.is(ReplyCode::NotFound)
            || closed.is(ReplyCode::AccessRefused) && !closed.text.contains("access to topic '");
        !(closed.is(ReplyCode::ConnectionForced) || exchange_is_fixed && is_of_exchange)
    }
}

fn source_fault(error: Error) -> Fault {
    Fault::Source(error.context("the source"))
}

fn destination_fault(error: Error) -> Fault {
    Fault::Destination(error.context("the destination"))
}
