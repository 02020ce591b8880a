//! A blocking client that writes packets byte by byte, and shares no code with the broker.

use std::collections::VecDeque;
use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::support::{Broker, PATIENCE};

pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const RETAIN: u8 = 1;
pub const DUP: u8 = 8;

pub fn text(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&(text.as_ref().len() as u16).to_be_bytes(), text.as_ref()].concat()
}

fn sized(body: &[u8]) -> Vec<u8> {
    let (mut out, mut size) = (Vec::new(), body.len());
    while size >= 128 {
        out.push(size as u8 | 128);
        size >>= 7;
    }
    [&out, &[size as u8][..], body].concat()
}

fn read_sized(input: &mut impl Read) -> Vec<u8> {
    let (mut size, mut byte) = (0, [0]);
    for shift in [0, 7, 14, 21] {
        input.read_exact(&mut byte).unwrap();
        size |= usize::from(byte[0] & 127) << shift;
        if byte[0] < 128 {
            break;
        }
    }
    let mut body = vec![0; size];
    input.read_exact(&mut body).unwrap();
    body
}

pub fn packet(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    [vec![kind], sized(&parts.concat())].concat()
}

/// A property whose value is four bytes.
pub fn long(property: u8, value: u32) -> Vec<u8> {
    [&[property][..], &value.to_be_bytes()].concat()
}

pub fn string(property: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    [vec![property], text(value)].concat()
}

pub fn user_property(name: &str, value: &str) -> Vec<u8> {
    [string(0x26, name), text(value)].concat()
}

/// A CONNECT in the making.
#[derive(Clone, Default)]
pub struct Hello {
    pub level: u8,
    pub flags: u8,
    keep_alive: u16,
    properties: Vec<u8>,
    id: String,
    will: Vec<u8>,
    login: Vec<u8>,
}

pub fn v3(id: &str) -> Hello {
    Hello { level: 4, flags: 2, id: id.into(), ..Hello::default() }
}

pub fn v5(id: &str) -> Hello {
    Hello { level: 5, ..v3(id) }
}

impl Hello {
    /// Asks for the session that there is, and in MQTT 5 for it to last so long.
    pub fn resuming(self, seconds: u32) -> Self {
        Self { flags: self.flags & !2, ..self }.with(&long(0x11, seconds))
    }

    pub fn with(mut self, property: &[u8]) -> Self {
        self.properties.extend(property);
        self
    }

    pub fn at_level(self, level: u8) -> Self {
        Self { level, ..self }
    }

    pub fn keeping_alive(self, keep_alive: u16) -> Self {
        Self { keep_alive, ..self }
    }

    /// At QoS 1, to the topic `wills`.
    pub fn will(self, payload: &str, delay: u32) -> Self {
        self.will_with(payload, &long(0x18, delay))
    }

    pub fn will_with(self, payload: &str, properties: &[u8]) -> Self {
        let properties = if self.level == 5 { sized(properties) } else { Vec::new() };
        Self { flags: self.flags | 0x0C, will: [properties, text("wills"), text(payload)].concat(), ..self }
    }

    pub fn login(self, user: &str, password: &str) -> Self {
        Self { flags: self.flags | 0xC0, login: [text(user), text(password)].concat(), ..self }
    }

    pub fn packet(&self) -> Vec<u8> {
        let name = text(if self.level == 3 { "MQIsdp" } else { "MQTT" });
        let properties = if self.level == 5 { sized(&self.properties) } else { Vec::new() };
        let (head, keep_alive) = ([self.level, self.flags], self.keep_alive.to_be_bytes());
        packet(0x10, &[&name, &head, &keep_alive, &properties, &text(&self.id), &self.will, &self.login])
    }

    /// The error is the CONNACK's code.
    pub fn try_at(&self, address: SocketAddr) -> Result<Mqtt, u8> {
        let mut client = Mqtt::open(address, self.level == 5);
        client.write(&self.packet());
        client.greeting = client.reply(0x20);
        if client.greeting[1] == 0 { Ok(client) } else { Err(client.greeting[1]) }
    }

    pub fn try_to(&self, broker: &Broker) -> Result<Mqtt, u8> {
        self.try_at(address(broker))
    }

    #[track_caller]
    pub fn to(&self, broker: &Broker) -> Mqtt {
        self.try_to(broker).unwrap()
    }
}

pub fn address(broker: &Broker) -> SocketAddr {
    let find = || broker.log().rsplit_once("listening for MQTT address=")?.1.split_once('\n')?.0.parse().ok();
    crate::support::eventually(true, || find().is_some());
    find().unwrap()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub flags: u8,
    pub topic: String,
    pub id: u16,
    pub properties: Vec<u8>,
    pub payload: Vec<u8>,
}

pub fn message(topic: &str, payload: impl Into<Vec<u8>>, qos: u8) -> Message {
    Message { flags: qos << 1, topic: topic.into(), id: 1, properties: Vec::new(), payload: payload.into() }
}

impl Message {
    pub fn flagged(self, flag: u8) -> Self {
        Self { flags: self.flags | flag, ..self }
    }

    pub fn with(mut self, property: &[u8]) -> Self {
        self.properties.extend(property);
        self
    }

    pub fn qos(&self) -> u8 {
        self.flags >> 1 & 3
    }

    pub fn packet(&self, v5: bool) -> Vec<u8> {
        let id = &self.id.to_be_bytes()[..if self.qos() > 0 { 2 } else { 0 }];
        let properties = if v5 { sized(&self.properties) } else { Vec::new() };
        packet(0x30 | self.flags, &[&text(&self.topic), id, &properties, &self.payload])
    }

    /// `topic=payload/qos`, then `r` if it is retained and `*` if it is a duplicate.
    pub fn summary(&self) -> String {
        let mark = |flag, mark| if self.flags & flag == 0 { "" } else { mark };
        let payload = String::from_utf8_lossy(&self.payload);
        format!("{}={payload}/{}{}{}", self.topic, self.qos(), mark(RETAIN, "r"), mark(DUP, "*"))
    }
}

pub struct Mqtt {
    socket: BufReader<TcpStream>,
    pub v5: bool,
    /// The body of the CONNACK.
    pub greeting: Vec<u8>,
    /// Those that came while it waited for something else.
    messages: VecDeque<Message>,
}

impl Mqtt {
    pub fn open(address: SocketAddr, v5: bool) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).and(socket.set_nodelay(true)).unwrap();
        Self { socket: BufReader::new(socket), v5, greeting: Vec::new(), messages: VecDeque::new() }
    }

    pub fn session_present(&self) -> bool {
        self.greeting[0] == 1
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.get_mut().write_all(bytes).unwrap();
    }

    /// `None` once the broker has hung up. A PUBLISH is also kept.
    #[track_caller]
    fn read(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut kind = [0];
        match self.socket.read_exact(&mut kind) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return None,
            other => other.expect("nothing came"),
        }
        let ([kind], body) = (kind, read_sized(&mut self.socket));
        if kind >> 4 == 3 {
            let number = |bytes: &[u8]| u16::from_be_bytes([bytes[0], bytes[1]]);
            let (topic, rest) = body[2..].split_at(number(&body).into());
            let (id, mut rest) = if kind & 6 == 0 { (0, rest) } else { (number(rest), &rest[2..]) };
            let properties = if self.v5 { read_sized(&mut rest) } else { Vec::new() };
            let topic = String::from_utf8(topic.into()).unwrap();
            self.messages.push_back(Message { flags: kind & 15, topic, id, properties, payload: rest.into() });
        }
        Some((kind, body))
    }

    /// The body of the next packet that is no PUBLISH.
    #[track_caller]
    pub fn reply(&mut self, expected: u8) -> Vec<u8> {
        loop {
            let (kind, body) = self.read().expect("the broker hung up");
            // A blocked client is sent PINGRESPs that it has not asked for.
            if kind >> 4 != 3 && (kind != 0xD0 || kind == expected) {
                assert_eq!(kind, expected, "{}", body.escape_ascii());
                return body;
            }
        }
    }

    /// Waits for the broker to hang up, and returns the reason code of its DISCONNECT if it sent one.
    #[track_caller]
    pub fn end(&mut self) -> Option<u8> {
        let mut reason = None;
        while let Some((kind, body)) = self.read() {
            assert_eq!((kind, reason), (0xE0, None), "{}", body.escape_ascii());
            reason = Some(body[0]);
        }
        reason
    }

    #[track_caller]
    pub fn disconnect(mut self) {
        self.write(&[0xE0, 0]);
        while self.read().is_some() {}
    }

    #[track_caller]
    pub fn ping(&mut self) {
        self.write(&[0xC0, 0]);
        self.reply(0xD0);
    }

    /// Returns the SUBACK's code.
    #[track_caller]
    pub fn try_subscribe(&mut self, filter: &str, options: u8, properties: &[u8]) -> u8 {
        let properties = if self.v5 { sized(properties) } else { Vec::new() };
        self.write(&packet(0x82, &[&[0, 9], &properties, &text(filter), &[options]]));
        self.reply(0x90).pop().unwrap()
    }

    #[track_caller]
    pub fn subscribed(mut self, filter: &str, options: u8) -> Self {
        assert_eq!(self.try_subscribe(filter, options, &[]), options & 3, "{filter}");
        self
    }

    /// Returns the UNSUBACK's code, in MQTT 5.
    #[track_caller]
    pub fn unsubscribe(&mut self, filter: &str) -> Option<u8> {
        self.write(&packet(0xA2, &[&[0, 9], &[0][..self.v5.into()], &text(filter)]));
        self.reply(0xB0).get(3).copied()
    }

    pub fn send(&mut self, message: &Message) {
        self.write(&message.packet(self.v5));
    }

    pub fn answer(&mut self, kind: u8, id: u16) {
        self.write(&packet(kind, &[&id.to_be_bytes()]));
    }

    /// Returns the reason code of an acknowledgement.
    #[track_caller]
    pub fn answered(&mut self, kind: u8, id: u16) -> u8 {
        let body = self.reply(kind);
        assert_eq!(body[..2], id.to_be_bytes());
        body.get(2).copied().unwrap_or(0)
    }

    /// Goes through all the steps of its QoS, and returns the broker's reason code.
    #[track_caller]
    pub fn publish(&mut self, message: Message) -> u8 {
        self.send(&message);
        if message.qos() == 0 {
            self.ping();
            return 0;
        }
        let reason = self.answered(if message.qos() == 1 { PUBACK } else { PUBREC }, message.id);
        if message.qos() == 2 && reason < 0x80 {
            self.answer(PUBREL, message.id);
            assert_eq!(self.answered(PUBCOMP, message.id), 0);
        }
        reason
    }

    /// The next message, which is not acknowledged.
    #[track_caller]
    pub fn peek(&mut self) -> Message {
        if self.messages.is_empty() {
            let (kind, body) = self.read().expect("the broker hung up");
            assert_eq!(kind >> 4, 3, "{}", body.escape_ascii());
        }
        self.messages.pop_front().unwrap()
    }

    #[track_caller]
    pub fn receive(&mut self) -> Message {
        let message = self.peek();
        if message.qos() == 1 {
            self.answer(PUBACK, message.id);
        } else if message.qos() == 2 {
            self.answer(PUBREC, message.id);
            self.answered(PUBREL, message.id);
            self.answer(PUBCOMP, message.id);
        }
        message
    }

    /// Receives the messages with these summaries, and no other has come by then.
    #[track_caller]
    pub fn expect(&mut self, expected: &str) {
        let mut seen = Vec::new();
        for _ in expected.split_whitespace() {
            seen.push(self.receive().summary());
        }
        self.ping();
        seen.extend(self.messages.drain(..).map(|message| message.summary()));
        assert_eq!(seen.join(" "), expected);
    }
}
