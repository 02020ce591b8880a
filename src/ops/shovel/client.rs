//! An AMQP 0-9-1 client with one channel: as much of one as a shovel needs.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep};

use super::uri::Uri;
use crate::exception::ReplyCode;
use crate::message::Table;
use crate::transport::Transport;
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
const READ_SIZE: usize = 64 * 1024;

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
    transport: Box<dyn Transport>,
    input: BytesMut,
    /// How much input is still to be discarded, of a content header that is too large.
    discard: usize,
    output: Vec<u8>,
    /// How much of the output has been written.
    written: usize,
    /// Whether the transport may still hold written bytes back, as TLS does.
    unflushed: bool,
    frame_max: u32,
    heartbeat: Option<Heartbeat>,
    /// Whether the broker has said that an alarm holds publishers back.
    pub blocked: bool,
    /// Whether the broker has said so in the handshake.
    pub is_leveret: bool,
}

/// Its timer fires twice in each heartbeat interval.
struct Heartbeat {
    period: Duration,
    timer: Pin<Box<Sleep>>,
    /// For how many periods nothing has been heard.
    silent: u8,
}

impl Client {
    /// For a connection that is open already, or that [`Client::greet`] opens next.
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self {
            transport,
            input: BytesMut::new(),
            discard: 0,
            output: Vec::new(),
            written: 0,
            unflushed: false,
            frame_max: FRAME_MAX,
            heartbeat: None,
            blocked: false,
            is_leveret: false,
        }
    }

    /// Begins the handshake.
    pub async fn greet(&mut self) -> Result<()> {
        self.output.extend(PROTOCOL_HEADER);
        let start = self.reply(|method| {
            let Method::ConnectionStart { properties, .. } = method else { return None };
            let platform = properties.get(b"platform").and_then(|platform| platform.as_string());
            Some(platform.is_some_and(|platform| platform.starts_with(b"leveret ")))
        });
        self.is_leveret = start.await?;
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
        let period = Duration::from_millis(u64::from(uri.heartbeat) * 500);
        self.heartbeat = (!period.is_zero()).then(|| Heartbeat { period, timer: Box::pin(sleep(period)), silent: 0 });
        self.call(Method::ConnectionOpen { vhost: &uri.vhost, reserved: b"", insist: false }).await
    }

    pub async fn open_channel(&mut self) -> Result<()> {
        self.call(Method::ChannelOpen { reserved: b"" }).await
    }

    pub fn send(&mut self, method: Method<'_>) {
        let of_connection = method.id().0 == 10;
        method.encode_frame(if of_connection { 0 } else { CHANNEL }, &mut self.output);
    }

    /// The frames that publish a message, for [`Client::send_frames`].
    pub fn frames(&self, publish: Method<'_>, properties: &[u8], body: &[u8]) -> Vec<u8> {
        let mut frames = Vec::with_capacity(properties.len() + body.len() + 128);
        publish.encode_frame(CHANNEL, &mut frames);
        ContentHeader { class: ContentHeader::BASIC, body_size: body.len() as u64, properties }
            .encode_frame(CHANNEL, &mut frames);
        for payload in body.chunks(self.frame_max as usize - FRAME_OVERHEAD) {
            Frame { kind: FrameKind::Body, channel: CHANNEL, payload }.encode(&mut frames);
        }
        frames
    }

    /// A broker closes the connection over a content header that is larger than the agreed frame.
    pub fn check_fit(&self, properties: &[u8]) -> Result<()> {
        let (size, most) = (properties.len(), self.frame_max);
        ensure!(HEADER_START + size <= most as usize, "{size} bytes of properties do not fit in a frame_max of {most}");
        Ok(())
    }

    pub fn send_frames(&mut self, frames: &[u8]) {
        self.output.extend_from_slice(frames);
    }

    /// In bytes.
    pub fn unsent(&self) -> usize {
        self.output.len() - self.written
    }

    /// Sends a request, and waits for the method that answers it.
    pub async fn call(&mut self, request: Method<'_>) -> Result<()> {
        self.send(request);
        self.reply(|reply| (reply.name().strip_suffix("_ok") == Some(request.name())).then_some(())).await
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
            let count = self.discard.min(self.input.len());
            self.input.advance(count);
            self.discard -= count;
        }
        loop {
            let frame = match Frame::decode(&self.input, FRAME_MAX as usize) {
                Ok(Some(frame)) => frame,
                Ok(None) => return Ok(None),
                Err(error) => return self.cut_header(error),
            };
            let (kind, size) = (frame.kind, frame.payload.len());
            self.input.advance(FrameStart::SIZE);
            let payload = self.input.split_to(size).freeze();
            self.input.advance(1);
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
            (&error, FrameStart::decode(&self.input))
        else {
            return Err(error).context("the peer does not speak AMQP 0-9-1");
        };
        let Some(start) = self.input[FrameStart::SIZE..].get(..HEADER_START) else { return Ok(None) };
        self.discard = size + FRAME_OVERHEAD;
        Ok(Some((FrameKind::Header, Bytes::copy_from_slice(start))))
    }

    /// Resolves once anything has been written or, if it `listens`, read. Nothing is lost if it is dropped.
    pub async fn transfer(&mut self, listens: bool) -> Result<()> {
        poll_fn(|context| {
            self.beat(listens, context)?;
            let (read, wrote) = (listens && self.read(context)?, self.write(context));
            // A broker that has hung up may have said why, so what was read counts for more than a failed write.
            if read || wrote? { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    fn read(&mut self, context: &mut Context<'_>) -> Result<bool> {
        self.input.reserve(READ_SIZE);
        match pin!(self.transport.read_buf(&mut self.input)).poll(context)? {
            Poll::Pending => return Ok(false),
            Poll::Ready(0) => bail!("the broker hung up"),
            Poll::Ready(_) => self.heartbeat.iter_mut().for_each(|heartbeat| heartbeat.silent = 0),
        }
        Ok(true)
    }

    fn write(&mut self, context: &mut Context<'_>) -> Result<bool> {
        let mut wrote = false;
        if self.unsent() > 0
            && let Poll::Ready(size) =
                Pin::new(&mut self.transport).poll_write(context, &self.output[self.written..])?
        {
            ensure!(size > 0, "the broker hung up");
            (self.written, self.unflushed, wrote) = (self.written + size, true, true);
            if self.written >= self.unsent() {
                self.output.drain(..std::mem::take(&mut self.written));
                self.output.shrink_to(4 * READ_SIZE);
            }
        }
        if self.unflushed {
            self.unflushed = Pin::new(&mut self.transport).poll_flush(context)?.is_pending();
        }
        Ok(wrote)
    }

    fn beat(&mut self, listens: bool, context: &mut Context<'_>) -> Result<()> {
        let Some(Heartbeat { period, timer, silent }) = &mut self.heartbeat else { return Ok(()) };
        while timer.as_mut().poll(context).is_ready() {
            timer.as_mut().reset(Instant::now() + *period);
            *silent = if listens { *silent + 1 } else { 0 };
            ensure!(*silent <= 5, "missed heartbeats from the broker");
            if self.output.is_empty() {
                Frame { kind: FrameKind::Heartbeat, channel: 0, payload: &[] }.encode(&mut self.output);
            }
        }
        Ok(())
    }
}
