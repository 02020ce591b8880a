//! An AMQP 0-9-1 client with one channel: as much of one as a shovel needs.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};

use super::socket::Socket;
use super::uri::Uri;
use crate::exception::ReplyCode;
use crate::message::{RawValue, Table};
use crate::wire::{
    ContentHeader, FRAME_OVERHEAD, Frame, FrameError, FrameKind, FrameStart, Long, MIN_FRAME_MAX, Method,
    PROTOCOL_HEADER,
};

/// How long a broker has to answer `connection.close`.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const CHANNEL: u16 = 1;
/// The largest frame that is agreed to. It is read whatever was agreed, since properties cannot be split over frames.
pub const FRAME_MAX: u32 = 1 << 20;
/// What a content header holds before its properties.
const HEADER_START: usize = 12;

/// The broker has closed the channel or the connection.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Closed {
    pub code: u16,
    pub text: String,
    /// Whether the connection is still open.
    pub of_channel: bool,
}

impl Closed {
    pub fn is(&self, code: ReplyCode) -> bool {
        self.code == code as u16
    }

    /// Whether the error is that the broker has closed the channel with this code.
    pub fn channel_with(error: &anyhow::Error, code: ReplyCode) -> bool {
        error.downcast_ref::<Self>().is_some_and(|closed| closed.of_channel && closed.is(code))
    }
}

pub struct Client {
    pub socket: Socket,
    /// How much input is still to be discarded, of a content header that is too large.
    discard: usize,
    frame_max: u32,
    /// Whether the broker has said that an alarm holds publishers back.
    pub blocked: bool,
    /// Whether the broker has said so in the handshake.
    pub is_leveret: bool,
    pub cluster_name: Option<String>,
    /// Whether the broker takes AMQP 1.0 messages unconverted.
    pub takes_amqp10: bool,
}

fn encode_message(publish: Method<'_>, (properties, body): (&[u8], &[u8]), frame_max: u32, out: &mut Vec<u8>) {
    publish.encode_frame(CHANNEL, out);
    ContentHeader { class: ContentHeader::BASIC, body_size: body.len() as u64, properties }.encode_frame(CHANNEL, out);
    for payload in body.chunks(frame_max as usize - FRAME_OVERHEAD) {
        Frame { kind: FrameKind::Body, channel: CHANNEL, payload }.encode(out);
    }
}

impl Client {
    /// For a connection that is open already, or that [`Client::greet`] opens next.
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            discard: 0,
            frame_max: FRAME_MAX,
            blocked: false,
            is_leveret: false,
            cluster_name: None,
            takes_amqp10: false,
        }
    }

    /// Begins the handshake.
    pub async fn greet(&mut self) -> Result<()> {
        self.socket.output.extend(PROTOCOL_HEADER);
        let start = self.reply(|method| {
            let Method::ConnectionStart { properties, .. } = method else { return None };
            let text = |key: &[u8]| Some(String::from_utf8_lossy(properties.get(key)?.as_string()?).into_owned());
            let is_leveret = text(b"platform").is_some_and(|platform| platform.starts_with("leveret "));
            let capabilities = properties.get(b"capabilities").and_then(RawValue::as_table).unwrap_or_default();
            let takes_amqp10 = capabilities.get(crate::client::Client::AMQP10_MESSAGES.as_bytes()).is_some();
            Some((is_leveret, text(b"cluster_name"), takes_amqp10))
        });
        (self.is_leveret, self.cluster_name, self.takes_amqp10) = start.await?;
        Ok(())
    }

    /// The rest of the handshake.
    pub async fn log_in(&mut self, uri: &Uri, properties: &Table) -> Result<()> {
        let (user, password) = uri.credentials();
        let (mechanism, response) =
            if uri.is_external { ("EXTERNAL", String::new()) } else { ("PLAIN", format!("\0{user}\0{password}")) };
        let mut buffer = Vec::new();
        let (properties, response) = (properties.to_raw(&mut buffer), Long(response.as_bytes()));
        self.send(Method::ConnectionStartOk { properties, mechanism, response, locale: b"en_US" });
        let offered = self
            .reply(|method| if let Method::ConnectionTune { frame_max, .. } = method { Some(frame_max) } else { None });
        self.frame_max = [offered.await?, uri.frame_max].into_iter().filter(|&most| most > 0).fold(FRAME_MAX, u32::min);
        ensure!(self.frame_max >= MIN_FRAME_MAX, "the broker's frame_max is less than {MIN_FRAME_MAX}");
        self.send(Method::ConnectionTuneOk {
            channel_max: CHANNEL,
            frame_max: self.frame_max,
            heartbeat: uri.heartbeat,
        });
        if uri.heartbeat > 0 {
            let (mut frame, period) = (Vec::new(), Duration::from_millis(u64::from(uri.heartbeat) * 500));
            Frame { kind: FrameKind::Heartbeat, channel: 0, payload: &[] }.encode(&mut frame);
            self.socket.start_heartbeats(frame, period, 5 * period);
        }
        self.call(Method::ConnectionOpen { vhost: &uri.vhost, reserved: b"", insist: false }).await
    }

    pub async fn open_channel(&mut self) -> Result<()> {
        self.call(Method::ChannelOpen { reserved: b"" }).await
    }

    pub fn send(&mut self, method: Method<'_>) {
        let of_connection = method.id().0 == 10;
        method.encode_frame(if of_connection { 0 } else { CHANNEL }, &mut self.socket.output);
    }

    /// The frames that publish a message, for [`Client::send_frames`].
    pub fn frames(&self, publish: Method<'_>, properties: &[u8], body: &[u8]) -> Vec<u8> {
        let mut frames = Vec::with_capacity(properties.len() + body.len() + 128);
        encode_message(publish, (properties, body), self.frame_max, &mut frames);
        frames
    }

    pub fn publish(&mut self, publish: Method<'_>, properties: &[u8], body: &[u8]) {
        encode_message(publish, (properties, body), self.frame_max, &mut self.socket.output);
    }

    /// A broker closes the connection over a content header that is larger than the agreed frame.
    pub fn check_fit(&self, properties: &[u8]) -> Result<()> {
        let (size, most) = (properties.len(), self.frame_max);
        ensure!(HEADER_START + size <= most as usize, "{size} bytes of properties do not fit in a frame_max of {most}");
        Ok(())
    }

    pub fn send_frames(&mut self, frames: &[u8]) {
        self.socket.output.extend_from_slice(frames);
    }

    /// In bytes.
    pub fn unsent(&self) -> usize {
        self.socket.unsent()
    }

    /// Sends a request, and waits for the method that answers it.
    pub async fn call(&mut self, request: Method<'_>) -> Result<()> {
        self.send(request);
        self.reply(|reply| (reply.name().strip_suffix("_ok") == Some(request.name())).then_some(())).await
    }

    /// Returns the queue's name, and how many messages are ready in it.
    pub async fn declare_queue(&mut self, declare: Method<'_>) -> Result<(String, u32)> {
        self.send(declare);
        let declared = self.reply(|method| match method {
            Method::QueueDeclareOk { queue, messages, .. } => Some((queue.into(), messages)),
            _ => None,
        });
        declared.await
    }

    /// Waits for the next method, which `read` has to recognise.
    pub async fn reply<T>(&mut self, read: impl Fn(Method<'_>) -> Option<T>) -> Result<T> {
        loop {
            if let Some((kind, payload)) = self.take_frame()? {
                ensure!(kind == FrameKind::Method, "the broker sent content that nothing announced");
                let method = Method::decode(&payload)?;
                return read(method).with_context(|| format!("the broker sent an unexpected {}", method.name()));
            }
            self.transfer(true).await?;
        }
    }

    /// Ends once the broker has answered, and so has carried out all that was sent before.
    pub async fn close(&mut self) -> Result<()> {
        self.send(Method::ConnectionClose { code: 200, text: b"Goodbye", class: 0, method: 0 });
        loop {
            match self.take_frame()? {
                Some((FrameKind::Method, payload)) if Method::decode(&payload)? == (Method::ConnectionCloseOk {}) => {
                    return Ok(());
                }
                Some(_) => {}
                None => self.transfer(true).await?,
            }
        }
    }

    /// The next of the frames that have been read, but for those that concern only the client itself.
    /// A content header that is too large comes without its properties.
    pub fn take_frame(&mut self) -> Result<Option<(FrameKind, Bytes)>> {
        if self.discard > 0 {
            let count = self.discard.min(self.socket.input.len());
            self.socket.input.advance(count);
            self.discard -= count;
        }
        loop {
            let frame = match Frame::decode(&self.socket.input, FRAME_MAX as usize) {
                Ok(Some(frame)) => frame,
                Ok(None) => return Ok(None),
                Err(error) => return self.cut_header(error),
            };
            let (kind, size) = (frame.kind, frame.payload.len());
            self.socket.input.advance(FrameStart::SIZE);
            let payload = self.socket.input.split_to(size).freeze();
            self.socket.input.advance(1);
            let closed = |code, text: &[u8], of_channel| {
                Err(Closed { code, text: String::from_utf8_lossy(text).into(), of_channel }.into())
            };
            match (kind == FrameKind::Method).then(|| Method::decode(&payload)).transpose()? {
                Some(Method::ConnectionClose { code, text, .. }) => {
                    self.send(Method::ConnectionCloseOk {});
                    return closed(code, text, false);
                }
                Some(Method::ChannelClose { code, text, .. }) => {
                    self.send(Method::ChannelCloseOk {});
                    return closed(code, text, true);
                }
                Some(Method::ConnectionBlocked { .. }) => self.blocked = true,
                Some(Method::ConnectionUnblocked {}) => self.blocked = false,
                _ if kind == FrameKind::Heartbeat => {}
                _ => return Ok(Some((kind, payload))),
            }
        }
    }

    #[cold]
    fn cut_header(&mut self, error: FrameError) -> Result<Option<(FrameKind, Bytes)>> {
        let (FrameError::TooLarge { size, .. }, Ok(Some(FrameStart { kind: FrameKind::Header, .. }))) =
            (&error, FrameStart::decode(&self.socket.input))
        else {
            return Err(error).context("the peer does not speak AMQP 0-9-1");
        };
        let Some(start) = self.socket.input[FrameStart::SIZE..].get(..HEADER_START) else { return Ok(None) };
        self.discard = size + FRAME_OVERHEAD;
        Ok(Some((FrameKind::Header, Bytes::copy_from_slice(start))))
    }

    /// See [`Socket::transfer`].
    pub async fn transfer(&mut self, listens: bool) -> Result<()> {
        self.socket.transfer(listens).await
    }
}
