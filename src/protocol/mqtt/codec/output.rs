//! Packets on their way to the socket.

use super::{MAX_PACKET, Version, kind, property};
use crate::protocol::driver;
use crate::protocol::mqtt::fault::{Fault, Reason};

/// A reason string is cut to this.
const MAX_REASON: usize = 1024;

#[inline]
pub fn put_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

#[inline]
fn size_of_length(length: usize) -> usize {
    (length | 1).ilog2() as usize / 7 + 1
}

/// Callers keep to 65,535 bytes.
#[inline]
pub fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}

pub struct Output {
    pub version: Version,
    /// The largest packet that the client takes.
    pub max_packet: usize,
    pub bytes: driver::Output,
}

impl Output {
    pub fn new(version: Version) -> Self {
        Self { version, max_packet: MAX_PACKET, bytes: driver::Output::default() }
    }

    /// MQTT 3 gets no properties. Returns false, and adds nothing, if the packet is too large for the client.
    #[inline]
    fn packet(&mut self, kind: u8, head: &[&[u8]], properties: &[u8], payload: &[u8]) -> bool {
        let has_properties = self.version == Version::V5;
        let size = head.iter().map(|part| part.len()).sum::<usize>()
            + if has_properties { size_of_length(properties.len()) + properties.len() } else { 0 }
            + payload.len();
        if 1 + size_of_length(size) + size > self.max_packet {
            return false;
        }
        let buffer = self.bytes.buffer();
        buffer.push(kind);
        put_length(buffer, size);
        head.iter().for_each(|part| buffer.extend_from_slice(part));
        if has_properties {
            put_length(buffer, properties.len());
            buffer.extend_from_slice(properties);
        }
        buffer.extend_from_slice(payload);
        true
    }

    /// `id` is 0 at QoS 0. Returns whether the client takes a packet of that size.
    #[inline]
    pub fn publish(&mut self, flags: u8, topic: &str, id: u16, properties: &[u8], payload: &[u8]) -> bool {
        let id = &id.to_be_bytes()[..if id == 0 { 0 } else { 2 }];
        let head = [&(topic.len() as u16).to_be_bytes(), topic.as_bytes(), id];
        self.packet(kind::PUBLISH | flags, &head, properties, payload)
    }

    #[inline]
    pub fn acknowledge(&mut self, kind: u8, id: u16, reason: Reason) {
        let [high, low] = id.to_be_bytes();
        if reason == Reason::Success || self.version < Version::V5 {
            self.bytes.buffer().extend_from_slice(&[kind, 2, high, low]);
        } else {
            self.bytes.buffer().extend_from_slice(&[kind, 3, high, low, reason as u8]);
        }
    }

    pub fn pong(&mut self) {
        self.bytes.buffer().extend_from_slice(&[kind::PINGRESP, 0]);
    }

    pub fn connected(&mut self, session_present: bool, properties: &[u8]) {
        // MQTT 3.1 has no such flag.
        let flags = u8::from(session_present && self.version > Version::V31);
        self.packet(kind::CONNACK, &[&[flags, 0]], properties, &[]);
    }

    pub fn subscribed(&mut self, id: u16, outcomes: &[Result<u8, Reason>]) {
        let has_code = |reason: Reason| self.version == Version::V5 && !reason.is_dismissal();
        let refusal = |reason| if has_code(reason) { reason } else { Reason::Unspecified } as u8;
        let codes: Vec<_> = outcomes.iter().map(|outcome| outcome.unwrap_or_else(refusal)).collect();
        self.packet(kind::SUBACK, &[&id.to_be_bytes()], &[], &codes);
    }

    pub fn unsubscribed(&mut self, id: u16, reasons: &[Reason]) {
        let codes = reasons.iter().filter(|_| self.version == Version::V5).map(|&reason| reason as u8);
        self.packet(kind::UNSUBACK, &[&id.to_be_bytes()], &[], &codes.collect::<Vec<_>>());
    }

    /// MQTT 3 has no answer to a malformed CONNECT.
    pub fn refuse(&mut self, fault: &Fault) {
        let code = match if fault.reason.is_dismissal() { Reason::Unavailable } else { fault.reason } {
            reason if self.version == Version::V5 => reason as u8,
            Reason::BadVersion => 1,
            Reason::BadClientId => 2,
            Reason::Unspecified | Reason::Unsupported | Reason::Unavailable | Reason::QuotaExceeded => 3,
            Reason::BadLogin => 4,
            Reason::NotAuthorized => 5,
            _ => return,
        };
        self.explain(kind::CONNACK, &[0, code], &fault.text);
    }

    /// MQTT 3 has no DISCONNECT from the server.
    pub fn disconnect(&mut self, fault: &Fault) {
        if self.version == Version::V5 {
            self.explain(kind::DISCONNECT, &[fault.reason as u8], &fault.text);
        }
    }

    fn explain(&mut self, kind: u8, head: &[u8], text: &str) {
        let (mut properties, text) = (vec![property::REASON_STRING], &text[..text.floor_char_boundary(MAX_REASON)]);
        put_binary(&mut properties, text.replace(char::is_control, " ").as_bytes());
        if !self.packet(kind, &[head], &properties, &[]) {
            self.packet(kind, &[head], &[], &[]);
        }
    }
}
