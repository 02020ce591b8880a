//! A shovel's source in AMQP 1.0. Link credit takes the place of the prefetch count.

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::timeout_at;

use super::bookmark::{Bookmark, Start};
use super::incoming::{Incoming, STREAM_OFFSET, TooLarge};
use super::resume;
use super::session::{HANDLE, Session};
use super::settings::{AckMode, End, Settings};
use crate::message::amqp10::{Sections, Value, Writer};
use crate::message::{Format, Millis};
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
    /// The message that was read to check the bookmark.
    first: Option<Incoming>,
}

/// Where to start in a stream. `None` is its next message.
fn start_of(bookmark: &Bookmark) -> Option<Value<'static>> {
    match (bookmark.resume_at(), bookmark.start) {
        (Some((offset, _)), _) => Some(Value::ULong(offset)),
        (None, Start::Since(seconds)) => Some(Value::Timestamp(seconds.saturating_mul(1000) as i64)),
        (None, Start::First) => Some(Value::String(b"first")),
        (None, Start::AsDefined | Start::NotStream) => None,
    }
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
            first: None,
        }
    }

    /// `remaining` is how many messages the shovel has yet to move.
    pub async fn attach(&mut self, name: &str, source: &End, remaining: Option<u64>) -> Result<()> {
        self.prefetch = self.prefetch.min(remaining.unwrap_or(u64::MAX));
        let (bookmark, now) = (self.bookmark.borrow().clone(), Millis::now().seconds());
        let (address, mut filters) = (source.address.as_deref().unwrap_or_default(), Vec::new());
        Writer::new(&mut filters).map(|map| {
            if let Some(start) = start_of(&bookmark) {
                map.symbol(OFFSET_FILTER).described_by(Value::Symbol(OFFSET_FILTER.as_bytes())).put(start);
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
        if !self.is_stream || self.prefetch == 0 {
            return Ok(());
        }
        if let Some(place) = bookmark.resume_at() {
            self.first = self.await_message(source).await?;
            resume::check(self.bookmark, place, self.first.as_ref())?;
        } else if start_of(&bookmark).is_none() {
            self.bookmark.send_replace(Bookmark::new(Start::Since(now)));
        }
        Ok(())
    }

    async fn await_message(&mut self, source: &End) -> Result<Option<Incoming>> {
        let deadline = resume::deadline(source);
        self.renew_credit(0);
        loop {
            if let Some(message) = self.read_message()? {
                return Ok(Some(message));
            } else if self.size > 0 {
                self.session.socket.transfer(true).await?;
            } else if timeout_at(deadline, self.session.socket.transfer(true)).await.ok().transpose()?.is_none() {
                return Ok(None);
            }
        }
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
        while let Some(message) = self.first.take().map_or_else(|| self.read_message(), |first| Ok(Some(first)))? {
            match message.offset {
                Some(offset) if self.bookmark.borrow().is_confirmed(offset) => self.accept(message.tag),
                offset => {
                    if let Some(offset) = offset {
                        self.bookmark.send_modify(|bookmark| bookmark.deliver(offset, message.checksum()));
                    }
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
