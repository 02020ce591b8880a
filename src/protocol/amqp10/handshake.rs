//! From the protocol header, through SASL, to the two `open` frames.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::fault::{Fault, Scope};
use super::properties::{self, OwnMap};
use super::shared::Shared;
use super::{PROTOCOL, Settings};
use crate::auth::Principal;
use crate::broker::Broker;
use crate::client::{Client, Connections, Credentials, Login, OpenConnection, Session};
use crate::message::Table;
use crate::protocol::amqp::server_properties;
use crate::protocol::driver::{Driver, Heartbeats, Output, Pipe, Preamble};
use crate::transport::{Accepted, Ends};
use crate::wire::amqp10::condition::*;
use crate::wire::amqp10::{
    AMQP_HEADER, Close, Frame, MIN_MAX_FRAME_SIZE, Malformed, Open, Performative, SASL_HEADER, SaslChallenge,
    SaslMechanisms, SaslOutcome, Symbols,
};

/// Before `open`. It leaves room for a token as the password, and for long properties.
const MAX_FRAME_SIZE: u32 = 64 * 1024;
/// A client may not ask for heartbeats more often.
const MIN_IDLE_TIME_OUT: u32 = 1000;
const CAPABILITIES: [&str; 2] = ["LINK_PAIR_V1_0", "ANONYMOUS-RELAY"];

#[derive(Debug, thiserror::Error)]
enum Failure {
    /// The log has the cause already.
    #[error("the login has failed")]
    Login,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Frame(#[from] Malformed),
    #[error("{0}")]
    Refused(String),
}

struct Handshake<'a> {
    pipe: Pipe,
    input: Vec<u8>,
    settings: &'a Settings,
}

/// Logs the reason if it fails.
pub async fn run(
    Preamble { input, deadline }: Preamble,
    Accepted { transport, ends: Ends { peer, local }, tls, .. }: Accepted,
    connections: &Arc<Connections>,
    settings: &Settings,
    stop: &CancellationToken,
) -> Option<Box<Driver<Connection>>> {
    let client = Client {
        peer,
        local,
        protocol: PROTOCOL,
        mechanism: String::new(),
        properties: Table::default(),
        channel_max: settings.max_sessions - 1,
        frame_max: settings.common.frame_max,
        heartbeat: settings.common.heartbeat.as_secs().try_into().unwrap_or(u16::MAX),
        tls,
    };
    let handshake = Handshake { pipe: Pipe::new(transport), input, settings };
    match tokio::time::timeout_at(deadline, handshake.run(client, connections, stop)).await {
        Ok(Ok(driver)) => return Some(driver),
        Ok(Err(Failure::Login)) => {}
        Ok(Err(reason)) => tracing::warn!(%peer, %reason, "refused a connection"),
        Err(_) => tracing::warn!(%peer, "refused a connection: the handshake took too long"),
    }
    None
}

impl Handshake<'_> {
    async fn run(
        mut self,
        mut client: Client,
        connections: &Arc<Connections>,
        stop: &CancellationToken,
    ) -> Result<Box<Driver<Connection>>, Failure> {
        let principal = self.log_in(&mut client, &connections.broker).await?;
        self.exchange_headers(AMQP_HEADER).await?;
        let body = match self.receive(false).await {
            Err(Failure::Frame(malformed)) => return Err(self.refuse(&connections.broker, malformed.into()).await),
            body => body?,
        };
        let opened = match Performative::decode(&body) {
            Ok((Performative::Open(open), _)) => self.open(&open, (principal, client), connections, stop).await,
            Ok(_) => Err(Scope::Connection.fault(ILLEGAL_STATE, "expected an open")),
            Err(malformed) => Err(malformed.into()),
        };
        match opened {
            Ok((connection, heartbeats)) => Ok(Driver::new(self.pipe, connection, self.input, heartbeats)),
            Err(fault) => Err(self.refuse(&connections.broker, fault).await),
        }
    }

    async fn log_in(&mut self, client: &mut Client, broker: &Broker) -> Result<Arc<Principal>, Failure> {
        self.exchange_headers(SASL_HEADER).await?;
        let (logins, certificate) =
            (&self.settings.common.logins, client.tls.as_ref().and_then(|tls| tls.certificate.as_ref()));
        let offer = logins.offer(certificate.is_some());
        let names = Vec::from_iter(offer.split_whitespace());
        self.send(Performative::SaslMechanisms(SaslMechanisms { sasl_server_mechanisms: Symbols::Listed(&names) }))
            .await?;

        let body = self.receive(true).await?;
        let (Performative::SaslInit(init), _) = Performative::decode(&body)? else { return Err(expected("sasl-init")) };
        let (mechanism, mut response) = (init.mechanism.0, init.initial_response.unwrap_or_default());
        let later;
        if mechanism == "PLAIN" && init.initial_response.is_none() {
            self.send(Performative::SaslChallenge(SaslChallenge::default())).await?;
            later = self.receive(true).await?;
            let (Performative::SaslResponse(answer), _) = Performative::decode(&later)? else {
                return Err(expected("sasl-response"));
            };
            response = answer.response;
        }
        let principal = match logins.credentials(&format!("{mechanism:.100}"), response, certificate) {
            Ok((user, proof)) => {
                let credentials = Credentials::new(&user, proof);
                let login = Login { credentials, protocol: "amqp10", peer: client.peer, is_relayed: false };
                login.check(broker).await.ok_or(Failure::Login)
            }
            Err(reason) => Err(Failure::Refused(reason)),
        };
        self.send(Performative::SaslOutcome(if principal.is_ok() { SaslOutcome::OK } else { SaslOutcome::REFUSED }))
            .await?;
        if principal.is_err() {
            self.pipe.hang_up(&[]).await;
        }
        client.mechanism = mechanism.into();
        principal
    }

    async fn open(
        &mut self,
        open: &Open<'_>,
        (principal, mut client): (Arc<Principal>, Client),
        connections: &Arc<Connections>,
        stop: &CancellationToken,
    ) -> Result<(Connection, Heartbeats), Fault> {
        let (common, fault) =
            (&self.settings.common, |condition, text: String| Scope::Connection.fault(condition, text));
        let max_frame_size = open.max_frame_size.unwrap_or(u32::MAX).min(common.frame_max);
        let idle_time_out = open.idle_time_out.filter(|&millis| millis > 0);
        if max_frame_size < MIN_MAX_FRAME_SIZE {
            let text = format!("max-frame-size ({max_frame_size}) is below the minimum ({MIN_MAX_FRAME_SIZE})");
            return Err(fault(FRAME_SIZE_TOO_SMALL, text));
        } else if let Some(millis) = idle_time_out.filter(|&millis| millis < MIN_IDLE_TIME_OUT) {
            let text = format!("idle-time-out ({millis} ms) is below the minimum ({MIN_IDLE_TIME_OUT} ms)");
            return Err(fault(NOT_ALLOWED, text));
        }
        client.channel_max = client.channel_max.min(open.channel_max.unwrap_or(u16::MAX));
        client.properties = open.properties.map(properties::to_table).unwrap_or_default();
        client.properties.insert("container_id", open.container_id.into());

        let vhost = open.hostname.and_then(|name| name.strip_prefix("vhost:")).unwrap_or(&self.settings.vhost);
        let session = Session::open(connections, principal, vhost)
            .await
            .map_err(|refusal| fault(UNAUTHORIZED_ACCESS, refusal.text))?;
        let client = OpenConnection::new(session, client, common.limits(), stop.clone())
            .await
            .map_err(|refusal| fault(RESOURCE_LIMIT_EXCEEDED, refusal.text))?;
        let (peer, name, user) = (client.info().peer, client.info().provided_name(), client.session.user());
        tracing::info!(%peer, name, user, vhost, protocol = "AMQP 1.0", "connection opened");

        let mut output = Output::default();
        output.buffer().extend_from_slice(&self.reply(&connections.broker, client.info().channel_max));
        let shared = Shared {
            client,
            container_id: open.container_id.into(),
            output,
            max_frame_size: max_frame_size as usize,
            max_message_size: common.max_message_size,
            unread: 0,
            held_bytes: 0,
            may_have_renewed: false,
            deletions: Default::default(),
        };
        let heartbeats = Heartbeats {
            send_after: idle_time_out.map(|millis| Duration::from_millis(millis.into()) / 2),
            dead_after: Some(common.heartbeat).filter(|limit| !limit.is_zero()),
        };
        Ok((Connection::new(shared, self.settings.max_links), heartbeats))
    }

    /// The broker's `open`. Some clients hold it to the least frame size, so long names cost it other properties.
    fn reply(&self, broker: &Broker, channel_max: u16) -> Vec<u8> {
        let (common, cluster) = (&self.settings.common, broker.cluster_name());
        let mut properties = server_properties(broker, common);
        properties.remove("capabilities");
        properties.insert("node", broker.node_name.as_str().into());
        let mut optional = ["information", "copyright", "platform", "cluster_name", "node"].into_iter();
        loop {
            let (encoded, mut frame) = (OwnMap::of_table(&properties), Vec::new());
            let open = Open {
                container_id: &cluster,
                max_frame_size: Some(common.frame_max),
                channel_max: Some(channel_max),
                // As the specification advises, it is half of the time after which a client is taken for dead.
                idle_time_out: Some((common.heartbeat.as_millis() / 2).try_into().unwrap_or(u32::MAX)),
                offered_capabilities: Symbols::Listed(&CAPABILITIES),
                properties: encoded.get(),
                ..Open::default()
            };
            open.encode_frame(0, &[], &mut frame);
            match optional.next().filter(|_| frame.len() > MIN_MAX_FRAME_SIZE as usize) {
                Some(key) => _ = properties.remove(key),
                None => return frame,
            }
        }
    }

    /// A `close` must follow an `open`.
    async fn refuse(&mut self, broker: &Broker, fault: Fault) -> Failure {
        let mut frames = self.reply(broker, 0);
        Close { error: Some(fault.error()) }.encode_frame(0, &[], &mut frames);
        self.pipe.hang_up(&frames).await;
        Failure::Refused(fault.to_string())
    }

    async fn exchange_headers(&mut self, own: [u8; 8]) -> Result<(), Failure> {
        while self.input.len() < own.len() {
            self.read().await?;
        }
        let header = Vec::from_iter(self.input.drain(..own.len()));
        if header == own {
            return Ok(self.pipe.write_all(&own).await?);
        }
        self.pipe.hang_up(&own).await;
        Err(match own {
            SASL_HEADER => Failure::Refused("an AMQP 1.0 client must begin with SASL".into()),
            _ => Failure::Refused(format!("\"{}\" is not the header of AMQP 1.0", header.escape_ascii())),
        })
    }

    async fn read(&mut self) -> io::Result<()> {
        let left = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("the client left during the handshake"),
            _ => error,
        };
        self.pipe.read(|bytes| self.input.extend_from_slice(bytes)).await.map_err(left)
    }

    /// The body of the next frame that has one.
    async fn receive(&mut self, of_sasl: bool) -> Result<Vec<u8>, Failure> {
        loop {
            let Some(Frame { is_sasl, body, size, .. }) = Frame::decode(&self.input, MAX_FRAME_SIZE)? else {
                self.read().await?;
                continue;
            };
            if is_sasl != of_sasl {
                return Err(Malformed::FrameType(is_sasl.into()).into());
            }
            let body = body.to_vec();
            self.input.drain(..size);
            if !body.is_empty() {
                return Ok(body);
            }
        }
    }

    async fn send(&mut self, performative: Performative<'_>) -> io::Result<()> {
        let mut frame = Vec::new();
        performative.encode_frame(0, &[], &mut frame);
        self.pipe.write_all(&frame).await
    }
}

fn expected(what: &str) -> Failure {
    Failure::Refused(format!("expected {what}"))
}
