//! A blocking client quick enough that the broker is what gets measured.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use leveret::message::{Properties, RawTable, Table};
use leveret::wire::{ContentHeader, Frame, FrameKind, Long, Method, Method::*, PROTOCOL_HEADER};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, StreamOwned};

pub const FRAME_MAX: usize = 128 << 10;
const TIMEOUT: Duration = Duration::from_secs(120);

/// Where a broker is, and who logs in there.
#[derive(Clone)]
pub struct Login {
    pub address: SocketAddr,
    pub user: String,
    pub password: String,
    pub vhost: String,
}

impl Login {
    pub fn guest(address: SocketAddr) -> Self {
        Self { address, user: "guest".into(), password: "guest".into(), vhost: "/".into() }
    }
}

/// A message whose body starts with its serial number.
#[derive(Clone, Copy)]
pub struct Letter {
    pub serial: u64,
    pub size: usize,
    pub persistent: bool,
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub struct Client {
    pub socket: TcpStream,
    stream: Box<dyn Stream>,
    /// The one that methods are sent on, which follows the last frame that came.
    pub channel: u16,
    /// Whether each frame is a write of its own, as in most libraries.
    pub unbuffered: bool,
    /// Written when it is large, and before any read.
    pub output: Vec<u8>,
    /// What has been read and not yet taken is `input[start..end]`.
    input: Vec<u8>,
    start: usize,
    end: usize,
    published: u64,
    confirmed: u64,
}

impl Client {
    /// Logs in, and opens a channel.
    pub fn connect(address: SocketAddr) -> Self {
        Self::connect_with(address, None)
    }

    pub fn connect_with(address: SocketAddr, tls: Option<Arc<ClientConfig>>) -> Self {
        Self::log_in(&Login::guest(address), tls)
    }

    /// Waits for each of the broker's answers, as client libraries do.
    pub fn log_in(Login { address, user, password, vhost }: &Login, tls: Option<Arc<ClientConfig>>) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(TIMEOUT)).unwrap();
        let stream: Box<dyn Stream> = match (tls, socket.try_clone().unwrap()) {
            (None, plain) => Box::new(plain),
            (Some(tls), plain) => {
                Box::new(StreamOwned::new(ClientConnection::new(tls, "localhost".try_into().unwrap()).unwrap(), plain))
            }
        };
        let mut client = Self {
            socket,
            stream,
            channel: 0,
            unbuffered: false,
            output: PROTOCOL_HEADER.to_vec(),
            input: vec![0; 1024],
            start: 0,
            end: 0,
            published: 0,
            confirmed: 0,
        };
        client.method();
        let plain = format!("\0{user}\0{password}");
        let (properties, response) = (RawTable::default(), Long(plain.as_bytes()));
        client.call(ConnectionStartOk { properties, mechanism: "PLAIN", response, locale: b"en_US" });
        client.send(ConnectionTuneOk { channel_max: 2047, frame_max: FRAME_MAX as u32, heartbeat: 0 });
        client.call(ConnectionOpen { vhost, reserved: b"", insist: false });
        client.open(1);
        client
    }

    pub fn open(&mut self, channel: u16) {
        self.channel = channel;
        self.call(ChannelOpen { reserved: b"" });
    }

    pub fn close(mut self) {
        ConnectionClose { code: 200, text: b"", class: 0, method: 0 }.encode_frame(0, &mut self.output);
        while !matches!(self.method(), ConnectionCloseOk {}) {}
    }

    pub fn send(&mut self, method: Method<'_>) {
        method.encode_frame(self.channel, &mut self.output);
        self.frame_done();
    }

    fn frame_done(&mut self) {
        if self.unbuffered || self.output.len() > FRAME_MAX {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        self.stream.write_all(&self.output).and_then(|()| self.stream.flush()).unwrap();
        self.output.clear();
    }

    /// Writes the output and then reads once. Returns false at the end of the input.
    pub fn read(&mut self) -> bool {
        self.flush();
        if self.end == self.input.len() && self.end < 4 * FRAME_MAX {
            self.input.resize(2 * self.end, 0);
        }
        self.input.copy_within(self.start..self.end, 0);
        self.end -= std::mem::take(&mut self.start);
        let size = self.stream.read(&mut self.input[self.end..]).unwrap();
        self.end += size;
        size > 0
    }

    /// The next frame, if all of it has been read.
    #[inline]
    pub fn take_frame(&mut self) -> Option<Frame<'_>> {
        let frame = Frame::decode(&self.input[self.start..self.end], FRAME_MAX).unwrap()?;
        self.start += frame.size();
        self.channel = if frame.channel == 0 { self.channel } else { frame.channel };
        Some(frame)
    }

    fn has_frame(&self) -> bool {
        Frame::decode(&self.input[self.start..self.end], FRAME_MAX).unwrap().is_some()
    }

    fn frame(&mut self) -> Frame<'_> {
        while !self.has_frame() {
            assert!(self.read(), "the broker hung up");
        }
        self.take_frame().unwrap()
    }

    /// Skips heartbeats and content.
    pub fn method(&mut self) -> Method<'_> {
        let size = loop {
            if let Frame { kind: FrameKind::Method, payload, .. } = self.frame() {
                break payload.len();
            }
        };
        match Method::decode(&self.input[self.start - 1 - size..self.start - 1]).unwrap() {
            ChannelClose { text, .. } | ConnectionClose { text, .. } => panic!("{}", text.escape_ascii()),
            method => method,
        }
    }

    pub fn call(&mut self, method: Method<'_>) -> Method<'_> {
        self.send(method);
        self.method()
    }

    /// Declares a durable queue, and returns how many messages are ready.
    pub fn declare(&mut self, queue: &str) -> u64 {
        self.declare_with(queue, false, &Table::default())
    }

    pub fn declare_with(&mut self, queue: &str, exclusive: bool, arguments: &Table) -> u64 {
        let ([passive, auto_delete, no_wait], durable, mut buffer) = ([false; 3], !exclusive, Vec::new());
        let arguments = arguments.to_raw(&mut buffer);
        match self.call(QueueDeclare { ticket: 0, queue, passive, durable, exclusive, auto_delete, no_wait, arguments })
        {
            QueueDeclareOk { messages, .. } => messages.into(),
            other => panic!("{other:?}"),
        }
    }

    /// Declares a durable queue, and asks for no answer.
    pub fn declare_without_waiting(&mut self, queue: &str) {
        let ([passive, exclusive, auto_delete], [durable, no_wait]) = ([false; 3], [true; 2]);
        let arguments = RawTable::default();
        self.send(QueueDeclare { ticket: 0, queue, passive, durable, exclusive, auto_delete, no_wait, arguments });
    }

    pub fn delete(&mut self, queue: &str) {
        self.call(QueueDelete { ticket: 0, queue, if_unused: false, if_empty: false, no_wait: false });
    }

    pub fn confirming(mut self) -> Self {
        self.call(ConfirmSelect { no_wait: false });
        self
    }

    pub fn bind(&mut self, queue: &str, exchange: &str, routing_key: &str, no_wait: bool) {
        let bind = QueueBind { ticket: 0, queue, exchange, routing_key, no_wait, arguments: RawTable::default() };
        if no_wait { self.send(bind) } else { _ = self.call(bind) }
    }

    pub fn publish(&mut self, exchange: &str, key: &str, Letter { serial, size, persistent }: Letter) {
        let properties = &Properties { delivery_mode: persistent.then_some(2), ..Properties::default() }.encode();
        let mut body = vec![b'.'; size];
        body[..8].copy_from_slice(&serial.to_be_bytes());
        self.publish_as(exchange, key, properties, &body);
    }

    pub fn publish_as(&mut self, exchange: &str, key: &str, properties: &[u8], body: &[u8]) {
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
        self.send(BasicPublish { ticket: 0, exchange, routing_key, mandatory: false, immediate: false });
        ContentHeader { class: ContentHeader::BASIC, body_size: body.len() as u64, properties }
            .encode_frame(self.channel, &mut self.output);
        self.frame_done();
        for payload in body.chunks(FRAME_MAX - 8) {
            Frame { kind: FrameKind::Body, channel: self.channel, payload }.encode(&mut self.output);
            self.frame_done();
        }
        self.published += 1;
    }

    /// Writes the frames of this many messages at once.
    pub fn publish_frames(&mut self, frames: &[u8], messages: u64) {
        self.flush();
        self.stream.write_all(frames).unwrap();
        self.published += messages;
    }

    pub fn await_confirms(&mut self) {
        self.await_room(1);
    }

    /// Waits until fewer than `window` messages are unconfirmed, and returns how many more fit in it.
    pub fn await_room(&mut self, window: u64) -> u64 {
        while self.published - self.confirmed >= window || self.confirmed < self.published && self.has_frame() {
            self.confirmed = match self.method() {
                BasicAck { delivery_tag, .. } => delivery_tag,
                other => panic!("{other:?}"),
            }
        }
        window - (self.published - self.confirmed)
    }

    /// A prefetch of 0 is no limit.
    pub fn qos(&mut self, prefetch_count: u16) {
        self.call(BasicQos { prefetch_size: 0, prefetch_count, global: false });
    }

    pub fn consume(&mut self, queue: &str) {
        self.consume_as(queue, queue);
    }

    pub fn consume_as(&mut self, queue: &str, consumer_tag: &str) {
        let ([no_local, no_ack, exclusive], arguments) = ([false; 3], RawTable::default());
        self.send(BasicConsume {
            ticket: 0,
            queue,
            consumer_tag,
            no_local,
            no_ack,
            exclusive,
            no_wait: true,
            arguments,
        });
    }

    /// The next delivery's tag and serial number.
    pub fn receive(&mut self) -> (u64, u64) {
        let BasicDeliver { delivery_tag, .. } = self.method() else { panic!("expected a delivery") };
        self.frame();
        (delivery_tag, u64::from_be_bytes(*self.frame().payload.first_chunk().unwrap()))
    }

    pub fn ack(&mut self, delivery_tag: u64, multiple: bool) {
        self.send(BasicAck { delivery_tag, multiple });
    }
}
