//! A shovel's source in AMQP 1.0. Link credit takes the place of the prefetch count.

use anyhow::Result;
use tokio::sync::watch;

use super::bookmark::Bookmark;
use super::incoming::{Incoming, STREAM_OFFSET, TooLarge};
use super::session::{HANDLE, Session};
use super::settings::{AckMode, Settings};
use crate::message::Format;
use crate::message::amqp10::{Sections, Value, Writer};
use crate::wire::amqp10::{Attach, Disposition, LinkTarget, Performative, Source, State, Target};

const OFFSET_FILTER: &str = "rabbitmq:stream-offset-spec";

pub struct Receiver<'a> {
    pub session: Session,
    bookmark: &'a watch::Sender<Bookmark>,
    max_message_size: usize,
    is_settled: bool,
    /// A message that was once in a stream has an offset in any queue, so this goes by what the link offers.
    is_stream: bool,
    prefetch: u64,
    /// What the broker may still send, and what it has sent that has not been accepted.
    credit: u64,
    unsettled: u64,
    /// Of the delivery that is coming: its id, its size so far, and its bytes unless they are too many.
    delivery_id: u32,
    size: usize,
    payload: Vec<u8>,
}

impl<'a> Receiver<'a> {
    pub fn new(
        session: Session,
        settings: &Settings,
        bookmark: &'a watch::Sender<Bookmark>,
        max_message_size: usize,
    ) -> Self {
        let (is_settled, prefetch) = (settings.ack_mode == AckMode::NoAck, settings.prefetch);
        let prefetch = if prefetch == 0 { u16::MAX } else { prefetch }.into();
        let (is_stream, credit, unsettled, delivery_id, size, payload) = Default::default();
        Self {
            session,
            bookmark,
            max_message_size,
            is_settled,
            is_stream,
            prefetch,
            credit,
            unsettled,
            delivery_id,
            size,
            payload,
        }
    }

    /// `remaining` is how many messages the shovel has yet to move.
    pub async fn attach(&mut self, name: &str, address: &str, remaining: Option<u64>) -> Result<()> {
        self.prefetch = self.prefetch.min(remaining.unwrap_or(u64::MAX));
        let (resume_at, mut filters) = (self.bookmark.borrow().resume_at(), Vec::new());
        Writer::new(&mut filters).map(|map| {
            if let Some((offset, _)) = resume_at {
                map.symbol(OFFSET_FILTER)
                    .described_by(Value::Symbol(OFFSET_FILTER.as_bytes()))
                    .put(Value::ULong(offset));
            }
        });
        let filter = Value::decode(&filters)?.0.as_map().filter(|map| !map.is_empty());
        let attach = Attach {
            name,
            handle: HANDLE,
            is_receiver: true,
            snd_settle_mode: Some(if self.is_settled { Attach::SETTLED } else { Attach::UNSETTLED }),
            source: Some(Source { address: Some(address), filter, ..Source::default() }),
            target: Some(LinkTarget::Node(Target::default())),
            ..Attach::default()
        };
        let offered = self.session.attach(attach).await?;
        self.is_stream = offered.iter().any(|capability| capability.starts_with("AMQP_FILTEX_"));
        Ok(())
    }

    /// Those that are `refused` stay unsettled, and take nothing from the prefetch count.
    pub fn renew_credit(&mut self, refused: u64) {
        let room = self.prefetch.saturating_sub(self.unsettled.saturating_sub(refused));
        if room > 2 * self.credit {
            self.credit = room;
            self.session.grant(room as u32);
        }
    }

    pub fn take_message(&mut self) -> Result<Option<Incoming>> {
        while let Some(message) = self.read_message()? {
            match message.offset {
                Some(offset) if self.bookmark.borrow().is_confirmed(offset) => self.accept(message.tag),
                offset => {
                    offset.inspect(|&offset| self.bookmark.send_modify(|bookmark| bookmark.deliver(offset, None)));
                    return Ok(Some(message));
                }
            }
        }
        Ok(None)
    }

    fn read_message(&mut self) -> Result<Option<Incoming>> {
        loop {
            let is_aborted = self.session.take_frames(|performative, payload| {
                let Performative::Transfer(transfer) = performative else { return Ok(None) };
                self.delivery_id = transfer.delivery_id.unwrap_or(self.delivery_id);
                self.size = self.size.saturating_add(payload.len());
                if self.size <= self.max_message_size {
                    self.payload.extend_from_slice(payload);
                }
                Ok((transfer.aborted || !transfer.more).then_some(transfer.aborted))
            })?;
            let Some(is_aborted) = is_aborted else { return Ok(None) };
            let (size, payload) = (std::mem::take(&mut self.size), std::mem::take(&mut self.payload));
            self.session.flow.delivery_count = self.session.flow.delivery_count.wrapping_add(1);
            self.credit = self.credit.saturating_sub(1);
            if !is_aborted {
                self.unsettled += u64::from(!self.is_settled);
                return Ok(Some(self.message(size, &payload)));
            }
        }
    }

    fn message(&self, size: usize, payload: &[u8]) -> Incoming {
        let (bare, most) = (
            Incoming { tag: self.delivery_id.into(), format: Format::Amqp10, ..Incoming::default() },
            self.max_message_size,
        );
        if size > most {
            return Incoming { too_large: Some(TooLarge::Body { size: size as u64, most }), ..bare };
        }
        let Ok(Sections { head, stored_head, stored_body, .. }) = Sections::decode(payload) else {
            return Incoming { too_large: Some(TooLarge::Sections), ..bare };
        };
        let name = |key| head.annotations.get(key).and_then(Value::as_text).filter(|name| name.len() <= 255);
        Incoming {
            exchange: name("x-exchange").unwrap_or_default().into(),
            routing_key: name("x-routing-key").unwrap_or_default().into(),
            properties: stored_head.into(),
            body: stored_body.into(),
            offset: head
                .annotations
                .get(STREAM_OFFSET)
                .and_then(|offset| offset.as_integer()?.try_into().ok())
                .filter(|_| self.is_stream),
            ..bare
        }
    }

    pub fn accept(&mut self, tag: u64) {
        if !self.is_settled {
            self.unsettled = self.unsettled.saturating_sub(1);
            let (first, state) = (tag as u32, Some(State::Accepted));
            self.session.send(Performative::Disposition(Disposition {
                is_receiver: true,
                first,
                last: None,
                settled: true,
                state,
            }));
        }
    }
}
