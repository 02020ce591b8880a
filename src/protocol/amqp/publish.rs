//! Publishing: a message's frames become one message, which goes into the connection's batch or a transaction.

use bytes::Bytes;

use super::channel::{Channel, Mode};
use super::confirms::ConfirmMode;
use super::fault::Fault;
use super::link::Link;
use super::output::Output;
use super::unconverted;
use super::wait::{Postponed, Wait};
use crate::broker::{Envelope, REPLY_TO, SHARABLE_BODY};
use crate::client::Reservation;
use crate::exception::{Exception, ReplyCode};
use crate::message::{Body, Format, Properties};
use crate::metrics::Stat;
use crate::wire::{AlikePublishes, ContentHeader, Frame, FrameKind, Method, MethodId};

/// An exchange and a routing key.
type Address<'a> = (&'a [u8], &'a [u8]);

/// A message whose frames did not all come in one read, or that waits for a back end.
pub struct Incoming {
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    mandatory: bool,
    /// The properties and the size of the body.
    header: Option<(Vec<u8>, usize)>,
    body: Vec<u8>,
    memory: Reservation,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rights {
    Unknown,
    /// The message has waited for a back end already.
    Fetched,
}

fn unexpected(text: impl std::fmt::Display) -> Exception {
    ReplyCode::UnexpectedFrame.because(text)
}

/// The properties and the size of the body.
#[inline]
fn content_header<'a>(frame: &Frame<'a>, link: &Link) -> Result<(&'a [u8], usize), Exception> {
    if frame.kind != FrameKind::Header {
        return Err(unexpected("expected content header for class 60, got non content header frame instead"));
    }
    let most = link.max_message_size;
    match ContentHeader::decode(frame.payload) {
        None => Err(ReplyCode::FrameError.because("a content header is cut short")),
        Some(ContentHeader { class, .. }) if class != ContentHeader::BASIC => {
            Err(unexpected(format_args!("expected content header for class 60, got one for class {class} instead")))
        }
        Some(ContentHeader { body_size, .. }) if body_size > most as u64 => Err(ReplyCode::PreconditionFailed
            .because(format_args!("message size {body_size} is larger than configured max size {most}"))),
        Some(ContentHeader { body_size, properties, .. }) => Ok((properties, body_size as usize)),
    }
}

impl Channel {
    #[inline]
    pub(super) fn begin_publish(
        &mut self,
        method: &Frame<'_>,
        address: Address<'_>,
        mandatory: bool,
        immediate: bool,
        rest: &mut &[u8],
        link: &mut Link,
    ) -> Result<(), Exception> {
        if immediate {
            return Err(ReplyCode::NotImplemented.because("immediate=true"));
        }
        if let Some((properties, body, after)) = self.whole_content(rest, link) {
            // A transaction has a batch of its own, and nothing would free the connection's.
            if !matches!(self.mode, Mode::Tx(_)) {
                link.client.batch.reserve(rest.len());
            }
            *rest = after;
            let before = link.client.batch.published();
            self.publish(address, mandatory, properties, Body::Borrowed(body), Rights::Unknown, link)?;
            if link.client.batch.published() > before && !link.client.throttle.is_under_pressure() {
                self.publish_alike(method, properties, rest, link);
            }
            return Ok(());
        }
        let (exchange, routing_key) = (address.0.into(), address.1.into());
        let (header, body, memory) = (None, Vec::new(), link.client.reserve_memory());
        self.incoming = Some(Box::new(Incoming { exchange, routing_key, mandatory, header, body, memory }));
        Ok(())
    }

    /// Takes the publishes at the start of `rest` that differ from the last one only in their bodies, as most do.
    #[inline]
    fn publish_alike(&mut self, method: &Frame<'_>, properties: &[u8], rest: &mut &[u8], link: &mut Link) {
        let most = link.max_message_size.min(link.frame_max as usize).min(SHARABLE_BODY - 1);
        let mut alike = AlikePublishes::new(method, properties, most, rest);
        // The body of an AMQP 1.0 message has to be checked together with its head.
        if !alike.any_follow() || properties.starts_with(ContentHeader::AMQP10) {
            return;
        }
        let (first, client) = (link.client.batch.published(), &mut link.client);
        self.open.publish_alike(&client.session, &mut client.batch, &mut alike);
        *rest = alike.rest;
        if let Mode::Confirm(confirms) = &mut self.mode {
            confirms.published(first..client.batch.published());
            self.open.tally.add(Stat::PublishConfirming, (client.batch.published() - first).into());
        }
    }

    /// The usual case: a sound header and the whole body follow at once, and need no copy to be put together.
    #[inline]
    fn whole_content<'a>(&self, input: &'a [u8], link: &Link) -> Option<(&'a [u8], &'a [u8], &'a [u8])> {
        let next = |input: &'a [u8]| {
            let frame = Frame::decode(input, link.frame_max as usize).ok()??;
            (frame.channel == self.number).then(|| (frame, &input[frame.size()..]))
        };
        let (header, rest) = next(input)?;
        let (properties, size) = content_header(&header, link).ok()?;
        if size == 0 {
            return Some((properties, &[], rest));
        }
        let (body, rest) = next(rest)?;
        (body.kind == FrameKind::Body && body.payload.len() == size).then_some((properties, body.payload, rest))
    }

    pub(super) fn content_frame(&mut self, frame: Frame<'_>, link: &mut Link) -> Result<(), Fault> {
        let Some(mut incoming) = self.incoming.take() else { return Ok(()) };
        let fault = |exception| Fault::new(exception, MethodId::BASIC_PUBLISH);
        if !incoming.add(&frame, link).map_err(fault)? {
            incoming.check_size(link).map_err(fault)?;
            self.incoming = Some(incoming);
            return Ok(());
        }
        self.publish_whole(*incoming, Rights::Unknown, link).map_err(fault)
    }

    pub(super) fn publish_whole(
        &mut self,
        message: Incoming,
        rights: Rights,
        link: &mut Link,
    ) -> Result<(), Exception> {
        let Incoming { exchange, routing_key, mandatory, header, body, memory } = message;
        // Or a transaction would count the message twice.
        drop(memory);
        let (properties, body) = (header.unwrap_or_default().0, Bytes::from(body));
        self.publish((&exchange, &routing_key), mandatory, &properties, Body::Shared(&body), rights, link)
    }

    #[inline]
    fn publish(
        &mut self,
        address: Address<'_>,
        mandatory: bool,
        encoded: &[u8],
        body: Body<'_>,
        rights: Rights,
        link: &mut Link,
    ) -> Result<(), Exception> {
        let decoded = Properties::decode(encoded);
        if let Some(properties) = &decoded
            && properties.reply_to == Some(REPLY_TO.as_bytes())
        {
            let missing = || ReplyCode::PreconditionFailed.because("fast reply consumer does not exist");
            let reply_to = Some(self.subscriber.reply_queue().ok_or_else(missing)?.as_bytes());
            let encoded = Properties { reply_to, ..*properties }.encode();
            return self.publish(address, mandatory, &encoded, body, rights, link);
        }
        let mut rewritten = Vec::new();
        let mut envelope = match &decoded {
            Some(properties) => Envelope::new(address, (encoded, properties), body, &mut rewritten)?,
            None => unconverted::envelope(address, (encoded, body), &mut rewritten, link)?,
        };
        if rights == Rights::Unknown
            && let Some(request) = link.client.session.fetch_publish_rights(&link.client.batch, &envelope)
        {
            let message = Incoming::copy(address, mandatory, encoded, body.bytes(), link)?;
            self.wait = Some(Wait::Rights(request, Postponed::Publish(message)));
            return Ok(());
        }
        let number = self.number;
        let returned_properties =
            if envelope.message.format == Format::Amqp10 { encoded } else { envelope.message.properties };
        let send_back = |output: &mut Output| {
            let (exchange, routing_key) = address;
            output.method(number, Method::BasicReturn { code: 312, text: "NO_ROUTE", exchange, routing_key });
            output.content(number, returned_properties, body)
        };

        if let Mode::Tx(mode) = &mut self.mode {
            let reached = mode.transaction.publish(&link.client, &mut self.open, &mut envelope, mandatory)?;
            if reached == 0 && mandatory && !send_back(&mut mode.returns) {
                link.report_trimming(None);
            }
            return mode.check_size(link);
        }
        self.join_batch(link);
        let number_in_batch = link.client.batch.published();
        let reached = self.open.publish(&link.client.session, &mut link.client.batch, &mut envelope, mandatory)?;
        if reached == 0 && mandatory && !send_back(&mut link.output) {
            link.report_trimming(None);
        }
        if let Mode::Confirm(confirms) = &mut self.mode {
            confirms.published(number_in_batch..number_in_batch + 1);
            self.open.tally.add(Stat::PublishConfirming, 1);
        }
        Ok(())
    }

    pub(super) fn select_confirms(&mut self, link: &Link) -> Result<(), Exception> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Confirm(Box::new(ConfirmMode::new(link))),
            Mode::Confirm(_) => {}
            Mode::Tx(_) => {
                return Err(ReplyCode::PreconditionFailed.because("cannot switch from tx to confirm mode"));
            }
        }
        Ok(())
    }
}

impl Incoming {
    #[cold]
    fn copy(
        address: Address<'_>,
        mandatory: bool,
        properties: &[u8],
        body: &[u8],
        link: &Link,
    ) -> Result<Box<Self>, Exception> {
        let (exchange, routing_key, header) =
            (address.0.into(), address.1.into(), Some((properties.into(), body.len())));
        let memory = link.client.reserve_memory();
        let mut whole = Box::new(Self { exchange, routing_key, mandatory, header, body: body.into(), memory });
        whole.check_size(link).map(|()| whole)
    }

    fn check_size(&mut self, link: &Link) -> Result<(), Exception> {
        let size = self.header.as_ref().map_or(0, |(properties, _)| properties.len()) + self.body.len();
        link.client.resize(&mut self.memory, size, true)
    }

    /// Returns whether the message is now whole.
    fn add(&mut self, frame: &Frame<'_>, link: &Link) -> Result<bool, Exception> {
        let Some((_, size)) = self.header else {
            let (properties, size) = content_header(frame, link)?;
            self.header = Some((properties.into(), size));
            return Ok(size == 0);
        };
        let (body, arrived) = (&mut self.body, frame.payload.len());
        if frame.kind != FrameKind::Body {
            return Err(unexpected("expected content body, got non content body frame instead"));
        } else if arrived > size - body.len() {
            return Err(
                ReplyCode::FrameError.because(format_args!("the body is longer than the {size} bytes in its header"))
            );
        }
        if arrived > body.capacity() - body.len() {
            // A declared size reserves nothing: room grows only with the bytes that have come.
            body.reserve_exact(((body.len() + arrived) * 16).min(size) - body.len());
        }
        body.extend_from_slice(frame.payload);
        Ok(body.len() == size)
    }
}
