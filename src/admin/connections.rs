//! `/api/connections`. Without the tag `monitoring`, a user sees only their own.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::REASON;
use super::{Api, Caller, Error, Object, Others, Routes, Scope, State, View, Who, fields, traffic};
use crate::broker::SessionId;
use crate::client::Connection;
use crate::message::Millis;
use crate::protocol::amqp10;

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/connections", Who::Management, list)
        .get("/api/vhosts/{vhost}/connections", Who::Observer, list)
        .get("/api/connections/username/{username}", Who::Management, list_of_user)
        .delete("/api/connections/username/{username}", Who::Management, close_of_user)
        .get("/api/connections/{name}", Who::Management, show)
        .delete("/api/connections/{name}", Who::Management, close)
}

/// Stands where RabbitMQ shows an Erlang process. The OS process is part of it, so an old one closes no newcomer.
pub fn pid(api: &Api, SessionId(session): SessionId, channel: u16) -> String {
    format!("<{}.{}.{session}.{channel}>", api.name(), std::process::id())
}

/// Oldest first.
pub fn within(api: &Api, scope: &Scope) -> Vec<Arc<Connection>> {
    let mut all = api.connections.all();
    all.retain(|connection| {
        scope.caller.sees_user(&connection.user, connection.backend) && scope.names_vhost(&connection.vhost)
    });
    all
}

/// By its name or its pid.
pub fn find(api: &Api, caller: &Caller, name: &str) -> Result<Arc<Connection>, Error> {
    let session = name.rsplit('.').nth(1).and_then(|id| id.parse().ok()).map(SessionId);
    let connections = &api.connections;
    let found = match session.filter(|&session| pid(api, session, 0) == name) {
        Some(session) => connections.get(session),
        None => {
            // Parsed once, rather than every name being spelt out.
            let peer = name.split_once(" -> ").and_then(|(peer, _)| peer.parse().ok());
            connections.all().into_iter().find(|one| Some(one.client.peer) == peer && one.name() == name)
        }
    };
    let connection = found.ok_or_else(|| Error::not_found(format_args!("no connection '{name}'")))?;
    caller.require_unless_own(Who::Monitoring, &connection)?;
    Ok(connection)
}

pub async fn reply(api: State, own: Vec<Arc<Connection>>, others: Others, view: View) -> Result<Response, Error> {
    view.list_across((&others, "name"), || own, |one| one.name(), move |one, out| describe(&api, one, out)).await
}

async fn list(api: State, scope: Scope, others: Others, view: View) -> Result<Response, Error> {
    reply(api.clone(), within(&api, &scope), others, view).await
}

async fn list_of_user(
    api: State,
    caller: Caller,
    Path(user): Path<String>,
    others: Others,
    view: View,
) -> Result<Response, Error> {
    caller.require_unless_named(Who::Monitoring, &user)?;
    let mut own = api.connections.all();
    own.retain(|connection| connection.user == user && caller.require_unless_own(Who::Monitoring, connection).is_ok());
    reply(api, own, others, view).await
}

/// The stream protocol's paths have a vhost too.
#[derive(Deserialize)]
pub struct Named {
    name: String,
}

pub async fn show(
    api: State,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    others: Others,
    view: View,
) -> Result<Response, Error> {
    match find(&api, &caller, &name) {
        Ok(connection) => {
            view.show(move |out| {
                describe(&api, &connection, out);
                out.put_with("exclusive_queues", || exclusive_queues(&api, &connection));
            })
            .await
        }
        Err(failure) => others.fall_back(failure).await,
    }
}

/// What goes when the connection does.
fn exclusive_queues(api: &Api, connection: &Connection) -> Vec<Value> {
    let queues = api.broker.vhost(&connection.vhost).map(|vhost| vhost.queues()).unwrap_or_default();
    let own = queues.iter().filter(|queue| queue.spec.owner == Some(connection.id) && queue.is_served_here());
    own.map(|queue| json!({"name": queue.spec.name, "messages": queue.counts().messages()})).collect()
}

fn reason(headers: &HeaderMap) -> String {
    let given = headers.get(REASON).map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    given.map_or("Closed via management plugin".into(), Into::into)
}

pub async fn close(
    api: State,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    others: Others,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let connection = match find(&api, &caller, &name) {
        Ok(connection) => connection,
        Err(failure) => return others.fall_back(failure).await,
    };
    caller.require_unless_own(Who::Administrator, &connection)?;
    connection.close(&reason(&headers));
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn close_of_user(
    api: State,
    caller: Caller,
    Path(user): Path<String>,
    others: Others,
    headers: HeaderMap,
) -> Result<StatusCode, Error> {
    caller.require_unless_named(Who::Administrator, &user)?;
    let may_close = |connection: &Connection| caller.require_unless_own(Who::Administrator, connection).is_ok();
    api.connections.close(|connection| connection.user == user && may_close(connection), &reason(&headers));
    others.repeat_on_all().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// How other objects refer to a connection.
pub fn details(connection: &Connection) -> Value {
    let peer = connection.client.peer;
    json!({"name": connection.name(), "peer_host": peer.ip(), "peer_port": peer.port()})
}

fn describe(api: &Api, connection: &Connection, out: &mut Object<'_>) {
    let client = &connection.client;
    let (tls, certificate) = (client.tls.as_ref(), client.tls.as_ref().and_then(|tls| tls.certificate.as_ref()));
    out.put_with("name", || connection.name());
    out.put_with("pid", || pid(api, connection.id, 0));
    out.put("node", api.name());
    out.put("type", "network");
    out.put("protocol", client.protocol);
    out.put("user", &connection.user);
    out.put("user_who_performed_action", &connection.user);
    out.put("vhost", &connection.vhost);
    out.put("state", if connection.is_blocked() { "blocked" } else { "running" });
    out.put("connected_at", connection.connected_at.unix_millis());
    out.put("host", client.local.ip());
    out.put("port", client.local.port());
    out.put("peer_host", client.peer.ip());
    out.put("peer_port", client.peer.port());
    out.put("auth_mechanism", &client.mechanism);
    out.put("ssl", tls.is_some());
    out.put("ssl_protocol", tls.map(|tls| tls.version));
    out.put("ssl_cipher", tls.map(|tls| tls.cipher));
    out.put("peer_cert_subject", certificate.map(|certificate| &certificate.subject));
    out.put("peer_cert_issuer", certificate.map(|certificate| &certificate.issuer));
    out.put("peer_cert_validity", certificate.map(|certificate| &certificate.validity));
    out.put_with("channels", || connection.channels().len());
    out.put("channel_max", client.channel_max);
    out.put("frame_max", client.frame_max);
    out.put("timeout", client.heartbeat);
    if let Some(id) = client.properties.get("container_id").filter(|_| client.protocol == amqp10::PROTOCOL) {
        out.put("container_id", id.as_str());
    }
    out.put("user_provided_name", client.provided_name());
    out.put_with("client_properties", || fields::to_json(&client.properties));
    if out.has_stats() {
        let now = Millis::now();
        out.meter("recv_oct", connection.received.read(now));
        out.meter("send_oct", connection.sent.read(now));
        out.nest("message_stats", |out| traffic::of_clients(&connection.traffic(None, now), out));
    }
}

pub fn channel_name(connection: &Connection, number: u16) -> String {
    format!("{} ({number})", connection.name())
}
