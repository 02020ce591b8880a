//! Moves messages between open ends. A message is kept until the destination confirms it.

use std::future::pending;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::client::{Client, Closed};
use super::in_flight::{AtSource, InFlight, Quota};
use super::incoming::{Assembly, Incoming};
use super::rewrite::Rewrite;
use super::settings::{AckMode, DeleteAfter, Settings};
use super::source::Source;
use super::status::{Shovel, State};
use crate::exception::ReplyCode;
use crate::wire::{FrameKind, Method};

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

pub struct Destination {
    pub client: Client,
    /// A message that is coming back as unroutable.
    pub returned: Assembly,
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
        let mut give_up_at = None;
        loop {
            self.take_confirms().map_err(|error| self.blame(error))?;
            let (remaining, delete_after) = (self.shovel.status.lock().remaining, self.settings.delete_after);
            let counts_refused = delete_after == DeleteAfter::QueueLength;
            self.in_flight.set_quota(remaining.map(|remaining| Quota { remaining, counts_refused }));
            let listens = self.take_deliveries().map_err(source_fault)? && give_up_at.is_none();
            self.renew_consumer();
            self.publish();
            self.shovel.report(self.in_flight, self.destination.client.blocked);
            let is_done = self.shovel.is_finished() || give_up_at.is_some() && self.in_flight.is_answered();
            if is_done || self.source.is_none() && !self.in_flight.has_requeued() {
                return Ok(());
            }
            let (due, source) = (give_up_at.or(self.in_flight.next_retry()), self.source.as_deref_mut());
            let source = async {
                let Some(source) = source else { return pending().await };
                source.client.transfer(listens).await
            };
            tokio::select! {
                moved = source => moved.map_err(source_fault)?,
                moved = self.destination.client.transfer(true) => moved.map_err(destination_fault)?,
                () = stop.cancelled(), if give_up_at.is_none() => give_up_at = Some(Instant::now() + CONFIRM_TIMEOUT),
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => match give_up_at {
                    Some(_) => return Ok(()),
                    None => self.in_flight.retry(Instant::now()),
                },
            }
        }
    }

    /// Returns whether there is room for more.
    fn take_deliveries(&mut self) -> Result<bool> {
        let Some(source) = &mut self.source else { return Ok(false) };
        let at_source = if self.settings.ack_mode == AckMode::NoAck { AtSource::Gone } else { AtSource::Unacked };
        loop {
            if !self.in_flight.has_room() || source.client.unsent() >= MAX_UNSENT {
                return Ok(false);
            }
            let Some(message) = source.take_message()? else { return Ok(true) };
            match &message.too_large {
                Some(why) => {
                    self.shovel.note_refusal(why.to_string());
                    self.in_flight.abandon();
                }
                None => self.in_flight.push(message, at_source),
            }
        }
    }

    fn renew_consumer(&mut self) {
        if let Some(source) = &mut self.source
            && self.in_flight.refused() < MAX_REFUSED
            && self.settings.ack_mode != AckMode::NoAck
        {
            source.renew_consumer(self.in_flight.refused());
        }
    }

    fn publish(&mut self) {
        while let Some(entry) = self.in_flight.next_to_publish() {
            let Incoming { tag, exchange, routing_key, properties, body, .. } = &entry.message;
            let (rewritten, client) = (self.rewrite.properties(properties), &mut self.destination.client);
            let properties = rewritten.as_ref().unwrap_or(properties);
            if let Err(why) = client.check_fit(properties) {
                self.shovel.note_refusal(why.to_string());
                self.in_flight.withdraw(Instant::now());
                self.renew_consumer();
                continue;
            }
            client.send_frames(&client.frames(self.rewrite.publish(exchange, routing_key), properties, body));
            if let (Some(source), AtSource::Unacked, AckMode::OnPublish) =
                (&mut self.source, entry.at_source, self.settings.ack_mode)
            {
                source.ack(*tag);
                entry.at_source = AtSource::Gone;
            }
        }
    }

    fn take_confirms(&mut self) -> Result<()> {
        while let Some((kind, payload)) = self.destination.client.take_frame()? {
            let method = (kind == FrameKind::Method).then(|| Method::decode(&payload)).transpose()?;
            let tags = |last, multiple| if multiple { 0..=last } else { last..=last };
            match method {
                Some(Method::BasicAck { delivery_tag, multiple }) => {
                    for entry in self.in_flight.acked(tags(delivery_tag, multiple)) {
                        if let (Some(source), AtSource::Unacked) = (&mut self.source, entry.at_source) {
                            source.ack(entry.message.tag);
                        }
                        if let Some(offset) = entry.message.offset {
                            self.shovel.bookmark.send_modify(|bookmark| bookmark.confirm(offset));
                        }
                        self.shovel.count_forwarded();
                    }
                }
                Some(Method::BasicNack { delivery_tag, multiple, .. }) => {
                    self.in_flight.nacked(tags(delivery_tag, multiple), Instant::now());
                }
                // A return comes ahead of its message's confirm.
                Some(Method::BasicReturn { .. }) if self.settings.destination.queue.is_some() => {
                    bail!("the queue is gone")
                }
                Some(Method::BasicReturn { .. }) | None => {
                    if self.destination.returned.take(kind, &payload, 0)?.is_some() {
                        self.shovel.count_unroutable();
                    }
                }
                Some(other) => bail!("the broker sent an unexpected {}", other.name()),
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
