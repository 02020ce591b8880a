//! Publishes and consumes over AMQP 0-9-1.

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;

use super::confirms::Confirms;
use super::connection::Connection;
use super::meter::Stamp;
use super::options::Options;
use crate::ops::shovel::{self, Client, Uri};
use crate::wire::{ContentHeader, Frame, FrameKind, FrameStart, Method, MethodId};

/// Properties in wire form: a delivery mode and no more.
const TRANSIENT: [u8; 3] = [0x10, 0, 1];
const PERSISTENT: [u8; 3] = [0x10, 0, 2];

pub struct Amqp091 {
    client: Client,
    /// The frames that publish a message, and where its body starts in them.
    frames: Vec<u8>,
    body: usize,
    delivery: Delivery,
    acks: bool,
}

impl Connection for Amqp091 {
    async fn open(uri: &Uri, name: &str) -> Result<Self> {
        let client = shovel::open(uri, name).await?;
        Ok(Self { client, frames: Vec::new(), body: 0, delivery: Delivery::default(), acks: false })
    }

    async fn start_publishing(&mut self, queue: &str, options: &Options) -> Result<()> {
        let (ticket, exchange, mandatory, immediate) = Default::default();
        let publish = Method::BasicPublish { ticket, exchange, routing_key: queue.as_bytes(), mandatory, immediate };
        let properties = if options.persistent { PERSISTENT } else { TRANSIENT };
        self.frames = self.client.frames(publish, &properties, &vec![0; options.size]);
        self.body = self.client.frames(publish, &properties, &[]).len() + FrameStart::SIZE;
        if options.confirms > 0 {
            self.client.call(Method::ConfirmSelect { no_wait: false }).await.context("cannot turn confirms on")?;
        }
        Ok(())
    }

    async fn start_consuming(&mut self, queue: &str, options: &Options) -> Result<()> {
        let (client, no_ack) = (&mut self.client, options.auto_ack);
        self.acks = !no_ack;
        if !no_ack {
            client.call(Method::BasicQos { prefetch_size: 0, prefetch_count: options.prefetch, global: false }).await?;
        }
        let (ticket, consumer_tag, no_local, exclusive, no_wait, arguments) = Default::default();
        client
            .call(Method::BasicConsume { ticket, queue, consumer_tag, no_local, no_ack, exclusive, no_wait, arguments })
            .await
    }

    async fn transfer(&mut self) -> Result<()> {
        self.client.transfer(true).await
    }

    async fn close(&mut self) -> Result<()> {
        self.client.close().await
    }

    fn unsent(&self) -> usize {
        self.client.unsent()
    }

    fn has_credit(&self) -> bool {
        true
    }

    fn is_blocked(&self) -> bool {
        self.client.blocked
    }

    fn publish(&mut self, stamp: Stamp) {
        self.frames[self.body..][..size_of::<Stamp>()].copy_from_slice(&stamp.to_be_bytes());
        self.client.send_frames(&self.frames);
    }

    fn take_confirms(&mut self, confirms: &mut Confirms) -> Result<()> {
        while let Some((kind, payload)) = self.client.take_frame()? {
            ensure!(kind == FrameKind::Method, "the broker sent content that nothing announced");
            match Method::decode(&payload)? {
                Method::BasicAck { delivery_tag, multiple } => confirms.settle(delivery_tag, multiple, true),
                Method::BasicNack { delivery_tag, multiple, .. } => confirms.settle(delivery_tag, multiple, false),
                other => bail!("the broker sent an unexpected {}", other.name()),
            }
        }
        Ok(())
    }

    fn take_deliveries(&mut self, stamps: &mut Vec<Stamp>) -> Result<()> {
        let mut last = None;
        let mut take = |kind, payload: &[u8]| -> Result<()> {
            if let Some(stamp) = self.delivery.take(kind, payload)? {
                stamps.push(stamp);
                last = Some(self.delivery.tag);
            }
            Ok(())
        };
        while let Some((kind, payload)) = self.client.take_frame()? {
            take(kind, &payload)?;
            // Deliveries are read in place, which is quicker. Any other frame, and any fault, is left to the client.
            let (input, mut used) = (&mut self.client.socket.input, 0);
            while let Ok(Some(frame)) = Frame::decode(&input[used..], shovel::FRAME_MAX as usize)
                && (frame.kind != FrameKind::Method || frame.is_method(MethodId::BASIC_DELIVER))
            {
                take(frame.kind, frame.payload)?;
                used += frame.size();
            }
            input.advance(used);
        }
        if let Some(delivery_tag) = last.filter(|_| self.acks) {
            self.client.send(Method::BasicAck { delivery_tag, multiple: true });
        }
        Ok(())
    }
}

/// The message whose frames are coming.
#[derive(Default)]
struct Delivery {
    tag: u64,
    left: u64,
    stamp: Option<Stamp>,
}

impl Delivery {
    /// Returns the stamp of the message that this frame completes.
    fn take(&mut self, kind: FrameKind, payload: &[u8]) -> Result<Option<Stamp>> {
        match kind {
            FrameKind::Method => match Method::decode(payload)? {
                Method::BasicDeliver { delivery_tag: tag, .. } => *self = Self { tag, ..Self::default() },
                Method::BasicCancel { .. } => bail!("the queue is gone"),
                other => bail!("the broker sent an unexpected {}", other.name()),
            },
            FrameKind::Header => {
                self.left = ContentHeader::decode(payload).context("a content header is cut short")?.body_size;
            }
            FrameKind::Body => {
                self.left = self.left.checked_sub(payload.len() as u64).context("a body is longer than announced")?;
                self.stamp = self.stamp.or(payload.first_chunk().copied().map(Stamp::from_be_bytes));
            }
            FrameKind::Heartbeat => {}
        }
        Ok(self.stamp.take_if(|_| self.left == 0))
    }
}
