//! An AMQP 1.0 client with one session and one link.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;

use super::client::Closed;
use super::socket::Socket;
use super::uri::Uri;
use crate::exception::ReplyCode;
use crate::message::amqp10::{Value, Writer};
use crate::wire::amqp10::{
    AMQP_HEADER, Attach, Begin, Close, Detach, End, Error, Flow, Frame, HEARTBEAT, MIN_MAX_FRAME_SIZE, Open,
    Performative, SASL_HEADER, SaslInit, SaslOutcome, Symbol, TransferStart, condition,
};

pub const CHANNEL: u16 = 0;
pub const HANDLE: u32 = 0;
const MAX_FRAME_SIZE: u32 = 1 << 20;
/// Only the link's credit holds the broker back.
const WINDOW: u32 = i32::MAX as u32;

pub struct Session {
    pub socket: Socket,
    /// How much of a message fits in a frame.
    max_payload: usize,
    pub flow: FlowState,
}

/// The counts that flow frames carry. They wrap around.
#[derive(Default)]
pub struct FlowState {
    next_outgoing_id: u32,
    next_incoming_id: u32,
    /// The broker takes the transfers before this id.
    window_end: u32,
    /// Whether the broker has shut its window, which is what an alarm does.
    pub is_shut: bool,
    /// Of the link. A sender's credit ends at `credit_end`.
    pub delivery_count: u32,
    credit_end: u32,
}

impl FlowState {
    pub fn has_window(&self) -> bool {
        self.window_end.wrapping_sub(self.next_outgoing_id) as i32 > 0
    }

    pub fn has_credit(&self) -> bool {
        self.credit_end.wrapping_sub(self.delivery_count) as i32 > 0
    }

    /// Takes what any frame says of the session and its link, and fails if it ends either.
    fn take(&mut self, performative: &Performative<'_>) -> Result<()> {
        let end = |start: Option<u32>, size: u32| start.unwrap_or(0).wrapping_add(size.min(WINDOW));
        match *performative {
            Performative::Transfer(_) => self.next_incoming_id = self.next_incoming_id.wrapping_add(1),
            Performative::Begin(Begin { next_outgoing_id, incoming_window, .. }) => {
                self.next_incoming_id = next_outgoing_id;
                (self.window_end, self.is_shut) = (end(None, incoming_window), incoming_window == 0);
            }
            Performative::Attach(Attach { is_receiver: false, initial_delivery_count, .. }) => {
                self.delivery_count = initial_delivery_count.unwrap_or(0);
            }
            Performative::Flow(Flow { next_incoming_id, incoming_window, delivery_count, link_credit, .. }) => {
                (self.window_end, self.is_shut) = (end(next_incoming_id, incoming_window), incoming_window == 0);
                self.credit_end = link_credit.map_or(self.credit_end, |credit| end(delivery_count, credit));
            }
            Performative::Detach(Detach { error, .. })
            | Performative::End(End { error })
            | Performative::Close(Close { error }) => return Err(closed(error).into()),
            _ => {}
        }
        Ok(())
    }
}

fn closed(error: Option<Error<'_>>) -> Closed {
    let (code, text) = match error {
        None => (ReplyCode::ConnectionForced, "the broker ended the link".into()),
        Some(Error { condition: Symbol(name), description, .. }) => {
            let code = match name {
                condition::UNAUTHORIZED_ACCESS => ReplyCode::AccessRefused,
                condition::MESSAGE_SIZE_EXCEEDED | condition::DECODE_ERROR => ReplyCode::PreconditionFailed,
                _ => ReplyCode::ConnectionForced,
            };
            (code, description.map_or(name.into(), |description| format!("{name} - {description}")))
        }
    };
    Closed { code: code as u16, text, of_channel: false }
}

impl Session {
    pub async fn open(socket: Socket, uri: &Uri, name: &str) -> Result<Self> {
        let (host, _) = uri.host.as_ref().context("it has no host")?;
        let mut session = Self { socket, max_payload: 0, flow: FlowState::default() };
        session.log_in(uri).await?;
        session.exchange_headers(AMQP_HEADER).await?;
        session.open_connection(uri, host, name).await?;
        let begin = Begin { incoming_window: WINDOW, outgoing_window: WINDOW, ..Begin::default() };
        session.send(Performative::Begin(begin));
        session.reply(|reply| matches!(reply, Performative::Begin(_)).then_some(())).await?;
        Ok(session)
    }

    async fn exchange_headers(&mut self, header: [u8; 8]) -> Result<()> {
        self.socket.output.extend(header);
        while self.socket.input.len() < header.len() {
            self.socket.transfer(true).await?;
        }
        ensure!(self.socket.input.split_to(header.len())[..] == header, "the peer does not speak AMQP 1.0");
        Ok(())
    }

    async fn log_in(&mut self, uri: &Uri) -> Result<()> {
        self.exchange_headers(SASL_HEADER).await?;
        self.reply(|reply| matches!(reply, Performative::SaslMechanisms(_)).then_some(())).await?;
        let (user, password) = uri.credentials();
        let (mechanism, response) = match uri {
            Uri { is_anonymous: true, .. } => ("ANONYMOUS", String::new()),
            Uri { is_external: true, .. } => ("EXTERNAL", String::new()),
            _ => ("PLAIN", format!("\0{user}\0{password}")),
        };
        let (mechanism, initial_response) = (Symbol(mechanism), Some(response.as_bytes()));
        self.send(Performative::SaslInit(SaslInit { mechanism, initial_response, hostname: None }));
        let code = self.reply(|reply| if let Performative::SaslOutcome(it) = reply { Some(it.code) } else { None });
        if code.await? != SaslOutcome::OK.code {
            let (condition, description) = (Symbol(condition::UNAUTHORIZED_ACCESS), Some("the login was refused"));
            bail!(closed(Some(Error { condition, description, info: None })));
        }
        Ok(())
    }

    async fn open_connection(&mut self, uri: &Uri, host: &str, name: &str) -> Result<()> {
        let hostname = if uri.vhost == "/" { host.into() } else { format!("vhost:{}", uri.vhost) };
        let own_size = if uri.frame_max == 0 { MAX_FRAME_SIZE } else { uri.frame_max.min(MAX_FRAME_SIZE) };
        let own_timeout = Some(u32::from(uri.heartbeat) * 1000).filter(|&millis| millis > 0);
        let mut properties = Vec::new();
        Writer::new(&mut properties)
            .map(|map| _ = map.symbol("product").put("leveret").symbol("connection_name").put(name));
        self.send(Performative::Open(Open {
            container_id: name,
            hostname: Some(uri.hostname.as_ref().unwrap_or(&hostname)),
            max_frame_size: Some(own_size),
            idle_time_out: own_timeout,
            properties: Value::decode(&properties)?.0.as_map(),
            ..Open::default()
        }));
        let limits = |reply: Performative<'_>| match reply {
            Performative::Open(open) => Some((open.max_frame_size, open.idle_time_out)),
            _ => None,
        };
        let (size, timeout) = self.reply(limits).await?;
        self.max_payload = size.unwrap_or(own_size).clamp(MIN_MAX_FRAME_SIZE, own_size) as usize - TransferStart::SIZE;
        let millis = |millis: u32| Duration::from_millis(millis.into());
        if let Some(shortest) = timeout.into_iter().filter(|&millis| millis > 0).chain(own_timeout).min() {
            let silence = own_timeout.map_or(Duration::MAX, |own| 3 * millis(own));
            self.socket.start_heartbeats(HEARTBEAT.into(), millis(shortest) / 2, silence);
        }
        Ok(())
    }

    /// A refused link has no terminus at the broker's end, and the detach that follows says why. Returns the link's
    /// capabilities.
    pub async fn attach(&mut self, attach: Attach<'_>) -> Result<Vec<String>> {
        self.send(Performative::Attach(attach));
        let offered = |reply: Performative<'_>| {
            let Performative::Attach(link) = reply else { return None };
            let is_attached = if link.is_receiver { link.target.is_some() } else { link.source.is_some() };
            is_attached.then(|| link.offered_capabilities.iter().map(String::from).collect())
        };
        self.reply(offered).await
    }

    pub fn send(&mut self, performative: Performative<'_>) {
        performative.encode_frame(CHANNEL, &[], &mut self.socket.output);
    }

    /// Lets the broker send this many more messages.
    pub fn grant(&mut self, credit: u32) {
        self.send(Performative::Flow(Flow {
            next_incoming_id: Some(self.flow.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: self.flow.next_outgoing_id,
            outgoing_window: WINDOW,
            handle: Some(HANDLE),
            delivery_count: Some(self.flow.delivery_count),
            link_credit: Some(credit),
            ..Flow::default()
        }));
    }

    /// Sends as much of what is left of a message as the broker's window allows, and returns how much that was.
    pub fn send_transfers(&mut self, start: TransferStart, message: &[u8]) -> usize {
        let mut sent = 0;
        while sent < message.len() && self.flow.has_window() {
            let payload = &message[sent..message.len().min(sent + self.max_payload)];
            sent += payload.len();
            self.socket.output.extend_from_slice(&start.encode(payload.len(), sent < message.len()));
            self.socket.output.extend_from_slice(payload);
            self.flow.next_outgoing_id = self.flow.next_outgoing_id.wrapping_add(1);
        }
        sent
    }

    /// Shows `each` the frames that have been read, with their payloads, until it returns a value.
    pub fn take_frames<T>(
        &mut self,
        mut each: impl FnMut(Performative<'_>, &[u8]) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut found = None;
        while found.is_none()
            && let Some(Frame { body, size, .. }) = Frame::decode(&self.socket.input, MAX_FRAME_SIZE)?
        {
            let mut take = || {
                let (performative, payload) = Performative::decode(body)?;
                self.flow.take(&performative).and_then(|()| each(performative, payload))
            };
            let taken = if body.is_empty() { Ok(None) } else { take() };
            self.socket.input.advance(size);
            found = taken?;
        }
        Ok(found)
    }

    /// Waits for a frame that `read` recognises.
    async fn reply<T>(&mut self, read: impl Fn(Performative<'_>) -> Option<T>) -> Result<T> {
        loop {
            if let Some(found) = self.take_frames(|performative, _| Ok(read(performative)))? {
                return Ok(found);
            }
            self.socket.transfer(true).await?;
        }
    }

    /// Ends once the broker has answered.
    pub async fn close(&mut self) -> Result<()> {
        self.send(Performative::Close(Close::default()));
        match self.reply(|_| None::<()>).await {
            Err(error) if error.is::<Closed>() => Ok(()),
            other => other,
        }
    }
}
