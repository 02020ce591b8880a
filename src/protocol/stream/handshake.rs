//! From the exchange of properties, through SASL and tuning, to the opening of a vhost.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Settings;
use super::connection::Connection;
use super::metadata::own_address;
use super::renew::log_in;
use crate::auth::Principal;
use crate::client::{Client, Connections, OpenConnection, STREAM_PROTOCOL, Session};
use crate::message::{Table, Value};
use crate::protocol::amqp::server_properties;
use crate::protocol::driver::{Driver, Heartbeats, Pipe};
use crate::transport::{Accepted, Ends};
use crate::wire::stream::{Code, Frame, Malformed, Request, Trailing, key, put_frame, put_response};

/// Before a vhost is open. It leaves room for a token as the password.
const MAX_FRAME_SIZE: u32 = 64 * 1024;

#[derive(Debug, thiserror::Error)]
enum Failure {
    /// Health checks do this all day.
    #[error("the client left without a word")]
    Probe,
    /// The log has the cause already, or the client has said goodbye.
    #[error("the handshake has ended")]
    Ended,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Refused(String),
}

struct Handshake<'a> {
    client: Client,
    principal: Option<Arc<Principal>>,
    output: Vec<u8>,
    connections: &'a Arc<Connections>,
    settings: &'a Arc<Settings>,
    stop: &'a CancellationToken,
}

/// Logs the reason if it fails.
pub async fn run(
    Accepted { transport, ends: Ends { peer, local }, tls, .. }: Accepted,
    connections: &Arc<Connections>,
    settings: &Arc<Settings>,
    stop: &CancellationToken,
) -> Option<Box<Driver<Connection>>> {
    let client = Client {
        peer,
        local,
        protocol: STREAM_PROTOCOL,
        mechanism: String::new(),
        properties: Table::default(),
        channel_max: 0,
        frame_max: settings.frame_max,
        heartbeat: settings.heartbeat.try_into().unwrap_or(u16::MAX),
        tls,
    };
    let (mut pipe, mut input) = (Pipe::new(transport), Vec::new());
    let mut handshake = Handshake { client, principal: None, output: Vec::new(), connections, settings, stop };
    match tokio::time::timeout(settings.common.handshake_timeout, handshake.run(&mut pipe, &mut input)).await {
        Ok(Ok(connection)) => {
            let period = Some(Duration::from_secs(handshake.client.heartbeat.into())).filter(|time| !time.is_zero());
            let heartbeats =
                Heartbeats { send_after: period.map(|time| time / 2), dead_after: period.map(|time| time * 2) };
            return Some(Driver::new(pipe, connection, input, heartbeats));
        }
        Ok(Err(Failure::Ended)) => {}
        Ok(Err(Failure::Probe)) => tracing::debug!(%peer, "a client left without a word"),
        Ok(Err(reason)) => tracing::warn!(%peer, %reason, "refused a stream connection"),
        Err(_) => tracing::warn!(%peer, "refused a stream connection: the handshake took too long"),
    }
    pipe.hang_up(&handshake.output).await;
    None
}

impl Handshake<'_> {
    async fn run(&mut self, pipe: &mut Pipe, input: &mut Vec<u8>) -> Result<Connection, Failure> {
        pipe.read(|bytes| input.extend_from_slice(bytes)).await.map_err(|_| Failure::Probe)?;
        loop {
            let Some(frame) = Frame::decode(input, MAX_FRAME_SIZE).map_err(|cause| self.malformed(cause))? else {
                pipe.write_all(&std::mem::take(&mut self.output)).await?;
                pipe.read(|bytes| input.extend_from_slice(bytes)).await?;
                continue;
            };
            let (opened, size) = (self.take(frame).await?, frame.size());
            input.drain(..size);
            if let Some(connection) = opened {
                return Ok(connection);
            }
        }
    }

    fn malformed(&mut self, cause: Malformed) -> Failure {
        self.close(cause.code(), cause.to_string())
    }

    fn close(&mut self, code: Code, reason: String) -> Failure {
        put_frame(&mut self.output, key::CLOSE, (1u32, code, reason.as_str()));
        Failure::Refused(reason)
    }

    async fn take(&mut self, frame: Frame<'_>) -> Result<Option<Connection>, Failure> {
        let (broker, common) = (&self.connections.broker, &self.settings.common);
        match (Request::decode(frame).map_err(|cause| self.malformed(cause))?, self.principal.clone()) {
            (Request::PeerProperties { id, properties: Trailing(theirs) }, _) => {
                self.client.properties = theirs.into_iter().map(|(key, text)| (key, Value::from(text))).collect();
                let own = server_properties(broker, common);
                let texts = own.iter().filter_map(|(key, value)| Some((str::from_utf8(key).ok()?, value.as_str()?)));
                put_response(&mut self.output, (frame.key, id), Code::OK, Vec::from_iter(texts));
            }
            (Request::SaslHandshake { id }, None) => {
                let offer = common.logins.offer(self.client.tls.as_ref().is_some_and(|tls| tls.certificate.is_some()));
                put_response(&mut self.output, (frame.key, id), Code::OK, Vec::from_iter(offer.split_whitespace()));
            }
            (Request::SaslAuthenticate { id, mechanism, response: Trailing(response) }, None) => {
                let login = log_in(broker, common, &self.client, mechanism, response).await;
                put_response(&mut self.output, (frame.key, id), login.as_ref().err().copied().unwrap_or(Code::OK), ());
                (self.principal, self.client.mechanism) = (Some(login.map_err(|_| Failure::Ended)?), mechanism.into());
                put_frame(&mut self.output, key::TUNE, (self.settings.frame_max, self.settings.heartbeat));
            }
            (Request::Tune { frame_max, heartbeat } | Request::TuneResponse { frame_max, heartbeat }, Some(_)) => {
                // 0 is no limit.
                self.client.frame_max = self.settings.frame_max.min(if frame_max == 0 { u32::MAX } else { frame_max });
                self.client.heartbeat = heartbeat.try_into().unwrap_or(u16::MAX);
            }
            (Request::Open { id, vhost }, Some(principal)) => {
                return self.open((frame.key, id), principal, vhost).await.map(Some);
            }
            (Request::Heartbeat {}, _) => {}
            (Request::Close { id, .. }, _) => {
                put_response(&mut self.output, (frame.key, id), Code::OK, ());
                return Err(Failure::Ended);
            }
            _ => return Err(self.close(Code::UNKNOWN_FRAME, format!("key {:#06x} is out of turn", frame.key))),
        }
        Ok(None)
    }

    async fn open(
        &mut self,
        request: (u16, u32),
        principal: Arc<Principal>,
        vhost: &str,
    ) -> Result<Connection, Failure> {
        let opening = async {
            self.connections.broker.check_amqp10()?;
            let session = Session::open(self.connections, principal, vhost).await?;
            let limits = self.settings.common.limits();
            Connection::new(
                OpenConnection::new(session, self.client.clone(), limits, self.stop.clone()).await?,
                self.settings,
            )
        };
        let mut connection = opening.await.map_err(|refusal| {
            put_response(&mut self.output, request, Code::VIRTUAL_HOST_ACCESS_FAILURE, ());
            Failure::Refused(format!("{:.1000}", refusal.text))
        })?;
        let (peer, name, user) = (self.client.peer, self.client.provided_name(), connection.client.session.user());
        tracing::info!(%peer, name, user, vhost, protocol = STREAM_PROTOCOL, "connection opened");
        let (host, port) = own_address(&connection.client);
        let port = port.to_string();
        let properties = vec![("advertised_host", host.as_str()), ("advertised_port", &port)];
        put_response(&mut self.output, request, Code::OK, properties);
        connection.output.buffer().append(&mut self.output);
        Ok(connection)
    }
}
