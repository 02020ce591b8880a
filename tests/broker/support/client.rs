//! A blocking client on a bare socket. It decodes with lapin's parser, never with the broker's own.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use lapin::protocol::basic::{AMQPMethod as Basic, parse_properties};
use lapin::protocol::channel::AMQPMethod as Channel;
use lapin::protocol::connection::{AMQPMethod as Connection, Start};
use lapin::protocol::queue::{AMQPMethod as Queue, DeclareOk};
use lapin::protocol::{AMQPClass, parse_class};
use tokio_rustls::rustls::{ClientConnection, StreamOwned};

use super::*;

/// How the broker ended something: `"channel 404 NOT_FOUND - …"`, `"connection 501 …"` or `"EOF"`.
pub type Outcome<T> = Result<T, String>;

#[derive(Clone, Copy)]
pub struct Tune {
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat: u16,
    /// Whether the client lists the capabilities of a modern one.
    pub capable: bool,
}

impl Default for Tune {
    fn default() -> Self {
        Self { channel_max: 2047, frame_max: 131_072, heartbeat: 0, capable: true }
    }
}

/// A socket, or TLS on one.
pub trait Stream: Read + Write + Send {
    fn tcp(&mut self) -> &mut TcpStream;
}

impl Stream for TcpStream {
    fn tcp(&mut self) -> &mut TcpStream {
        self
    }
}

impl Stream for StreamOwned<ClientConnection, TcpStream> {
    fn tcp(&mut self) -> &mut TcpStream {
        &mut self.sock
    }
}

pub struct Client {
    socket: BufReader<Box<dyn Stream>>,
    frame_max: usize,
    /// Where requests go.
    pub channel: u16,
    /// The class and method that the broker blamed in its last close.
    pub blamed: (u16, u16),
    pub deliveries: VecDeque<Delivery>,
    pub returns: Vec<Delivery>,
    pub cancelled: Vec<String>,
    /// The reason for each `connection.blocked`, and "unblocked".
    pub notices: Vec<String>,
    /// Each confirmed publish's number, and whether it was acked.
    pub verdicts: BTreeMap<u64, bool>,
    fetched: Option<Delivery>,
}

/// Frames and the handshake.
impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        Self::connect_through(address, |socket| socket)
    }

    pub fn connect_through<S: Stream + 'static>(address: SocketAddr, layer: impl FnOnce(TcpStream) -> S) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self {
            socket: BufReader::new(Box::new(layer(socket))),
            frame_max: 4096,
            channel: 0,
            blamed: (0, 0),
            deliveries: VecDeque::new(),
            returns: Vec::new(),
            cancelled: Vec::new(),
            notices: Vec::new(),
            verdicts: BTreeMap::new(),
            fetched: None,
        }
    }

    pub fn greet(&mut self) -> Start {
        self.write(b"AMQP\0\0\x09\x01");
        match self.reply() {
            Ok(AMQPClass::Connection(Connection::Start(start))) => start,
            other => panic!("{other:?}"),
        }
    }

    pub fn handshake(&mut self, tune: Tune, vhost: &str) -> Outcome<()> {
        self.greet();
        self.log_in("PLAIN", b"\0guest\0guest", tune, vhost)
    }

    /// The handshake from `connection.start-ok` on.
    pub fn log_in(&mut self, mechanism: &str, response: &[u8], tune: Tune, vhost: &str) -> Outcome<()> {
        let properties =
            json!({"capabilities": {"consumer_cancel_notify": tune.capable, "connection.blocked": tune.capable}});
        self.call(start_ok(&properties, mechanism, response))?;
        let tune_ok = Request::new(10, 31).short(tune.channel_max).long(tune.frame_max);
        self.send(&tune_ok.short(tune.heartbeat));
        self.call(connection_open(vhost))?;
        self.frame_max = tune.frame_max as usize;
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8]) {
        // If the broker has hung up, the next read shows it, after whatever it said first.
        let _ = self.socket.get_mut().write_all(bytes);
    }

    /// Repeats `bytes` until the broker stops reading.
    pub fn write_until_unread(&mut self, bytes: &[u8]) {
        let socket = self.socket.get_mut().tcp();
        socket.set_write_timeout(Some(std::time::Duration::from_millis(300))).unwrap();
        let error = (0..(100 << 20) / bytes.len()).find_map(|_| socket.write_all(bytes).err());
        assert_eq!(error.expect("the broker reads on and on").kind(), ErrorKind::WouldBlock);
    }

    pub fn send(&mut self, request: &Request) {
        self.write(&request.frames(self.channel, self.frame_max));
    }

    pub fn read(&mut self, count: usize) -> Outcome<Vec<u8>> {
        let mut bytes = vec![0; count];
        match self.socket.read_exact(&mut bytes) {
            Ok(()) => Ok(bytes),
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("the broker is silent"),
            Err(_) => Err("EOF".into()),
        }
    }

    /// The next frame's type, channel and payload.
    pub fn frame(&mut self) -> Outcome<(u8, u16, Vec<u8>)> {
        let head = self.read(7)?;
        let size = u32::from_be_bytes(head[3..].try_into().unwrap()) as usize;
        assert!(size + 8 <= self.frame_max, "a frame of {size} bytes");
        let mut payload = self.read(size + 1)?;
        assert_eq!(payload.pop(), Some(0xCE));
        Ok((head[0], u16::from_be_bytes([head[1], head[2]]), payload))
    }

    fn content(&mut self, exchange: impl ToString, key: impl ToString) -> Outcome<Delivery> {
        let (kind, _, header) = self.frame()?;
        assert_eq!(kind, HEADER);
        let size = u64::from_be_bytes(header[4..12].try_into().unwrap());
        let (rest, properties) = parse_properties(&header[12..]).unwrap();
        assert!(rest.is_empty());
        let mut body = Vec::new();
        while body.len() as u64 != size {
            let (kind, _, part) = self.frame()?;
            assert_eq!(kind, BODY);
            body.extend(part);
        }
        let (exchange, key) = (exchange.to_string(), key.to_string());
        Ok(Delivery { exchange, key, properties, body, ..Delivery::default() })
    }

    fn record_verdict(&mut self, tag: u64, multiple: bool, acked: bool) {
        assert_eq!(self.verdicts.insert(tag, acked), None, "two verdicts on publish {tag}");
        if multiple {
            for earlier in 1..tag {
                self.verdicts.entry(earlier).or_insert(acked);
            }
        }
    }

    /// Reads one method. What the broker sends unasked is filed, and a reply is returned.
    fn step(&mut self) -> Outcome<Option<AMQPClass>> {
        let (kind, channel, payload) = self.frame()?;
        if kind == HEARTBEAT {
            return Ok(None);
        }
        assert_eq!(kind, METHOD);
        let (rest, method) = parse_class(&payload[..]).unwrap();
        assert!(rest.is_empty());
        match &method {
            AMQPClass::Connection(Connection::Close(close)) => {
                self.blamed = (close.class_id, close.method_id);
                self.write(&Request::new(10, 51).frame(0));
                return Err(format!("connection {} {}", close.reply_code, close.reply_text));
            }
            AMQPClass::Channel(Channel::Close(close)) => {
                assert_eq!(channel, self.channel);
                self.blamed = (close.class_id, close.method_id);
                return Err(format!("channel {} {}", close.reply_code, close.reply_text));
            }
            AMQPClass::Basic(Basic::Deliver(deliver)) => {
                let delivery = Delivery {
                    consumer: deliver.consumer_tag.to_string(),
                    tag: deliver.delivery_tag,
                    redelivered: deliver.redelivered,
                    ..self.content(&deliver.exchange, &deliver.routing_key)?
                };
                self.deliveries.push_back(delivery);
            }
            AMQPClass::Basic(Basic::GetOk(got)) => {
                self.fetched = Some(Delivery {
                    tag: got.delivery_tag,
                    redelivered: got.redelivered,
                    ..self.content(&got.exchange, &got.routing_key)?
                });
                return Ok(Some(method));
            }
            AMQPClass::Basic(Basic::Return(returned)) => {
                assert_eq!((returned.reply_code, returned.reply_text.as_str()), (312, "NO_ROUTE"));
                let message = self.content(&returned.exchange, &returned.routing_key)?;
                self.returns.push(message);
            }
            AMQPClass::Basic(Basic::Ack(ack)) => self.record_verdict(ack.delivery_tag, ack.multiple, true),
            AMQPClass::Basic(Basic::Nack(nack)) => self.record_verdict(nack.delivery_tag, nack.multiple, false),
            AMQPClass::Basic(Basic::Cancel(cancel)) => self.cancelled.push(cancel.consumer_tag.to_string()),
            AMQPClass::Connection(Connection::Blocked(blocked)) => self.notices.push(blocked.reason.to_string()),
            AMQPClass::Connection(Connection::Unblocked(_)) => self.notices.push("unblocked".into()),
            _ => return Ok(Some(method)),
        }
        Ok(None)
    }

    pub fn reply(&mut self) -> Outcome<AMQPClass> {
        loop {
            if let Some(reply) = self.step()? {
                return Ok(reply);
            }
        }
    }

    pub fn call(&mut self, request: Request) -> Outcome<AMQPClass> {
        self.send(&request);
        self.reply()
    }

    #[track_caller]
    pub fn read_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            assert_eq!(self.step(), Ok(None));
        }
    }
}

/// What tests do on an open connection.
impl Client {
    #[track_caller]
    pub fn open_channel(&mut self, channel: u16) {
        self.channel = channel;
        self.call(channel_open()).unwrap();
    }

    /// Closes the channel and opens it afresh.
    #[track_caller]
    pub fn reopen(&mut self) {
        self.run([channel_close(), channel_open()]);
    }

    /// Sends the requests, and returns once the broker has dealt with them all.
    pub fn attempt(&mut self, requests: impl IntoIterator<Item = Request>) -> Outcome<()> {
        let mut answered = true;
        for request in requests {
            self.send(&request);
            answered = request.has_reply();
            if answered {
                self.reply()?;
            }
        }
        if !answered {
            // Turning on what is on changes nothing, and is answered in its turn.
            self.call(flow())?;
        }
        Ok(())
    }

    #[track_caller]
    pub fn run(&mut self, requests: impl IntoIterator<Item = Request>) {
        self.attempt(requests).unwrap();
    }

    /// Publishes each word of `bodies` to the queue.
    #[track_caller]
    pub fn fill(&mut self, queue: &str, bodies: &str) {
        self.run(bodies.split_whitespace().map(|body| put(queue, body)));
    }

    #[track_caller]
    pub fn declare(&mut self, request: Request) -> DeclareOk {
        match self.call(request) {
            Ok(AMQPClass::Queue(Queue::DeclareOk(declared))) => declared,
            other => panic!("{other:?}"),
        }
    }

    /// The number of messages that a purge, a delete or a get reports.
    #[track_caller]
    pub fn count(&mut self, request: Request) -> u32 {
        match self.call(request) {
            Ok(AMQPClass::Queue(Queue::PurgeOk(ok))) => ok.message_count,
            Ok(AMQPClass::Queue(Queue::DeleteOk(ok))) => ok.message_count,
            Ok(AMQPClass::Basic(Basic::GetOk(ok))) => ok.message_count,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn ready(&mut self, name: &str) -> u32 {
        self.declare(queue(name).with(Passive)).message_count
    }

    #[track_caller]
    pub fn await_ready(&mut self, name: &str, count: u32) {
        eventually(count, || self.ready(name));
    }

    /// Whether what `declaration` names exists. The channel is opened afresh if it does not.
    #[track_caller]
    pub fn exists(&mut self, declaration: Request) -> bool {
        let Err(refusal) = self.call(declaration.with(Passive)) else { return true };
        assert!(refusal.starts_with("channel 404"), "{refusal}");
        self.run([channel_close_ok(), channel_open()]);
        false
    }

    /// Gets a message, which stays unacknowledged.
    #[track_caller]
    pub fn fetch(&mut self, queue: &str) -> Delivery {
        eventually(true, || self.try_fetch(get(queue)));
        self.fetched.take().unwrap()
    }

    /// Gets every ready message, with no acknowledgement needed.
    #[track_caller]
    pub fn fetch_all(&mut self, queue: &str) -> Vec<Delivery> {
        let mut all = Vec::new();
        while self.try_fetch(get(queue).with(NoAck)) {
            all.extend(self.fetched.take());
        }
        all
    }

    /// Empties the queue and returns the [`summary`] of what it held.
    #[track_caller]
    pub fn drain(&mut self, queue: &str) -> String {
        summary(&self.fetch_all(queue))
    }

    #[track_caller]
    fn try_fetch(&mut self, get: Request) -> bool {
        matches!(self.call(get).unwrap(), AMQPClass::Basic(Basic::GetOk(_)))
    }

    /// Waits for that many deliveries to consumers.
    #[track_caller]
    pub fn receive(&mut self, count: usize) -> Vec<Delivery> {
        self.read_until(|client| client.deliveries.len() >= count);
        self.deliveries.drain(..count).collect()
    }

    /// Checks the [`summary`] of the next deliveries, and that no other has come with them.
    #[track_caller]
    pub fn expect(&mut self, expected: &str) {
        self.read_until(|client| client.deliveries.len() >= expected.split_whitespace().count());
        self.run([flow()]);
        assert_eq!(summary(&Vec::from_iter(self.deliveries.drain(..))), expected);
    }

    /// Waits for the verdicts on the first `count` publishes, and tells which were acked.
    #[track_caller]
    pub fn confirms(&mut self, count: usize) -> Vec<bool> {
        self.read_until(|client| client.verdicts.len() >= count);
        assert!(self.verdicts.keys().copied().eq(1..=count as u64), "{:?}", self.verdicts);
        self.verdicts.values().copied().collect()
    }

    /// Returns once the broker has seen that many milliseconds pass.
    #[track_caller]
    pub fn outlast(&mut self, millis: u32) {
        let timer = queue("timer").args(dead_letters_to("rung", json!({})));
        self.run([timer, queue("rung"), put("timer", "").expiration(&millis.to_string())]);
        eventually(1, || self.count(purge("rung")));
    }
}
