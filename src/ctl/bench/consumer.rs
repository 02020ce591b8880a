//! A connection that consumes. Of a body it looks only at the stamp.

use anyhow::{Context, Result, bail};

use super::meter::{Meter, Stamp, record};
use super::options::Options;
use crate::ops::shovel::Client;
use crate::wire::{ContentHeader, FrameKind, Method};

pub async fn prepare(client: &mut Client, queue: &str, options: &Options) -> Result<()> {
    let no_ack = options.auto_ack;
    if !no_ack {
        client.call(Method::BasicQos { prefetch_size: 0, prefetch_count: options.prefetch, global: false }).await?;
    }
    let (ticket, consumer_tag, no_local, exclusive, no_wait, arguments) = Default::default();
    client
        .call(Method::BasicConsume { ticket, queue, consumer_tag, no_local, no_ack, exclusive, no_wait, arguments })
        .await
}

/// The message whose frames are coming.
#[derive(Default)]
struct Delivery {
    tag: u64,
    left: u64,
    stamp: Option<Stamp>,
}

/// One ack covers all that a read has brought.
pub async fn run(client: &mut Client, options: &Options, meter: &Meter) -> Result<()> {
    let (mut delivery, mut stamps) = (Delivery::default(), Vec::new());
    loop {
        let mut last = None;
        while let Some((kind, payload)) = client.take_frame()? {
            if let Some(stamp) = delivery.take(kind, &payload)? {
                stamps.push(stamp);
                last = Some(delivery.tag);
            }
        }
        if let Some(delivery_tag) = last {
            let now = meter.now();
            meter.count(|tally| record(&mut tally.received, &mut stamps, now));
            if !options.auto_ack {
                client.send(Method::BasicAck { delivery_tag, multiple: true });
            }
        }
        client.transfer(true).await?;
    }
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
