//! A blocking client that can send any frame, and shows each reply as a few words.

use leveret::message::amqp10::{self, Map, Properties, Sections, Writer, section};
pub use leveret::wire::amqp10::{
    AMQP_HEADER, Attach, Begin, Close, Detach, Disposition, End, Error, Flow, Frame, LinkTarget, Modified, Open,
    Performative, SASL_HEADER, SaslInit, SaslResponse, Source, State, Symbol, Symbols, Target, Transfer,
};

use crate::support::{Broker, Client};

pub struct Raw {
    pub socket: Client,
    pub channel: u16,
    /// What its flows say. The two ids count transfer frames.
    pub window: u32,
    pub next_incoming_id: u32,
    pub next_outgoing_id: u32,
    pub next_delivery_id: u32,
    /// The last attach that has come, and the last message.
    attach: Vec<u8>,
    pub payload: Vec<u8>,
    pub is_unfinished: bool,
}

/// An encoded map.
pub struct Fields(Vec<u8>);

impl Fields {
    pub fn new(entries: impl FnOnce(&mut Writer<'_>)) -> Self {
        let mut bytes = Vec::new();
        Writer::new(&mut bytes).map(entries);
        Self(bytes)
    }

    pub fn map(&self) -> Option<Map<'_>> {
        amqp10::Value::decode(&self.0).unwrap().0.as_map()
    }
}

/// A durable message.
pub fn message(body: impl AsRef<[u8]>) -> Vec<u8> {
    message_with(Properties::default(), body)
}

pub fn message_with(properties: Properties<'_>, body: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes);
    writer.composite(section::HEADER, |header| _ = header.put(true));
    properties.write(&mut writer);
    writer.described(section::DATA).binary(body.as_ref());
    bytes
}

/// The bare part and the footer of a message that no conversion keeps. Its text is `a`, and comes last.
pub fn unconvertible(user_id: Option<&str>) -> Vec<u8> {
    let (mut bytes, user_id) = (Vec::new(), user_id.map(|name| amqp10::Value::Binary(name.as_bytes())).into());
    let mut writer = Writer::new(&mut bytes);
    let (message_id, group_sequence) = (amqp10::Value::ULong(7), amqp10::Value::UInt(3));
    Properties {
        message_id,
        user_id,
        to: "there".into(),
        subject: "kept".into(),
        group_sequence,
        ..Properties::default()
    }
    .write(&mut writer);
    writer.described(section::APPLICATION_PROPERTIES).map(|map| _ = map.string("CC").symbol("typed"));
    writer.described(section::DATA).binary(b"body");
    writer.described(section::FOOTER).map(|map| _ = map.symbol("x-sum").string("a"));
    bytes
}

/// Sends one message on a connection of its own.
#[track_caller]
pub fn send_one(broker: &Broker, address: &str, payload: &[u8]) {
    let mut raw = Raw::connect(broker);
    raw.attach(sender(0, address));
    raw.publish(0, payload);
    raw.expect("accepted 0");
}

/// Takes one message, which must end with these bytes.
#[track_caller]
pub fn expect_one(broker: &Broker, address: &str, end: &[u8]) -> Raw {
    let mut raw = Raw::connect(broker);
    raw.attach(settled(receiver(0, address)));
    raw.credit(0, (0, 1), "");
    let reply = raw.next();
    assert!(raw.payload.ends_with(end), "{reply}: {}", raw.payload.escape_ascii());
    raw
}

pub fn sender<'a>(handle: u32, address: impl Into<Option<&'a str>>) -> Attach<'a> {
    let target = Some(LinkTarget::Node(Target { address: address.into(), ..Target::default() }));
    Attach { name: "out", handle, target, initial_delivery_count: Some(0), ..Attach::default() }
}

pub fn receiver(handle: u32, address: &str) -> Attach<'_> {
    let source = Some(Source { address: Some(address), ..Source::default() });
    Attach { name: "in", handle, is_receiver: true, source, ..Attach::default() }
}

pub fn settled(attach: Attach<'_>) -> Attach<'_> {
    Attach { snd_settle_mode: Some(Attach::SETTLED), ..attach }
}

fn condition(error: Option<Error<'_>>) -> String {
    error.map(|error| format!(" {}", error.condition.0.rsplit(':').next().unwrap())).unwrap_or_default()
}

impl Raw {
    /// It has sent nothing yet.
    pub fn over(socket: Client) -> Self {
        Self {
            socket,
            channel: 0,
            window: 100_000,
            next_incoming_id: 0,
            next_outgoing_id: 0,
            next_delivery_id: 0,
            attach: Vec::new(),
            payload: Vec::new(),
            is_unfinished: false,
        }
    }

    /// As guest, with a session on channel 0.
    #[track_caller]
    pub fn connect(broker: &Broker) -> Self {
        Self::opened(broker, b"\0guest\0guest", Open::default()).begun()
    }

    #[track_caller]
    pub fn opened(broker: &Broker, login: &[u8], open: Open<'_>) -> Self {
        let mut raw = Self::over(Client::connect(broker.address));
        raw.greet();
        assert_eq!(raw.log_in("PLAIN", Some(login)), "sasl 0");
        raw.open(open);
        raw
    }

    /// Returns the mechanisms that are offered.
    pub fn greet(&mut self) -> String {
        self.socket.write(&SASL_HEADER);
        assert_eq!(self.socket.read(8).unwrap(), SASL_HEADER);
        self.next()
    }

    pub fn log_in(&mut self, mechanism: &str, initial_response: Option<&[u8]>) -> String {
        self.send(Performative::SaslInit(SaslInit { mechanism: Symbol(mechanism), initial_response, hostname: None }));
        self.next()
    }

    #[track_caller]
    pub fn open(&mut self, open: Open<'_>) {
        self.socket.write(&AMQP_HEADER);
        self.send(Performative::Open(Open { container_id: "raw", ..open }));
        assert_eq!(self.socket.read(8).unwrap(), AMQP_HEADER);
        self.expect("open");
    }

    #[track_caller]
    pub fn begun(mut self) -> Self {
        self.begin();
        self.expect("begin");
        self
    }

    pub fn begin(&mut self) {
        let (next_outgoing_id, incoming_window) = (self.next_outgoing_id, self.window);
        self.send(Performative::Begin(Begin {
            next_outgoing_id,
            incoming_window,
            outgoing_window: 9,
            ..Begin::default()
        }));
    }

    pub fn send(&mut self, performative: Performative<'_>) {
        let mut frame = Vec::new();
        performative.encode_frame(self.channel, &[], &mut frame);
        self.socket.write(&frame);
    }

    /// Expects the link to be taken, and a sender to be given credit.
    #[track_caller]
    pub fn attach(&mut self, attach: Attach<'_>) {
        self.send(Performative::Attach(attach));
        self.expect(&format!("attach {}", attach.handle));
        if !attach.is_receiver {
            let count = attach.initial_delivery_count.unwrap();
            self.expect(&format!("flow {} count={count} credit=170", attach.handle));
        }
    }

    /// Returns what ends the link or its session.
    #[track_caller]
    pub fn refusal(&mut self, attach: Attach<'_>) -> String {
        self.send(Performative::Attach(attach));
        let reply = self.next();
        if reply == format!("attach {} refused", attach.handle) { self.next() } else { reply }
    }

    /// The broker's last attach.
    pub fn answer(&self) -> Attach<'_> {
        let Ok((Performative::Attach(attach), _)) = Performative::decode(&self.attach) else { panic!("no attach") };
        attach
    }

    pub fn detach(&mut self, handle: u32) {
        self.send(Performative::Detach(Detach { handle, closed: true, error: None }));
    }

    /// `link` has the link's fields.
    pub fn flow(&mut self, link: Flow<'_>) {
        self.send(Performative::Flow(Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: self.window,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: 9,
            ..link
        }));
    }

    /// `count` is the link's delivery count, and `wish` is `drain`, `echo` or nothing.
    pub fn credit(&mut self, handle: u32, (count, credit): (u32, u32), wish: &str) {
        let (handle, delivery_count, link_credit) = (Some(handle), Some(count), Some(credit));
        self.flow(Flow {
            handle,
            delivery_count,
            link_credit,
            drain: wish == "drain",
            echo: wish == "echo",
            ..Flow::default()
        });
    }

    pub fn frame(&mut self, transfer: Transfer<'_>, payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        transfer.encode_frame(self.channel, payload, &mut frame);
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        frame
    }

    pub fn transfer(&mut self, transfer: Transfer<'_>, payload: &[u8]) {
        let frame = self.frame(transfer, payload);
        self.socket.write(&frame);
    }

    /// The first transfer of the next delivery.
    pub fn delivery(&mut self, handle: u32) -> Transfer<'static> {
        let id = self.next_delivery_id;
        self.next_delivery_id = id.wrapping_add(1);
        Transfer { handle, delivery_id: Some(id), delivery_tag: Some(b"tag"), ..Transfer::default() }
    }

    pub fn publish(&mut self, handle: u32, payload: &[u8]) {
        let transfer = self.delivery(handle);
        self.transfer(transfer, payload);
    }

    /// Sends each word of `bodies` unsettled, and returns the outcome of each.
    #[track_caller]
    pub fn store(&mut self, handle: u32, bodies: &str) -> Vec<String> {
        let (first, mut frames) = (self.next_delivery_id, Vec::new());
        for body in bodies.split(' ') {
            let transfer = self.delivery(handle);
            frames.extend(self.frame(transfer, &message(body)));
        }
        self.socket.write(&frames);
        let mut outcomes = Vec::new();
        while outcomes.len() < bodies.split(' ').count() {
            let reply = self.next();
            let [outcome, ids, ..] = reply.split(' ').collect::<Vec<_>>()[..] else { panic!("{reply}") };
            if outcome != "flow" {
                let (from, to) = ids.split_once('-').unwrap_or((ids, ids));
                assert_eq!(from.parse(), Ok(first.wrapping_add(outcomes.len() as u32)), "{reply}");
                outcomes.extend((from.parse::<u32>().unwrap()..=to.parse().unwrap()).map(|_| outcome.to_owned()));
            }
        }
        outcomes
    }

    pub fn settle(&mut self, first: u32, last: u32, state: State<'_>) {
        let disposition = Disposition { is_receiver: true, first, last: Some(last), settled: true, state: Some(state) };
        self.send(Performative::Disposition(disposition));
    }

    /// The replies are parted by commas.
    #[track_caller]
    pub fn expect(&mut self, replies: &str) {
        let mut seen = Vec::new();
        for expected in replies.split(", ") {
            seen.push(self.next());
            if seen[seen.len() - 1] != expected {
                break;
            }
        }
        assert_eq!(seen.join(", "), replies);
    }

    /// A message is `ID:BODY`, with a star if it is not its first delivery, and `#N` if N deliveries have failed.
    pub fn next(&mut self) -> String {
        let Ok(mut bytes) = self.socket.read(8) else { return "EOF".into() };
        bytes.extend(self.socket.read(Frame::least_size(&bytes) - 8).unwrap());
        let body = Frame::decode(&bytes, u32::MAX).unwrap().unwrap().body;
        if body.is_empty() {
            return "heartbeat".into();
        }
        match Performative::decode(body).unwrap() {
            (Performative::Transfer(transfer), payload) => self.describe_transfer(&transfer, payload, bytes.len()),
            (Performative::Attach(attach), _) => {
                self.attach = body.into();
                let is_refused = if attach.is_receiver { attach.target.is_none() } else { attach.source.is_none() };
                format!("attach {}{}", attach.handle, if is_refused { " refused" } else { "" })
            }
            (other, _) => describe(other),
        }
    }

    fn describe_transfer(&mut self, transfer: &Transfer<'_>, payload: &[u8], size: usize) -> String {
        self.next_incoming_id += 1;
        if !std::mem::replace(&mut self.is_unfinished, transfer.more) {
            self.payload.clear();
        }
        self.payload.extend_from_slice(payload);
        if transfer.more {
            return format!("part {size}");
        }
        let header = Sections::decode(&self.payload).unwrap().head.header;
        let body = self.payload.rsplit(|byte| !byte.is_ascii_alphanumeric()).next().unwrap();
        let failures = if header.delivery_count > 0 { format!("#{}", header.delivery_count) } else { String::new() };
        let (id, star) = (transfer.delivery_id.unwrap(), if header.first_acquirer { "" } else { "*" });
        let settled = if transfer.settled { " settled" } else { "" };
        format!("{id}:{:.20}{star}{failures}{settled}", String::from_utf8_lossy(body))
    }

    /// One of the last message's annotations, if it is a text.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        Sections::decode(&self.payload).unwrap().head.annotations.get(key)?.as_str()
    }
}

fn describe(performative: Performative<'_>) -> String {
    match performative {
        Performative::Flow(Flow { handle: None, incoming_window, .. }) => {
            format!("window {}", if incoming_window == 0 { "shut" } else { "open" })
        }
        Performative::Flow(Flow { handle: Some(handle), delivery_count, link_credit, drain, properties, .. }) => {
            let active = properties.and_then(|properties| properties.get("rabbitmq:active")?.as_bool());
            let active = active.map(|active| format!(" active={active}")).unwrap_or_default();
            let (count, credit, drain) =
                (delivery_count.unwrap(), link_credit.unwrap(), if drain { " drain" } else { "" });
            format!("flow {handle} count={count} credit={credit}{drain}{active}")
        }
        Performative::Disposition(Disposition { first, last, settled: true, state: Some(state), .. }) => {
            let ids = last.filter(|&last| last != first).map_or(first.to_string(), |last| format!("{first}-{last}"));
            match state {
                State::Accepted => format!("accepted {ids}"),
                State::Released => format!("released {ids}"),
                State::Rejected(rejected) => format!("rejected {ids}{}", condition(rejected.error)),
                other => format!("{other:?} {ids}"),
            }
        }
        Performative::Detach(Detach { handle, error, .. }) => {
            let tag = error.and_then(|error| error.info?.get("delivery-tag")?.as_binary());
            let tag = tag.map(|tag| format!(" for {}", tag.escape_ascii())).unwrap_or_default();
            format!("detach {handle}{}{tag}", condition(error))
        }
        Performative::End(End { error }) => format!("end{}", condition(error)),
        Performative::Close(Close { error }) => format!("close{}", condition(error)),
        Performative::Open(_) => "open".into(),
        Performative::Begin(_) => "begin".into(),
        Performative::SaslMechanisms(offer) => Vec::from_iter(offer.sasl_server_mechanisms.iter()).join(" "),
        Performative::SaslChallenge(_) => "challenge".into(),
        Performative::SaslOutcome(outcome) => format!("sasl {}", outcome.code),
        other => format!("{other:?}"),
    }
}
