//! Packets. rmqtt-codec reads the rare and intricate ones. It wants a buffer of its own for each, and sets aside
//! whatever size a header declares, so the framing, and the packets that come with every message, are read here.

mod leniency;
mod output;

use std::num::{NonZeroU16, NonZeroU32};

use bytes::BytesMut;
use rmqtt_codec::v3;
use rmqtt_codec::v5::{self, PublishProperties, SubscriptionOptions};
use tokio_util::codec::Decoder;

use super::fault::{Fault, Reason};
pub use leniency::expiry_seconds;
pub use output::{Output, put_binary, put_length};

/// First bytes. That of PUBLISH has flags added.
pub mod kind {
    pub const CONNECT: u8 = 0x10;
    pub const CONNACK: u8 = 0x20;
    pub const PUBLISH: u8 = 0x30;
    pub const LAST_PUBLISH: u8 = 0x3F;
    pub const PUBACK: u8 = 0x40;
    pub const PUBREC: u8 = 0x50;
    pub const PUBREL: u8 = 0x62;
    pub const PUBCOMP: u8 = 0x70;
    pub const SUBSCRIBE: u8 = 0x82;
    pub const SUBACK: u8 = 0x90;
    pub const UNSUBSCRIBE: u8 = 0xA2;
    pub const UNSUBACK: u8 = 0xB0;
    pub const PINGREQ: u8 = 0xC0;
    pub const PINGRESP: u8 = 0xD0;
    pub const DISCONNECT: u8 = 0xE0;
    pub const AUTH: u8 = 0xF0;
}

/// The identifiers of the properties that the broker writes, or steps over.
pub mod property {
    pub const UTF8_PAYLOAD: u8 = 0x01;
    pub const MESSAGE_EXPIRY: u8 = 0x02;
    pub const CONTENT_TYPE: u8 = 0x03;
    pub const RESPONSE_TOPIC: u8 = 0x08;
    pub const CORRELATION_DATA: u8 = 0x09;
    pub const SUBSCRIPTION_ID: u8 = 0x0B;
    pub const SESSION_EXPIRY: u8 = 0x11;
    pub const ASSIGNED_CLIENT_ID: u8 = 0x12;
    pub const WILL_DELAY: u8 = 0x18;
    pub const REASON_STRING: u8 = 0x1F;
    pub const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
    pub const TOPIC_ALIAS: u8 = 0x23;
    pub const USER: u8 = 0x26;
    pub const MAXIMUM_PACKET_SIZE: u8 = 0x27;
}

/// The most that a packet's header can declare.
pub const MAX_PACKET: usize = (1 << 28) - 1;
/// The most that a PUBLISH may have of properties.
const MAX_PROPERTIES: usize = 128 * 1024;
/// Where a CONNECT has its flags, after the protocol's name and level, and which of them describe its will.
const CONNECT_FLAGS: usize = 7;
const WILL_FLAGS: u8 = 0x38;
/// The flag of a packet that is sent again.
pub const DUP: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V31,
    V311,
    V5,
}

#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub kind: u8,
    pub body: &'a [u8],
    pub whole: &'a [u8],
}

pub struct Publish<'a> {
    pub qos: u8,
    pub retain: bool,
    pub dup: bool,
    /// Empty if an alias stands for it.
    pub topic: &'a str,
    /// 0 at QoS 0.
    pub id: u16,
    pub properties: Option<Box<PublishProperties>>,
    pub payload: &'a [u8],
}

pub struct Subscribe {
    pub id: u16,
    pub subscription_id: Option<NonZeroU32>,
    pub filters: Vec<(String, SubscriptionOptions)>,
}

fn malformed(what: &str) -> Fault {
    Reason::Malformed.because(format_args!("a malformed packet: {what}"))
}

/// A variable byte integer and what follows it, or `None` if it is not all there.
#[inline]
fn length(input: &[u8]) -> Result<Option<(usize, &[u8])>, Fault> {
    let mut value = 0;
    for (place, byte) in input.iter().take(4).enumerate() {
        value |= usize::from(byte & 0x7F) << (7 * place);
        if byte & 0x80 == 0 {
            return Ok(Some((value, &input[place + 1..])));
        }
    }
    if input.len() < 4 { Ok(None) } else { Err(malformed("a length has more than four bytes")) }
}

#[inline]
fn number(input: &[u8]) -> Option<(u16, &[u8])> {
    input.split_first_chunk().map(|(number, rest)| (u16::from_be_bytes(*number), rest))
}

#[inline]
fn binary(input: &[u8]) -> Option<(&[u8], &[u8])> {
    number(input).and_then(|(size, rest)| rest.split_at_checked(size.into()))
}

#[inline]
fn packet_id(input: &[u8]) -> Result<(u16, &[u8]), Fault> {
    number(input).filter(|(id, _)| *id != 0).ok_or_else(|| malformed("the packet identifier is missing or 0"))
}

impl<'a> Packet<'a> {
    /// The packet at the start of `input`, once it is all there. One that is too large is refused by its header.
    #[inline]
    pub fn split(input: &'a [u8], most: usize) -> Result<Option<Self>, Fault> {
        let Some((&kind, rest)) = input.split_first() else { return Ok(None) };
        let Some((size, rest)) = length(rest)? else { return Ok(None) };
        let whole = input.len() - rest.len() + size;
        if whole > most {
            return Err(Reason::TooLarge.because(format_args!("a packet has {whole} bytes, and the limit is {most}")));
        }
        Ok(rest.get(..size).map(|body| Self { kind, body, whole: &input[..whole] }))
    }

    /// The size of the packet that starts with these bytes, or 0 if they do not tell.
    pub fn size(start: &[u8]) -> usize {
        let declared = start.get(1..).and_then(|rest| length(rest).ok()?);
        declared.map_or(0, |(size, rest)| start.len() - rest.len() + size)
    }

    fn as_v3(self) -> Result<Option<v3::Packet>, Fault> {
        Ok(v3::Codec::default().decode(&mut BytesMut::from(self.whole))?.map(|(packet, _)| packet))
    }

    fn as_v5(self) -> Result<Option<v5::Packet>, Fault> {
        Ok(v5::Codec::default().decode(&mut BytesMut::from(self.whole))?.map(|(packet, _)| packet))
    }

    /// Of a CONNECT.
    pub fn version(self) -> Result<Version, Fault> {
        match binary(self.body) {
            Some((b"MQIsdp", [3, ..])) => Ok(Version::V31),
            Some((b"MQTT", [4, ..])) => Ok(Version::V311),
            Some((b"MQTT", [5, ..])) => Ok(Version::V5),
            Some((b"MQTT" | b"MQIsdp", [level, ..])) => {
                Err(Reason::BadVersion.because(format_args!("protocol level {level} is not supported")))
            }
            _ => Err(malformed("the protocol is not MQTT")),
        }
    }

    /// In the terms of MQTT 5, where a session that is not clean is one that asks never to expire.
    pub fn connect(self, version: Version) -> Result<v5::Connect, Fault> {
        if version == Version::V5 {
            let mut whole = self.whole.to_vec();
            leniency::adapt_connect(&mut whole[self.whole.len() - self.body.len()..]);
            let adapted = Packet { whole: &whole, ..self }.as_v5()?;
            let Some(v5::Packet::Connect(connect)) = adapted else { return Err(malformed("no CONNECT")) };
            // The library checks this only in MQTT 3.
            if connect.last_will.is_none() && self.body.get(CONNECT_FLAGS).is_some_and(|flags| flags & WILL_FLAGS != 0)
            {
                return Err(malformed("there is a QoS or a retain flag for a will, but no will"));
            }
            return Ok(*connect);
        }
        let Some(v3::Packet::Connect(connect)) = self.as_v3()? else { return Err(malformed("no CONNECT")) };
        let v3::Connect { clean_session, keep_alive, last_will, client_id, username, password, .. } = *connect;
        let last_will = last_will.map(|v3::LastWill { qos, retain, topic, message }| v5::LastWill {
            qos,
            retain,
            topic,
            message,
            will_delay_interval_sec: None,
            correlation_data: None,
            message_expiry_interval: None,
            content_type: None,
            user_properties: Vec::new(),
            is_utf8_payload: None,
            response_topic: None,
        });
        Ok(v5::Connect {
            clean_start: clean_session,
            session_expiry_interval_secs: if clean_session { 0 } else { u32::MAX },
            keep_alive,
            last_will,
            client_id,
            username,
            password,
            ..v5::Connect::default()
        })
    }

    #[inline]
    pub fn publish(self, version: Version) -> Result<Publish<'a>, Fault> {
        let (qos, retain) = (self.kind >> 1 & 3, self.kind & 1 != 0);
        let (topic, rest) = binary(self.body).ok_or_else(|| malformed("the topic is cut short"))?;
        let topic = str::from_utf8(topic).map_err(|_| malformed("the topic is not UTF-8"))?;
        let (id, rest) = match qos {
            0 if self.kind & DUP != 0 && version > Version::V31 => return Err(malformed("a duplicate has QoS 0")),
            0 => (0, rest),
            3 => return Err(malformed("there is no QoS 3")),
            _ => packet_id(rest)?,
        };
        let (properties, payload) = match rest {
            _ if version < Version::V5 => (None, rest),
            [0, payload @ ..] => (None, payload),
            _ => self.properties(rest)?,
        };
        Ok(Publish { qos, retain, dup: self.kind & DUP != 0, topic, id, properties, payload })
    }

    /// The library reads them from a copy of the packet without its payload.
    fn properties(self, input: &'a [u8]) -> Result<(Option<Box<PublishProperties>>, &'a [u8]), Fault> {
        let split = length(input)?.and_then(|(size, rest)| rest.split_at_checked(size));
        let (properties, payload) = split.ok_or_else(|| malformed("the properties are cut short"))?;
        if properties.len() > MAX_PROPERTIES {
            return Err(Reason::TooLarge.because(format_args!("properties have at most {MAX_PROPERTIES} bytes")));
        }
        let (body, mut whole) = (&self.body[..self.body.len() - payload.len()], vec![self.kind]);
        put_length(&mut whole, body.len());
        whole.extend_from_slice(body);
        let start = whole.len() - properties.len();
        leniency::raise_expiry(&mut whole[start..]);
        match (Packet { kind: self.kind, body, whole: &whole }).as_v5()? {
            Some(v5::Packet::Publish(publish)) => Ok((publish.properties.map(Box::new), payload)),
            _ => Err(malformed("no PUBLISH")),
        }
    }

    /// Of a PUBACK, PUBREC, PUBREL or PUBCOMP: the packet identifier, and whether it tells of success.
    #[inline]
    pub fn acknowledgement(self, version: Version) -> Result<(u16, bool), Fault> {
        match packet_id(self.body)? {
            (id, []) => Ok((id, true)),
            (id, [reason, ..]) if version == Version::V5 => self.as_v5().map(|_| (id, *reason < 0x80)),
            _ => Err(malformed("an acknowledgement is too long")),
        }
    }

    pub fn subscribe(self, version: Version) -> Result<Subscribe, Fault> {
        if version == Version::V5 {
            let Some(v5::Packet::Subscribe(all)) = self.as_v5()? else { return Err(malformed("no SUBSCRIBE")) };
            let filters = all.topic_filters.iter().map(|(filter, options)| (filter.to_string(), *options)).collect();
            return Ok(Subscribe { id: all.packet_id.get(), subscription_id: all.id, filters });
        }
        let Some(v3::Packet::Subscribe { packet_id, topic_filters }) = self.as_v3()? else {
            return Err(malformed("no SUBSCRIBE"));
        };
        // The library ignores the reserved bits beside each QoS.
        let mut rest = self.body.get(2..).unwrap_or_default();
        while let Some((_, [qos, tail @ ..])) = binary(rest) {
            if *qos > 2 {
                return Err(malformed("MQTT 3 has no options but the QoS"));
            }
            rest = tail;
        }
        let options = |qos| SubscriptionOptions { qos, ..SubscriptionOptions::default() };
        let filters = topic_filters.iter().map(|(filter, qos)| (filter.to_string(), options(*qos))).collect();
        Ok(Subscribe { id: packet_id.get(), subscription_id: None, filters })
    }

    pub fn unsubscribe(self, version: Version) -> Result<(NonZeroU16, Vec<String>), Fault> {
        let (id, filters) = if version == Version::V5 {
            let Some(v5::Packet::Unsubscribe(all)) = self.as_v5()? else { return Err(malformed("no UNSUBSCRIBE")) };
            (all.packet_id, all.topic_filters)
        } else if let Some(v3::Packet::Unsubscribe { packet_id, topic_filters }) = self.as_v3()? {
            (packet_id, topic_filters)
        } else {
            return Err(malformed("no UNSUBSCRIBE"));
        };
        Ok((id, filters.iter().map(ToString::to_string).collect()))
    }

    pub fn disconnect(self, version: Version) -> Result<v5::Disconnect, Fault> {
        if self.body.is_empty() {
            return Ok(v5::Disconnect::default());
        }
        match self.as_v5()? {
            Some(v5::Packet::Disconnect(disconnect)) if version == Version::V5 => Ok(disconnect),
            _ => Err(malformed("a DISCONNECT is too long")),
        }
    }
}
