//! One link whose messages are bytes, which a client library would decode and encode anew. Frames are fe2o3-amqp's.

use std::io::{Read, Write};
use std::net::TcpStream;

use leveret::message::amqp10::Value as V;
use serde_amqp::Value::{self as Theirs, *};
use serde_amqp::described;
use serde_amqp::descriptor::Descriptor;

use crate::support::{Broker, PATIENCE, Value, json};

pub const ACCEPTED: u64 = 0x24;
pub const REJECTED: u64 = 0x25;
pub const RELEASED: u64 = 0x26;
const SASL_INIT: u64 = 0x41;
const SASL_OUTCOME: u64 = 0x44;
const OPEN: u64 = 0x10;
const BEGIN: u64 = 0x11;
const ATTACH: u64 = 0x12;
const FLOW: u64 = 0x13;
const TRANSFER: u64 = 0x14;
const DISPOSITION: u64 = 0x15;
const DETACH: u64 = 0x16;
const CLOSE: u64 = 0x18;
const SOURCE: u64 = 0x28;
const TARGET: u64 = 0x29;
const WINDOW: Theirs = Uint(1 << 20);

fn composite(code: u64, fields: impl Into<Vec<Theirs>>) -> Theirs {
    Described(Box::new(described::Described { descriptor: Descriptor::Code(code), value: List(fields.into()) }))
}

fn parts(value: Theirs) -> (u64, Theirs) {
    let Described(inner) = value else { panic!("{value:?} is not described") };
    (if let Descriptor::Code(code) = inner.descriptor { code } else { 0 }, inner.value)
}

/// The content of the first section, and the rest. fe2o3-amqp cannot read an array of maps, such as `x-opt-deaths`.
fn section(bytes: &[u8]) -> (Value, &[u8]) {
    let (value, rest) = V::decode(bytes).unwrap();
    (shown(value.as_described().unwrap().value()), rest)
}

/// The fields of the frame that has ended a link, as text.
type Ending = std::string::String;

pub struct Peer {
    socket: TcpStream,
    deliveries: u32,
}

impl Peer {
    pub fn sender(broker: &Broker, address: &str) -> Self {
        Self::try_sender(broker, address).unwrap()
    }

    pub fn try_sender(broker: &Broker, address: &str) -> Result<Self, Ending> {
        let mut peer =
            Self::attach(broker, false, [composite(SOURCE, []), composite(TARGET, [String(address.into())])]);
        peer.expect(FLOW).map(|_| peer)
    }

    pub fn receiver(broker: &Broker, queue: &str) -> Self {
        let source = [String(format!("/queues/{queue}"))];
        let mut peer = Self::attach(broker, true, [composite(SOURCE, source), composite(TARGET, [])]);
        peer.expect(ATTACH).unwrap();
        peer
    }

    fn attach(broker: &Broker, is_receiver: bool, [source, target]: [Theirs; 2]) -> Self {
        let mut peer = Self { socket: TcpStream::connect(broker.address).unwrap(), deliveries: 0 };
        peer.socket.set_read_timeout(Some(PATIENCE)).unwrap();
        peer.socket.set_nodelay(true).unwrap();
        peer.greet(b"AMQP\x03\x01\0\0");
        peer.write(SASL_INIT, [Symbol("PLAIN".into()), Binary(b"\0guest\0guest".to_vec().into())], &[]);
        peer.expect(SASL_OUTCOME).unwrap();
        peer.greet(b"AMQP\0\x01\0\0");
        peer.write(OPEN, [String("conversions".into())], &[]);
        peer.write(BEGIN, [Null, Uint(0), WINDOW, WINDOW], &[]);
        let link =
            [String("link".into()), Uint(0), Bool(is_receiver), Ubyte(0), Null, source, target, Null, Null, Uint(0)];
        peer.write(ATTACH, link, &[]);
        peer
    }

    fn greet(&mut self, header: &[u8; 8]) {
        let mut answer = [0; 8];
        self.socket.write_all(header).and_then(|()| self.socket.read_exact(&mut answer)).unwrap();
        assert_eq!(&answer, header);
    }

    fn write(&mut self, code: u64, fields: impl Into<Vec<Theirs>>, payload: &[u8]) {
        let body = serde_amqp::to_vec(&composite(code, fields)).unwrap();
        let size = (8 + body.len() + payload.len()) as u32;
        let frame = [&size.to_be_bytes()[..], &[2, (code == SASL_INIT).into(), 0, 0], &body, payload].concat();
        self.socket.write_all(&frame).unwrap();
    }

    /// The fields and the payload of the next such frame, or else the frame that ends the link.
    fn expect(&mut self, wanted: u64) -> Result<(Vec<Theirs>, Vec<u8>), Ending> {
        loop {
            let mut start = [0; 8];
            self.socket.read_exact(&mut start).unwrap();
            let mut body = vec![0; u32::from_be_bytes(*start.first_chunk().unwrap()) as usize - 8];
            self.socket.read_exact(&mut body).unwrap();
            if body.is_empty() {
                continue;
            }
            let payload = V::decode(&body).unwrap().1;
            match parts(serde_amqp::from_slice(&body[..body.len() - payload.len()]).unwrap()) {
                (code, List(fields)) if code == wanted => return Ok((fields, payload.into())),
                (DETACH..=CLOSE, fields) => return Err(format!("{fields:?}")),
                _ => {}
            }
        }
    }

    /// Returns the outcome.
    #[track_caller]
    pub fn send(&mut self, message: &[u8]) -> u64 {
        self.try_send(message).unwrap()
    }

    pub fn try_send(&mut self, message: &[u8]) -> Result<u64, Ending> {
        let mut pieces = message.chunks(60_000).peekable();
        while let Some(piece) = pieces.next() {
            let (id, tag, more) = (Uint(self.deliveries), Binary(vec![1].into()), Bool(pieces.peek().is_some()));
            self.write(TRANSFER, [Uint(0), id, tag, Uint(0), Bool(false), more], piece);
        }
        self.deliveries += 1;
        Ok(parts(self.expect(DISPOSITION)?.0.swap_remove(4)).0)
    }

    /// Receives one message and settles it. The broker has seen that once this returns.
    #[track_caller]
    pub fn take(mut self, outcome: u64) -> Received {
        self.write(FLOW, [Uint(0), WINDOW, Uint(0), WINDOW, Uint(0), Uint(0), Uint(1)], &[]);
        let ((first, mut bytes), is_last) =
            (self.expect(TRANSFER).unwrap(), |fields: &[Theirs]| fields.get(5) != Some(&Bool(true)));
        let mut is_whole = is_last(&first);
        while !is_whole {
            let (fields, payload) = self.expect(TRANSFER).unwrap();
            bytes.extend(payload);
            is_whole = is_last(&fields);
        }
        self.write(DISPOSITION, [Bool(true), first[1].clone(), Null, Bool(true), composite(outcome, [])], &[]);
        self.write(CLOSE, [], &[]);
        self.expect(CLOSE).unwrap();
        let (header, rest) = section(&bytes);
        let (annotations, bare) = section(rest);
        Received { header, annotations, bare: bare.into() }
    }
}

pub struct Received {
    pub header: Value,
    pub annotations: Value,
    /// With the footer.
    pub bare: Vec<u8>,
}

impl Received {
    /// The content of each section of the bare message.
    pub fn sections(&self) -> Value {
        let (mut sections, mut rest) = (Vec::new(), &self.bare[..]);
        while !rest.is_empty() {
            let content;
            (content, rest) = section(rest);
            sections.push(content);
        }
        sections.into()
    }
}

/// A string and a long are themselves, a symbol starts with a colon, and the other types are named.
fn shown(value: V<'_>) -> Value {
    match value {
        V::Null => Value::Null,
        V::Bool(flag) => json!(flag),
        V::Long(number) => json!(number),
        V::String(_) => json!(value.as_str().unwrap()),
        V::Symbol(_) => json!(format!(":{}", value.as_str().unwrap())),
        V::Binary(bytes) => json!(format!("Binary({})", bytes.escape_ascii())),
        V::Uuid(uuid) => json!(format!("Uuid({:x})", u128::from_be_bytes(*uuid))),
        V::List(items) => items.iter().map(shown).collect(),
        V::Array(items) => json!({"array": Value::from_iter(items.iter().map(shown))}),
        V::Map(map) => map.iter().map(|(key, value)| (shown(key).as_str().unwrap().to_owned(), shown(value))).collect(),
        other => json!(format!("{other:?}")),
    }
}
