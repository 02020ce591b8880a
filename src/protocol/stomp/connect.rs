//! From the first byte to `CONNECTED`.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Settings;
use super::connection::{Connection, Version};
use super::frame::{Decoder, Frame};
use super::output::{Output, VERSIONS};
use super::refusal::Refusal;
use crate::client::{Client, Connections, Credentials, Encryption, Login, OpenConnection, Proof, Session};
use crate::message::{Table, Value};
use crate::protocol::driver::{Driver, Heartbeats, Pipe};
use crate::transport::{Accepted, Ends, Via};

/// `CONNECT` has no use for a body, and a stranger gets no room for a large one.
const MAX_BODY: usize = 1024;
/// In milliseconds.
const FASTEST_HEARTBEAT: u32 = 1000;

/// Logs the reason if it fails.
pub async fn run(
    Accepted { transport, ends, tls, via }: Accepted,
    connections: &Arc<Connections>,
    settings: &Settings,
    stop: &CancellationToken,
) -> Option<Box<Driver<Connection>>> {
    let (peer, mut pipe, mut decoder) = (ends.peer, Pipe::new(transport), Decoder::new(true, MAX_BODY));
    let opened = match timeout(settings.handshake_timeout, first_frame(&mut pipe, &mut decoder)).await {
        // Health checks do this all day.
        Ok(Ok(None)) => return None,
        Ok(Ok(Some(frame))) => open(&frame, (ends, tls, via), connections, settings, stop).await,
        Ok(Err(refusal)) => Err(refusal),
        Err(_) => Err(Refusal::closing("Bad CONNECT", "the handshake took too long")),
    };
    match opened {
        Ok((mut connection, heartbeats)) => {
            (decoder.escapes, decoder.max_body) = (connection.output.escapes, settings.max_message_size);
            connection.decoder = decoder;
            Some(Driver::new(pipe, connection, Vec::new(), heartbeats))
        }
        Err(refusal) => {
            tracing::warn!(%peer, reason = %refusal, "refused a STOMP connection");
            let mut output = Output::default();
            output.error(&refusal, None);
            pipe.hang_up(output.bytes.buffer()).await;
            None
        }
    }
}

/// `None` if the client leaves first.
async fn first_frame(pipe: &mut Pipe, decoder: &mut Decoder) -> Result<Option<Frame>, Refusal> {
    while pipe.read(|bytes| decoder.feed(bytes)).await.is_ok() {
        if let Some(frame) = decoder.take_frame()? {
            return Ok(Some(frame));
        }
    }
    Ok(None)
}

async fn open(
    frame: &Frame,
    (ends, tls, via): (Ends, Option<Box<Encryption>>, Via),
    connections: &Arc<Connections>,
    settings: &Settings,
    stop: &CancellationToken,
) -> Result<(Connection, Heartbeats), Refusal> {
    if frame.command != "CONNECT" && frame.command != "STOMP" {
        return Err(Refusal::closing("Illegal command", "You must log in using CONNECT first"));
    }
    let (version, (receive, send), peer) = (version(frame)?, heartbeats(frame)?, ends.peer);
    let certificate = tls.as_ref().and_then(|tls| tls.certificate.as_ref()).filter(|_| frame.get("login").is_none());
    let certified = certificate.zip(settings.certificate_login).and_then(|(shown, which)| shown.name(which));
    let certified = certified.map(String::from);
    let user = frame.text("login")?.or(certified.as_deref()).unwrap_or(&settings.anonymous.user);
    let vhost = frame.text("host")?.unwrap_or(&settings.vhost);
    // That password must open no other account.
    let implied = if user == settings.anonymous.user { settings.anonymous.password.as_bytes() } else { b"" };
    let password = frame.get("passcode").map_or(implied, |password| password);
    let proof = if certified.is_some() { Proof::Certificate } else { Proof::Password(password) };
    let credentials = Credentials { vhost: Some(vhost), ..Credentials::new(user, proof) };
    let login = Login { credentials, protocol: "stomp", peer, is_relayed: via.is_relayed() };
    let Some(principal) = login.check(&connections.broker).await else {
        let (user, remedy) = (login.shown_user(), login.remedy(&connections.broker));
        return Err(Refusal::closing("Bad CONNECT", format_args!("Access refused for user '{user}'{remedy}")));
    };
    let user = principal.name();
    let session = Session::open(connections, principal.clone(), vhost)
        .await
        .map_err(|_| Refusal::closing("Bad CONNECT", format_args!("Virtual host '{vhost}' access denied")))?;
    let client = Client {
        peer,
        local: ends.local,
        protocol: version.protocol(via.is_websocket()),
        mechanism: if certified.is_some() { "EXTERNAL" } else { "PLAIN" }.into(),
        properties: Table::from_iter([("product", Value::from("STOMP client"))]),
        channel_max: 0,
        frame_max: 0,
        heartbeat: receive.div_ceil(1000).try_into().unwrap_or(u16::MAX),
        tls,
    };
    let client = OpenConnection::new(session, client, settings.limits, stop.clone()).await?;
    let mut connection = Connection::new(client, version, Output::new(via.is_websocket()))?;
    connection.output.frame("CONNECTED", b"", |frame| {
        frame.header("server", &settings.server).header("session", &connection.name);
        frame.header("heart-beat", format!("{send},{receive}")).header("version", version.number());
    });
    connection.output.escapes = version > Version::V10;
    tracing::info!(%peer, user, vhost, "STOMP connection opened");
    let every = |millis: u32| (millis > 0).then(|| Duration::from_millis(millis.into()));
    let (send_after, dead_after) = (every(send).map(|whole| whole / 2), every(receive).map(|whole| whole * 5 / 2));
    Ok((connection, Heartbeats { send_after, dead_after }))
}

fn version(frame: &Frame) -> Result<Version, Refusal> {
    let offered = frame.text("accept-version")?.unwrap_or("1.0");
    let is_offered = |version: &Version| offered.split(',').any(|number| number.trim() == version.number());
    let newest = [Version::V12, Version::V11, Version::V10].into_iter().find(is_offered);
    newest.ok_or_else(|| Refusal::closing("Version mismatch", format_args!("Supported versions are {VERSIONS}\n")))
}

/// How often the client will send them, and how often it will get them. 0 is never.
fn heartbeats(frame: &Frame) -> Result<(u32, u32), Refusal> {
    let period =
        |text: &str| text.trim().parse().ok().map(|asked| if asked == 0 { 0 } else { FASTEST_HEARTBEAT.max(asked) });
    let asked = frame.text("heart-beat")?.unwrap_or("0,0").split_once(',');
    let periods = asked.and_then(|(sends, wants)| period(sends).zip(period(wants)));
    periods.ok_or_else(|| Refusal::invalid_header("heart-beat", "is two numbers of milliseconds, with a comma between"))
}
