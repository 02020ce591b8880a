//! Publishes and consumes over AMQP 1.0. `accepted` is a confirm, and link credit takes the place of a prefetch count.

use anyhow::{Context, Result, anyhow};

use super::confirms::Confirms;
use super::connection::Connection;
use super::meter::Stamp;
use super::options::Options;
use crate::message::amqp10::{self, Header, Sections, Writer, section};
use crate::ops::shovel::session::{CHANNEL, HANDLE, Session};
use crate::ops::shovel::{Uri, dial};
use crate::wire::amqp10::{Attach, Disposition, LinkTarget, Performative, Source, State, Target, TransferStart};

/// The credit of a consumer that has no limit. It is renewed long before it runs out.
const AMPLE_CREDIT: u32 = 1 << 20;

pub struct Amqp10 {
    session: Session,
    /// Whether messages need no settlement.
    settled: bool,
    /// The one that is published over and over, or the parts that have come of a delivery.
    message: Vec<u8>,
    /// Where a published message's body starts, and how much of the last one has been sent.
    body: usize,
    sent: usize,
    published: u64,
    /// A consumer's credit, and how much of it has been used.
    credit: u32,
    used: u32,
    /// Of the delivery that is coming, or else of the last.
    delivery_id: u32,
}

impl Amqp10 {
    async fn attach(&mut self, queue: &str, options: &Options, is_receiver: bool) -> Result<()> {
        let address = options.address.clone().unwrap_or_else(|| amqp10::queue_address(queue.as_bytes()));
        let source = Source { address: is_receiver.then_some(&address), ..Source::default() };
        let target = Target { address: (!is_receiver).then_some(&address), ..Target::default() };
        let attach = Attach {
            name: "bench",
            handle: HANDLE,
            is_receiver,
            snd_settle_mode: Some(if self.settled { Attach::SETTLED } else { Attach::UNSETTLED }),
            source: Some(source),
            target: Some(LinkTarget::Node(target)),
            initial_delivery_count: (!is_receiver).then_some(0),
            ..Attach::default()
        };
        self.session.attach(attach).await.map(drop)
    }

    fn send_rest(&mut self) {
        let (delivery_id, settled) = ((self.published as u32).wrapping_sub(1), self.settled);
        let start = TransferStart { channel: CHANNEL, handle: HANDLE, delivery_id, settled };
        self.sent += self.session.send_transfers(start, &self.message[self.sent..]);
    }
}

impl Connection for Amqp10 {
    async fn open(uri: &Uri, name: &str) -> Result<Self> {
        let (host, port) = uri.host.as_ref().context("it has no host")?;
        let open = async { Session::open(dial((host, *port), uri).await?.0, uri, name).await };
        let opening = tokio::time::timeout(uri.connection_timeout, open);
        Ok(Self {
            session: opening.await.map_err(|_| anyhow!("it did not answer in time"))??,
            settled: false,
            message: Vec::new(),
            body: 0,
            sent: 0,
            published: 0,
            credit: 0,
            used: 0,
            delivery_id: 0,
        })
    }

    async fn start_publishing(&mut self, queue: &str, options: &Options) -> Result<()> {
        Header { durable: options.persistent, ..Header::default() }.write(&mut Writer::new(&mut self.message));
        Writer::new(&mut self.message).described(section::DATA).binary(&vec![0; options.size]);
        (self.body, self.sent) = (self.message.len() - options.size, self.message.len());
        self.settled = options.confirms == 0;
        self.attach(queue, options, false).await
    }

    async fn start_consuming(&mut self, queue: &str, options: &Options) -> Result<()> {
        self.settled = options.auto_ack;
        self.credit = if options.auto_ack || options.prefetch == 0 { AMPLE_CREDIT } else { options.prefetch.into() };
        self.attach(queue, options, true).await?;
        self.session.grant(self.credit);
        Ok(())
    }

    async fn transfer(&mut self) -> Result<()> {
        self.session.socket.transfer(true).await
    }

    async fn close(&mut self) -> Result<()> {
        self.session.close().await
    }

    fn unsent(&self) -> usize {
        self.session.socket.unsent()
    }

    fn has_credit(&self) -> bool {
        self.sent == self.message.len() && self.session.flow.has_credit() && self.session.flow.has_window()
    }

    fn is_blocked(&self) -> bool {
        self.session.flow.is_shut
    }

    fn publish(&mut self, stamp: Stamp) {
        self.message[self.body..][..size_of::<Stamp>()].copy_from_slice(&stamp.to_be_bytes());
        (self.published, self.sent) = (self.published + 1, 0);
        self.session.flow.delivery_count = self.published as u32;
        self.send_rest();
    }

    fn take_confirms(&mut self, confirms: &mut Confirms) -> Result<()> {
        // A delivery's id is the low half of its number.
        let number = |id: u32| self.published.saturating_sub((self.published as u32).wrapping_sub(id).into());
        self.session.take_frames(|performative, _| {
            if let Performative::Disposition(Disposition { first, last, state, settled: true, .. }) = performative {
                let numbers = number(first)..number(last.unwrap_or(first)) + 1;
                confirms.settle_range(numbers, matches!(state, Some(State::Accepted)));
            }
            Ok(None::<()>)
        })?;
        self.send_rest();
        Ok(())
    }

    fn take_deliveries(&mut self, stamps: &mut Vec<Stamp>) -> Result<()> {
        let (mut ids, mut count) = (None, 0);
        self.session.take_frames(|performative, payload| {
            let Performative::Transfer(transfer) = performative else { return Ok(None::<()>) };
            self.delivery_id = transfer.delivery_id.unwrap_or(self.delivery_id);
            if transfer.more || !self.message.is_empty() {
                self.message.extend_from_slice(payload);
            }
            if !transfer.more {
                stamps.push(stamp_of(if self.message.is_empty() { payload } else { &self.message })?);
                self.message.clear();
                ids = Some((ids.map_or(self.delivery_id, |(first, _)| first), self.delivery_id));
                count += 1;
            }
            Ok(None)
        })?;
        let Some((first, last)) = ids else { return Ok(()) };
        if !self.settled {
            let (last, state) = (Some(last), Some(State::Accepted));
            self.session.send(Performative::Disposition(Disposition {
                is_receiver: true,
                first,
                last,
                settled: true,
                state,
            }));
        }
        self.session.flow.delivery_count = self.session.flow.delivery_count.wrapping_add(count);
        self.used += count;
        if self.credit < AMPLE_CREDIT || self.used >= AMPLE_CREDIT / 2 {
            self.used = 0;
            self.session.grant(self.credit);
        }
        Ok(())
    }
}

fn stamp_of(message: &[u8]) -> Result<Stamp> {
    let stamp = Sections::decode(message)?.stored_body.first_chunk();
    Ok(Stamp::from_be_bytes(*stamp.context("a message is too short to have been published here")?))
}
