//! From a client's CONNECT to its CONNACK.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rmqtt_codec::v5::{Connect, LastWill, PublishProperties};
use tokio_util::sync::CancellationToken;

use super::certificate::Certified;
use super::codec::{Output, Packet, Version, kind, property, put_binary};
use super::connection::{Connection, MAX_ALIAS};
use super::fault::{Fault, Reason};
use super::message;
use super::state::{Ownership, State, Will};
use super::subscriptions::MAX_CLIENT_ID;
use super::{Settings, Shared, takeover, topic};
use crate::broker::{BackPressure, Content, generated_name};
use crate::client::{Client, Connections, Credentials, Limits, Login, OpenChannel, OpenConnection, Proof, Session};
use crate::exception::Exception;
use crate::message::{Table, Value};
use crate::protocol::driver::{Driver, Heartbeats, Pipe};
use crate::transport::{Accepted, Via};

/// Room for a will, a password and some properties, each as long as MQTT allows.
const MAX_CONNECT: usize = 256 * 1024;

pub async fn run(
    accepted: Accepted,
    connections: Arc<Connections>,
    shared: Arc<Shared>,
    stop: CancellationToken,
) -> Option<Box<Driver<Connection>>> {
    let Accepted { transport, ends, tls, via } = accepted;
    let (peer, mut pipe, mut input, mut output) =
        (ends.peer, Pipe::new(transport), Vec::new(), Output::new(Version::V311));
    let opening = async {
        let reading = read_connect(&mut pipe, &mut input, &mut output);
        let reading = stop.run_until_cancelled(tokio::time::timeout(shared.settings.handshake_timeout, reading)).await;
        let late = |_| Reason::ProtocolError.because("the handshake took too long");
        let Some(connect) = reading.transpose().map_err(late)?.transpose()?.flatten() else { return Ok(None) };
        let certified = Certified::new(&connections.broker, &shared.settings, &connect, tls.as_deref())?;
        let session = log_in(&connections, &shared.settings, (&connect, &certified), (peer, via)).await?;
        let unnamed = if certified.user.is_some() { "EXTERNAL" } else { "ANONYMOUS" };
        let client = Client {
            peer,
            local: ends.local,
            protocol: protocol(output.version, via.is_websocket()),
            mechanism: if connect.username.is_some() { "PLAIN" } else { unnamed }.into(),
            properties: Table::from_iter([("client_id", Value::from(session.client_id()))]),
            channel_max: 0,
            frame_max: 0,
            heartbeat: connect.keep_alive,
            tls,
        };
        let limited = |refusal: Exception| Reason::QuotaExceeded.because(refusal.text);
        let client = OpenConnection::new(session, client, Limits::NONE, stop.clone()).await.map_err(limited)?;
        let channel = client.open_channel(1).map_err(limited)?;
        // MQTT allows a client one and a half times its keep-alive.
        let dead_after = (connect.keep_alive > 0).then(|| Duration::from_secs(connect.keep_alive.into()) * 3 / 2);
        let connection = open(client, channel, &shared, &connect, &output).await?;
        Ok(Some((connection, Heartbeats { send_after: None, dead_after })))
    };
    match opening.await {
        Ok(Some((connection, heartbeats))) => return Some(Driver::new(pipe, connection, input, heartbeats)),
        Ok(None) => tracing::debug!(%peer, "a client left without a CONNECT"),
        Err(fault) => {
            let fault: Fault = fault;
            tracing::warn!(%peer, reason = fault.text, "refused an MQTT connection");
            output.refuse(&fault);
            pipe.hang_up(output.bytes.buffer()).await;
        }
    }
    None
}

fn protocol(version: Version, websocket: bool) -> &'static str {
    let names = [["MQTT 3.1", "MQTT 3.1.1", "MQTT 5.0"], ["Web MQTT 3.1", "Web MQTT 3.1.1", "Web MQTT 5.0"]];
    names[usize::from(websocket)][version as usize]
}

/// Leaves what follows the CONNECT in `input`, and sets `output` up for the client.
async fn read_connect(pipe: &mut Pipe, input: &mut Vec<u8>, output: &mut Output) -> Result<Option<Connect>, Fault> {
    loop {
        if input.first().is_some_and(|&first| first != kind::CONNECT) {
            return Err(Reason::ProtocolError.because("the first packet is not a CONNECT"));
        } else if let Some(packet) = Packet::split(input, MAX_CONNECT)? {
            output.version = packet.version()?;
            let connect = packet.connect(output.version)?;
            output.max_packet =
                output.max_packet.min(connect.max_packet_size.map_or(usize::MAX, |most| most.get() as usize));
            *input = input.split_off(packet.whole.len());
            return Ok(Some(connect));
        }
        if pipe.read(|bytes| input.extend_from_slice(bytes)).await.is_err() {
            return Ok(None);
        }
    }
}

async fn log_in(
    connections: &Arc<Connections>,
    settings: &Settings,
    (connect, certified): (&Connect, &Certified),
    (peer, via): (SocketAddr, Via),
) -> Result<Session, Fault> {
    if connect.auth_method.is_some() {
        return Err(Reason::BadAuthenticationMethod.because("the only way to log in is a user name and a password"));
    }
    let client_id = match &*connect.client_id {
        "" => generated_name("mqtt-")?,
        id if id.len() <= MAX_CLIENT_ID && !id.contains('\0') && !id.starts_with(topic::SHARE) => id.into(),
        _ => {
            return Err(Reason::BadClientId.because(format_args!(
                "a client id has at most {MAX_CLIENT_ID} bytes and no null character, and does not start with $share/"
            )));
        }
    };
    let (name, proof) = match (&connect.username, &connect.password, &certified.user, &settings.anonymous) {
        (Some(name), password, ..) => (&**name, Proof::Password(password.as_deref().unwrap_or_default())),
        (None, None, Some(name), _) => (&**name, Proof::Certificate),
        (None, None, None, Some(anonymous)) => (&*anonymous.user, Proof::Password(anonymous.password.as_bytes())),
        (None, ..) => return Err(Reason::BadLogin.because("a user name is needed")),
    };
    // A colon in a certificate's name, such as a URI's, is part of that name.
    let (vhost, user) = name.rsplit_once(':').filter(|_| certified.user.is_none()).unwrap_or((&settings.vhost, name));
    let vhost = certified.vhost.as_deref().unwrap_or(vhost);
    let credentials = Credentials { vhost: Some(vhost), client_id: Some(&client_id), ..Credentials::new(user, proof) };
    let login = Login { credentials, protocol: "mqtt", peer, is_relayed: via.is_relayed() };
    let Some(principal) = login.check(&connections.broker).await else {
        let remedy = login.remedy(&connections.broker);
        return Err(Reason::BadLogin.because(format_args!("the login was refused; the broker's log says why{remedy}")));
    };
    Ok(Session::open(connections, principal, vhost).await?.with_client_id(client_id))
}

async fn will(session: &Session, settings: &Settings, will: &LastWill) -> Result<Box<Will>, Fault> {
    topic::check_name(&will.topic)?;
    topic::ask_publish(session, &will.topic).await?;
    let given = PublishProperties {
        correlation_data: will.correlation_data.clone(),
        message_expiry_interval: will.message_expiry_interval,
        content_type: will.content_type.clone(),
        user_properties: will.user_properties.clone(),
        is_utf8_payload: will.is_utf8_payload.unwrap_or(false),
        response_topic: will.response_topic.clone(),
        ..PublishProperties::default()
    };
    let publish_id = (will.qos.value() == 2).then(|| format!("{:x}-will", session.id.0));
    let properties =
        message::encode_properties((will.qos.value(), will.retain), Some(&given), None, publish_id)?.into();
    Ok(Box::new(Will {
        user: session.user().into(),
        is_checked: session.is_external(),
        topic: will.topic.to_string(),
        content: Content { properties, payload: will.message.to_vec() },
        retain_within: will.retain.then_some(settings.max_retained_size),
        delay: will.will_delay_interval_sec.unwrap_or(0),
    }))
}

async fn open(
    client: OpenConnection,
    channel: OpenChannel,
    shared: &Arc<Shared>,
    connect: &Connect,
    output: &Output,
) -> Result<Connection, Fault> {
    let session = client.session.clone();
    let (settings, owner) = (&shared.settings, Ownership::of(&session)?);
    let will = match &connect.last_will {
        Some(given) => Some(will(&session, settings, given).await?),
        None => None,
    };
    let earlier = owner.state();
    takeover::check(&session, earlier.as_ref(), connect.clean_start).await?;
    let expiry = connect.session_expiry_interval_secs.min(settings.max_session_expiry);
    if expiry > 0 && earlier.is_none() {
        session.broker.watch_resources();
        if matches!(session.broker.pressure(), Some(BackPressure::Alarm(_))) {
            return Err(Reason::QuotaExceeded.because("no new persistent session is made during an alarm"));
        }
    }
    let old = takeover::run(&owner, &shared.offline, connect.clean_start).await?;
    let (present, node, user) = (old.is_some(), session.broker.node_name.clone(), session.qualified_user().into());
    let lasting = present || expiry > 0;
    let mut state = State { node, user, expiry, lasting, left_at: None, will, ..old.unwrap_or_default() };
    state.publisher.get_or_insert(session.id);

    let mut greeting = Output::new(output.version);
    greeting.max_packet = output.max_packet;
    greeting.connected(present, &acceptance(settings, connect, &owner.client_id, expiry));
    let window = connect.receive_max.map_or(u16::MAX, Into::into).min(settings.max_inflight);
    let mut connection = Connection::new(client, channel, shared.clone(), state, greeting, window);
    match connection.begin(present).await {
        Ok(()) => Ok(connection),
        Err(fault) => {
            connection.state.will = None;
            connection.leave().await;
            Err(fault)
        }
    }
}

/// The properties of a CONNACK.
fn acceptance(settings: &Settings, connect: &Connect, client_id: &str, expiry: u32) -> Vec<u8> {
    let mut out = vec![property::TOPIC_ALIAS_MAXIMUM];
    out.extend(MAX_ALIAS.to_be_bytes());
    out.push(property::MAXIMUM_PACKET_SIZE);
    out.extend((settings.max_packet() as u32).to_be_bytes());
    if expiry != connect.session_expiry_interval_secs {
        out.push(property::SESSION_EXPIRY);
        out.extend(expiry.to_be_bytes());
    }
    if connect.client_id.is_empty() {
        out.push(property::ASSIGNED_CLIENT_ID);
        put_binary(&mut out, client_id.as_bytes());
    }
    out
}
