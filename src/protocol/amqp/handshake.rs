//! From the protocol header to `connection.open-ok`.

use std::io;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Settings;
use super::connection::Connection;
use super::fault::Fault;
use super::link::Link;
use crate::broker::Broker;
use crate::client::{Client, Connections, Credentials, Encryption, Login, OpenConnection, Session};
use crate::exception::ReplyCode;
use crate::message::{Table, Value};
use crate::protocol::driver::{Driver, LINGER, Pipe, Preamble};
use crate::transport::{Accepted, Ends};
use crate::wire::{Frame, FrameError, FrameKind, Long, MIN_FRAME_MAX, Method, MethodError, PROTOCOL_HEADER};

/// The release whose behaviour leveret follows.
pub const RABBITMQ_VERSION: &str = "4.2.5";
/// Before tuning. It leaves room for a token as the password, and for long client properties.
const MAX_PAYLOAD: usize = 64 * 1024;

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

#[derive(Debug, thiserror::Error)]
enum Failure {
    /// Health checks do this all day.
    #[error("the client left without a word")]
    Probe,
    /// The log has the cause already.
    #[error("the login has failed")]
    Login,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Method(#[from] MethodError),
    #[error("{0}")]
    Refused(String),
}

struct Handshake {
    pipe: Pipe,
    tls: Option<Box<Encryption>>,
    input: Vec<u8>,
}

/// Logs the reason if it fails.
pub async fn run(
    Preamble { input, deadline }: Preamble,
    Accepted { transport, ends, tls, .. }: Accepted,
    connections: &Arc<Connections>,
    settings: &Arc<Settings>,
    stop: &CancellationToken,
) -> Option<Box<Driver<Connection>>> {
    let peer = ends.peer;
    let open = async {
        let mut handshake = Handshake { pipe: Pipe::new(transport), tls, input };
        let link = handshake.open(&ends, connections, settings, stop).await?;
        Ok(Connection::start(handshake.pipe, link, handshake.input))
    };
    match tokio::time::timeout_at(deadline, open).await {
        Ok(Ok(driver)) => return Some(driver),
        Ok(Err(Failure::Login)) => {}
        Ok(Err(Failure::Probe)) => tracing::debug!(%peer, "a client left without a word"),
        Ok(Err(reason)) => tracing::warn!(%peer, %reason, "refused a connection"),
        Err(_) => tracing::warn!(%peer, "refused a connection: the handshake took too long"),
    }
    None
}

impl Handshake {
    async fn open(
        &mut self,
        &Ends { peer, local }: &Ends,
        connections: &Arc<Connections>,
        settings: &Arc<Settings>,
        stop: &CancellationToken,
    ) -> Result<Link, Failure> {
        let broker = &connections.broker;
        self.greet(broker, settings).await?;

        let payload = self.receive().await?;
        let Method::ConnectionStartOk { properties, mechanism, response, .. } = Method::decode(&payload)? else {
            return Err(expected("connection.start_ok"));
        };
        let mut client = Client {
            peer,
            local,
            protocol: "AMQP 0-9-1",
            mechanism: mechanism.into(),
            properties: properties.decode(),
            channel_max: 0,
            frame_max: 0,
            heartbeat: 0,
            tls: self.tls.take(),
        };
        let certificate = client.tls.as_ref().and_then(|tls| tls.certificate.as_ref());
        let (user, proof) =
            settings.logins.credentials(mechanism, response.0, certificate).map_err(Failure::Refused)?;
        let (credentials, is_relayed) = (Credentials::new(&user, proof), client.can(Client::NEVER_LOCAL));
        let login = Login { credentials, protocol: "amqp091", peer, is_relayed };
        let Some(principal) = login.check(broker).await else {
            if client.can("authentication_failure_close") {
                let text = format!(
                    "Login was refused using authentication mechanism {mechanism}{}. \
                     For details see the broker logfile.",
                    login.remedy(broker)
                );
                self.close(&ReplyCode::AccessRefused.because(text).into()).await;
            }
            return Err(Failure::Login);
        };

        let (channel_max, frame_max) = (settings.channel_max, settings.frame_max);
        let heartbeat = settings.heartbeat.as_secs().try_into().unwrap_or(u16::MAX);
        self.send(Method::ConnectionTune { channel_max, frame_max, heartbeat }).await?;
        let payload = self.receive().await?;
        let Method::ConnectionTuneOk { channel_max, frame_max, heartbeat } = Method::decode(&payload)? else {
            return Err(expected("connection.tune_ok"));
        };
        check_tuning("channel_max", channel_max.into(), 1, settings.channel_max.into())?;
        check_tuning("frame_max", frame_max, MIN_FRAME_MAX, settings.frame_max)?;
        (client.channel_max, client.frame_max, client.heartbeat) = (channel_max, frame_max, heartbeat);

        let payload = self.receive().await?;
        let open @ Method::ConnectionOpen { vhost, .. } = Method::decode(&payload)? else {
            return Err(expected("connection.open"));
        };
        let opened = match Session::open(connections, principal, vhost).await {
            Ok(session) => OpenConnection::new(session, client, settings.limits(), stop.clone()).await,
            Err(refusal) => Err(refusal),
        };
        match opened.map(|client| Link::new(client, settings)) {
            Ok(mut link) => {
                link.output.method(0, Method::ConnectionOpenOk { reserved: b"" });
                Ok(link)
            }
            Err(exception) => {
                let fault = Fault::new(exception, open.id());
                self.close(&fault).await;
                Err(Failure::Refused(fault.exception.to_string()))
            }
        }
    }

    async fn greet(&mut self, broker: &Broker, settings: &Settings) -> Result<(), Failure> {
        while self.input.len() < PROTOCOL_HEADER.len() {
            self.read().await.map_err(|error| if self.input.is_empty() { Failure::Probe } else { error.into() })?;
        }
        let header: Vec<_> = self.input.drain(..PROTOCOL_HEADER.len()).collect();
        // Older py-amqp announces 0-9, and then speaks 0-9-1.
        if header != PROTOCOL_HEADER && header != b"AMQP\x01\x01\x00\x09" {
            self.pipe.hang_up(&PROTOCOL_HEADER).await;
            return Err(Failure::Refused(format!("\"{}\" is not the header of AMQP 0-9-1", header.escape_ascii())));
        }
        let certified = self.tls.as_ref().is_some_and(|tls| tls.certificate.is_some());
        let mechanisms = settings.logins.offer(certified);
        let (mechanisms, locales, mut buffer) = (Long(mechanisms.as_bytes()), Long(b"en_US"), Vec::new());
        let properties = server_properties(broker, settings).to_raw(&mut buffer);
        Ok(self.send(Method::ConnectionStart { major: 0, minor: 9, properties, mechanisms, locales }).await?)
    }

    async fn read(&mut self) -> io::Result<()> {
        let left = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("the client left during the handshake"),
            _ => error,
        };
        self.pipe.read(|bytes| self.input.extend_from_slice(bytes)).await.map_err(left)
    }

    /// The payload of the next method.
    async fn receive(&mut self) -> Result<Vec<u8>, Failure> {
        loop {
            let Some(frame) = Frame::decode(&self.input, MAX_PAYLOAD)? else {
                self.read().await?;
                continue;
            };
            let (kind, channel, payload) = (frame.kind, frame.channel, frame.payload.to_vec());
            self.input = self.input.split_off(frame.size());
            match (kind, channel, Method::decode(&payload)) {
                (FrameKind::Heartbeat, 0, _) => {}
                (FrameKind::Method, 0, Ok(Method::ConnectionClose { .. })) => {
                    self.send(Method::ConnectionCloseOk {}).await?;
                    return Err(Failure::Refused("the client closed the connection during the handshake".into()));
                }
                (FrameKind::Method, 0, _) => return Ok(payload),
                _ => return Err(expected("a method on channel 0")),
            }
        }
    }

    async fn send(&mut self, method: Method<'_>) -> io::Result<()> {
        let mut frame = Vec::new();
        method.encode_frame(0, &mut frame);
        self.pipe.write_all(&frame).await
    }

    async fn close(&mut self, fault: &Fault) {
        if self.send(fault.close_method(0, &mut String::new())).await.is_ok() {
            _ = tokio::time::timeout(LINGER, self.receive()).await;
        }
    }
}

fn expected(what: &str) -> Failure {
    Failure::Refused(format!("expected {what}"))
}

/// 0 asks for no limit, which is more than any that the broker offers.
fn check_tuning(name: &str, chosen: u32, least: u32, most: u32) -> Result<(), Failure> {
    if (least..=most).contains(&chosen) {
        return Ok(());
    }
    Err(Failure::Refused(format!("the client chose {name} {chosen}, but it must be from {least} to {most}")))
}

pub fn server_properties(broker: &Broker, settings: &Settings) -> Table {
    let own = concat!("leveret ", env!("CARGO_PKG_VERSION"));
    let (product, version) = if settings.identify_as_rabbitmq {
        ("RabbitMQ", RABBITMQ_VERSION)
    } else {
        ("leveret", env!("CARGO_PKG_VERSION"))
    };
    let capabilities = CAPABILITIES.into_iter().chain(broker.check_amqp10().is_ok().then_some(Client::AMQP10_MESSAGES));
    Table::from_iter([
        ("capabilities", Value::Table(capabilities.map(|name| (name, Value::Bool(true))).collect())),
        ("cluster_name", broker.cluster_name().as_str().into()),
        ("copyright", "Copyright (c) The leveret authors".into()),
        (
            "information",
            format!("{own}, a broker compatible with RabbitMQ. Licensed under the MIT licence.").as_str().into(),
        ),
        ("platform", own.into()),
        ("product", product.into()),
        ("version", version.into()),
    ])
}
