//! A client of the stream protocol, written from its specification. It shares no code with the broker.

use std::collections::{BTreeMap, VecDeque};

use bytes::Buf;

use crate::support::*;

pub const OK: u16 = 0x01;
pub const NO_STREAM: u16 = 0x02;
pub const EXISTS: u16 = 0x05;
pub const UNAVAILABLE: u16 = 0x06;
pub const REFUSED: u16 = 0x10;
pub const PRECONDITION: u16 = 0x11;
pub const NO_OFFSET: u16 = 0x13;

#[derive(Clone, Default)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    pub fn raw(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    pub fn count(self, count: usize) -> Self {
        self.raw((count as u32).to_be_bytes())
    }

    pub fn text(self, text: &str) -> Self {
        self.raw((text.len() as u16).to_be_bytes()).raw(text)
    }

    pub fn texts(self, texts: &[&str]) -> Self {
        texts.iter().fold(self.count(texts.len()), |fields, text| fields.text(text))
    }

    pub fn pairs(self, pairs: &[(&str, &str)]) -> Self {
        pairs.iter().fold(self.count(pairs.len()), |fields, (key, value)| fields.text(key).text(value))
    }

    pub fn sized(self, bytes: &[u8]) -> Self {
        self.count(bytes.len()).raw(bytes)
    }

    pub fn frame(self, key: u16, version: u16) -> Vec<u8> {
        fields().sized(&fields().raw(key.to_be_bytes()).raw(version.to_be_bytes()).raw(self.0).0).0
    }
}

pub fn fields() -> Fields {
    Fields::default()
}

#[derive(Clone, Copy)]
pub enum Start {
    First,
    Last,
    Next,
    Offset(u64),
    Time(u64),
}

impl Start {
    fn encode(self) -> Vec<u8> {
        match self {
            Self::First => vec![0, 1],
            Self::Last => vec![0, 2],
            Self::Next => vec![0, 3],
            Self::Offset(offset) => fields().raw([0, 4]).raw(offset.to_be_bytes()).0,
            Self::Time(time) => fields().raw([0, 5]).raw(time.to_be_bytes()).0,
        }
    }
}

/// A plain entry: an AMQP 1.0 message of one data section.
pub fn entry(body: &str) -> Vec<u8> {
    fields().sized(&fields().raw([0, 0x53, 0x75, 0xb0]).sized(body.as_bytes()).0).0
}

/// A sub-entry with a message for each word.
pub fn sub_entry(codec: u8, words: &str, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let (count, plain) = (words.split(' ').count() as u16, Vec::from_iter(words.split(' ').flat_map(entry)));
    fields().raw([0x80 | codec << 4]).raw(count.to_be_bytes()).count(plain.len()).sized(&compress(&plain)).0
}

pub fn take_text(input: &mut &[u8]) -> String {
    let size = input.get_u16().into();
    String::from_utf8(input.split_off(..size).unwrap().into()).unwrap()
}

fn take_list<T>(input: &mut &[u8], mut take: impl FnMut(&mut &[u8]) -> T) -> Vec<T> {
    (0..input.get_u32()).map(|_| take(input)).collect()
}

/// The content of the data section that ends a message.
fn body(message: &[u8]) -> String {
    let start = message.windows(3).position(|bytes| bytes == [0, 0x53, 0x75]).unwrap() + 3;
    String::from_utf8(message[start + if message[start] == 0xa0 { 2 } else { 5 }..].into()).unwrap()
}

pub struct Chunk {
    pub subscription: u8,
    pub first: u64,
    pub time: u64,
    pub count: u32,
    pub data: Vec<u8>,
}

impl Chunk {
    /// Of a chunk without sub-entries.
    pub fn bodies(&self) -> Vec<String> {
        let mut rest = &self.data[..];
        let next = |_| {
            let size = rest.get_u32() as usize;
            body(rest.split_off(..size).unwrap())
        };
        (0..self.count).map(next).collect()
    }
}

pub struct Metadata {
    pub code: u16,
    /// Each as `host:port`.
    pub leader: Option<String>,
    pub replicas: Vec<String>,
}

pub struct StreamClient {
    pub socket: Client,
    requests: u32,
    pub properties: BTreeMap<String, String>,
    pub chunks: VecDeque<Chunk>,
    /// The code for each publishing id that has been answered.
    pub answers: BTreeMap<u64, u16>,
    /// The ids in the last confirm, in its order.
    pub last_confirm: Vec<u64>,
    /// Whatever else has come unasked.
    pub notices: VecDeque<String>,
    last_update: u32,
}

impl StreamClient {
    pub fn connect(broker: &Broker) -> Self {
        Self::log_in(broker, "guest", "guest", "/").unwrap()
    }

    pub fn log_in(broker: &Broker, user: &str, password: &str, vhost: &str) -> Result<Self, u16> {
        Self::over(Client::connect(broker.listener("stream").unwrap())).open(user, password, vhost)
    }

    pub fn over(socket: Client) -> Self {
        let (properties, chunks, answers, last_confirm, notices) = Default::default();
        Self { socket, requests: 0, properties, chunks, answers, last_confirm, notices, last_update: 0 }
    }

    pub fn open(mut self, user: &str, password: &str, vhost: &str) -> Result<Self, u16> {
        self.ask(0x11, fields().pairs(&[("connection_name", "test")]))?;
        self.ask(0x12, fields())?;
        self.authenticate(user, password)?;
        self.expect("tune");
        self.send(0x8014, fields().count(1 << 20).count(0));
        let opened = self.ask(0x15, fields().text(vhost))?;
        self.properties.extend(take_list(&mut &opened[..], |input| (take_text(input), take_text(input))));
        Ok(self)
    }

    pub fn authenticate(&mut self, user: &str, password: &str) -> Result<(), u16> {
        self.ask(0x13, fields().text("PLAIN").sized(format!("\0{user}\0{password}").as_bytes())).map(drop)
    }

    pub fn send(&mut self, key: u16, fields: Fields) {
        self.socket.write(&fields.frame(key, 1));
    }

    /// Reads one frame. Returns its fields if it is a response, and otherwise keeps what it says.
    pub fn step(&mut self) -> Option<Vec<u8>> {
        let frame = self.socket.read(4).and_then(|size| self.socket.read((&size[..]).get_u32() as usize));
        let Ok(frame) = frame else {
            assert!(self.notices.back().is_none_or(|last| last != "EOF"), "the broker has hung up: {:?}", self.notices);
            self.notices.push_back("EOF".into());
            return None;
        };
        let input = &mut &frame[..];
        match (input.get_u16(), input.get_u16()) {
            (0x03, _) => {
                self.last_confirm = take_list(&mut &input[1..], |input| input.get_u64());
                self.answers.extend(self.last_confirm.iter().map(|&id| (id, OK)));
            }
            (0x04, _) => self.answers.extend(take_list(&mut &input[1..], |input| (input.get_u64(), input.get_u16()))),
            (0x08, version) => {
                let subscription = input.get_u8();
                input.advance(if version == 2 { 8 } else { 0 });
                assert_eq!((input.get_u8(), input.get_u8()), (0x50, 0));
                let (_entries, count, time, _epoch) =
                    (input.get_u16(), input.get_u32(), input.get_u64(), input.get_u64());
                let (first, crc, size, _rest) = (input.get_u64(), input.get_u32(), input.get_u32(), input.get_u64());
                assert_eq!((crc, size as usize), (crc32fast::hash(input), input.len()));
                self.chunks.push_back(Chunk { subscription, first, time, count, data: input.to_vec() });
            }
            (0x10, _) => self.notices.push_back(format!("lost {}", take_text(&mut &input[2..]))),
            (0x14, _) => self.notices.push_back("tune".into()),
            (0x16, _) => self.notices.push_back(format!("close {:#04x}", (&input[4..]).get_u16())),
            (0x17, _) => {}
            (0x1a, _) => {
                self.last_update = input.get_u32();
                self.notices.push_back(format!("{} {}", ["stop", "start"][usize::from(input[1])], input[0]));
            }
            (0x8009, _) => self.notices.push_back(format!("credit {:#04x}", input.get_u16())),
            _ => return Some(input.to_vec()),
        }
        None
    }

    pub fn until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            assert_eq!(self.step(), None);
        }
    }

    #[track_caller]
    pub fn expect(&mut self, notice: &str) {
        self.until(|client| !client.notices.is_empty());
        assert_eq!(self.notices.pop_front().unwrap(), notice);
    }

    /// The response's fields after its correlation id.
    fn call(&mut self, key: u16, request: Fields) -> Vec<u8> {
        self.requests += 1;
        self.send(key, fields().raw(self.requests.to_be_bytes()).raw(request.0));
        let mut response = std::iter::repeat_with(|| self.step()).flatten().next().unwrap();
        assert_eq!((&response[..]).get_u32(), self.requests);
        response.split_off(4)
    }

    pub fn ask(&mut self, key: u16, request: Fields) -> Result<Vec<u8>, u16> {
        let mut response = self.call(key, request);
        match (&response[..]).get_u16() {
            OK => Ok(response.split_off(2)),
            code => Err(code),
        }
    }

    pub fn code(&mut self, key: u16, request: Fields) -> u16 {
        self.ask(key, request).err().unwrap_or(OK)
    }

    pub fn create(&mut self, stream: &str, arguments: &[(&str, &str)]) -> u16 {
        self.code(0x0d, fields().text(stream).pairs(arguments))
    }

    pub fn delete(&mut self, stream: &str) -> u16 {
        self.code(0x0e, fields().text(stream))
    }

    pub fn declare(&mut self, publisher: u8, name: &str, stream: &str) -> u16 {
        self.code(0x01, fields().raw([publisher]).text(name).text(stream))
    }

    /// Creates the stream if it is missing, and declares publisher 0 for it.
    #[track_caller]
    pub fn writer(broker: &Broker, name: &str, stream: &str) -> Self {
        let mut client = Self::connect(broker);
        if client.metadata(stream).code == NO_STREAM {
            assert_eq!(client.create(stream, &[]), OK);
        }
        assert_eq!(client.declare(0, name, stream), OK);
        client
    }

    /// One frame, whose publishing ids rise from `first`.
    pub fn publish(&mut self, publisher: u8, first: u64, entries: &[Vec<u8>]) {
        let start = fields().raw([publisher]).count(entries.len());
        self.send(0x02, (first..).zip(entries).fold(start, |all, (id, one)| all.raw(id.to_be_bytes()).raw(one)));
    }

    /// Waits for that many answers, and returns their codes.
    pub fn answered(&mut self, count: usize) -> Vec<u16> {
        self.until(|client| client.answers.len() >= count);
        std::mem::take(&mut self.answers).into_values().collect()
    }

    /// Has publisher 0 write a message for each word, as one chunk.
    #[track_caller]
    pub fn store(&mut self, first: u64, words: &str) {
        let entries = Vec::from_iter(words.split(' ').map(entry));
        self.publish(0, first, &entries);
        assert_eq!(self.answered(entries.len()), vec![OK; entries.len()]);
    }

    pub fn subscribe(&mut self, id: u8, stream: &str, (start, credit): (Start, u16), with: &[(&str, &str)]) -> u16 {
        self.code(0x07, fields().raw([id]).text(stream).raw(start.encode()).raw(credit.to_be_bytes()).pairs(with))
    }

    /// With subscription 0, which has credit enough.
    #[track_caller]
    pub fn reader(broker: &Broker, stream: &str, start: Start) -> Self {
        let mut client = Self::connect(broker);
        assert_eq!(client.subscribe(0, stream, (start, u16::MAX), &[]), OK);
        client
    }

    pub fn credit(&mut self, id: u8, credit: u16) {
        self.send(0x09, fields().raw([id]).raw(credit.to_be_bytes()));
    }

    pub fn chunk(&mut self) -> Chunk {
        self.until(|client| !client.chunks.is_empty());
        self.chunks.pop_front().unwrap()
    }

    /// Reads whole chunks until it has that many messages, and returns each as `offset:body`.
    pub fn read(&mut self, count: usize) -> Vec<String> {
        let mut read = Vec::new();
        while read.len() < count {
            let chunk = self.chunk();
            read.extend((chunk.first..).zip(chunk.bodies()).map(|(offset, body)| format!("{offset}:{body}")));
        }
        read
    }

    #[track_caller]
    pub fn expect_messages(&mut self, expected: &str) {
        assert_eq!(self.read(expected.split(' ').count()).join(" "), expected);
    }

    /// After a round trip, nothing has come unasked.
    #[track_caller]
    pub fn expect_nothing(&mut self) {
        self.metadata("");
        assert_eq!((self.chunks.len(), self.answers.len(), self.notices.clone()), (0, 0, VecDeque::new()));
    }

    pub fn answer_update(&mut self, start: Start) {
        self.send(0x801a, fields().raw(self.last_update.to_be_bytes()).raw(OK.to_be_bytes()).raw(start.encode()));
    }

    pub fn store_offset(&mut self, name: &str, stream: &str, offset: u64) {
        self.send(0x0a, fields().text(name).text(stream).raw(offset.to_be_bytes()));
    }

    pub fn offset(&mut self, name: &str, stream: &str) -> Result<u64, u16> {
        self.ask(0x0b, fields().text(name).text(stream)).map(|fields| (&fields[..]).get_u64())
    }

    pub fn sequence(&mut self, name: &str, stream: &str) -> Result<u64, u16> {
        self.ask(0x05, fields().text(name).text(stream)).map(|fields| (&fields[..]).get_u64())
    }

    pub fn stats(&mut self, stream: &str) -> Result<BTreeMap<String, i64>, u16> {
        let fields = self.ask(0x1c, fields().text(stream))?;
        Ok(take_list(&mut &fields[..], |input| (take_text(input), input.get_i64())).into_iter().collect())
    }

    /// For Route and Partitions.
    pub fn streams(&mut self, key: u16, request: Fields) -> Result<String, u16> {
        self.ask(key, request).map(|fields| take_list(&mut &fields[..], take_text).join(" "))
    }

    pub fn metadata(&mut self, stream: &str) -> Metadata {
        let response = self.call(0x0f, fields().texts(&[stream]));
        let input = &mut &response[..];
        let address = |input: &mut &[u8]| (input.get_u16(), format!("{}:{}", take_text(input), input.get_u32()));
        let brokers = BTreeMap::from_iter(take_list(input, address));
        assert_eq!((input.get_u32(), take_text(input)), (1, stream.into()));
        let (code, leader) = (input.get_u16(), brokers.get(&input.get_u16()).cloned());
        Metadata { code, leader, replicas: take_list(input, |input| brokers[&input.get_u16()].clone()) }
    }
}
