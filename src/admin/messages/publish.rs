//! `POST /api/exchanges/VHOST/EXCHANGE/publish`. The reply is a confirm.

use axum::Json;
use axum::extract::{Path, Request};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::properties::{Given, Short};
use super::{PROTOCOL, TIMEOUT};
use crate::admin::exchanges::{Name, VhostAndName};
use crate::admin::{Caller, Error, State, body, change};
use crate::broker::{Envelope, Position};
use crate::client::OneOff;
use crate::exception::Exception;
use crate::message::{Body, Properties};
use crate::protocol::amqp;

/// What a content header's frame holds beside the properties.
const FRAMING: usize = 20;

/// Read straight from the text, since a tree of so large a body could take many times its size.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Publication<'a> {
    routing_key: Short,
    #[serde(borrow)]
    properties: Option<&'a RawValue>,
    payload: String,
    payload_encoding: Encoding,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    String,
    Base64,
}

pub async fn publish(
    api: State,
    caller: Caller,
    Path((vhost, Name(exchange))): VhostAndName,
    request: Request,
) -> Result<Json<Value>, Error> {
    let (session, limits) = (caller.session(&api.connections, &vhost).await?, api.node.amqp.clone());
    session.vhost.exchange(&exchange)?;
    let client = OneOff::new(session, PROTOCOL);
    wait_for_room(&client).await?;
    // Room for the largest message in base64, or as text with many escapes.
    let json = body::read(request, 2 * limits.max_message_size + body::MAX_SIZE).await?;
    let decoded = tokio::task::spawn_blocking(move || decode(&json, &limits)).await.map_err(Error::internal)?;
    let (routed, _) = change::durably(&api, send(client, exchange, decoded.map_err(Error::bad_request)?)).await?;
    Ok(Json(json!({"routed": routed})))
}

async fn wait_for_room(client: &OneOff) -> Result<(), Error> {
    let blocked = |why: &dyn std::fmt::Display| Error::unavailable(format_args!("publishers are blocked: {why}"));
    let room = tokio::time::timeout(TIMEOUT, client.wait_for_room()).await;
    room.map_err(|_| blocked(&"the disk is behind"))?.map_err(|alarms| blocked(&alarms))
}

/// The routing key, the properties in wire form, and the payload.
fn decode(json: &[u8], limits: &amqp::Settings) -> Result<(String, Vec<u8>, Vec<u8>), String> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let given: Publication<'_> = serde_path_to_error::deserialize(&mut reader).map_err(|error| error.to_string())?;
    reader.end().map_err(|error| error.to_string())?;
    let most = limits.frame_max as usize - FRAMING;
    let too_large = || format!("the properties do not fit in a frame of {} bytes", limits.frame_max);
    let properties = match given.properties.map(RawValue::get) {
        None | Some("[]") => Given::default(),
        Some(text) if text.len() > body::MAX_SIZE => return Err("the properties are larger than 1 MiB".into()),
        Some(text) => body::parse(text.as_bytes()).map_err(|error| format!("properties: {error}"))?,
    };
    let properties = Some(properties.encode()?).filter(|encoded| encoded.len() <= most).ok_or_else(too_large)?;
    let mut payload = given.payload.into_bytes();
    if let Encoding::Base64 = given.payload_encoding {
        // As `base64` writes it, in lines.
        payload.retain(|byte| !byte.is_ascii_whitespace());
        payload = BASE64_STANDARD.decode(payload).map_err(|error| format!("the payload is not base64: {error}"))?;
    }
    let (size, most) = (payload.len(), limits.max_message_size);
    if size > most {
        return Err(format!("message size {size} is larger than configured max size {most}"));
    }
    Ok((given.routing_key.0, properties, payload))
}

/// Returns whether the message reached a queue.
async fn send(
    mut client: OneOff,
    exchange: String,
    (key, encoded, payload): (String, Vec<u8>, Vec<u8>),
) -> Result<(bool, Position), Error> {
    let properties = Properties::decode(&encoded).ok_or_else(|| Error::bad_request("the headers nest too deep"))?;
    let (address, mut rewritten) = ((exchange.as_bytes(), key.as_bytes()), Vec::new());
    // Here RabbitMQ answers any refusal with 400, and quotes its AMQP code.
    let refused = |refusal: Exception| Error::bad_request(format_args!("{} {refusal}", refusal.code as u16));
    let envelope = Envelope::new(address, (&encoded, &properties), Body::Borrowed(&payload), &mut rewritten);
    let (routed, outcome) = client.publish(&mut envelope.map_err(refused)?).await.map_err(refused)?;
    let outcome = client.confirm(outcome).await?;
    if outcome.unreachable {
        return Err(Error::unavailable("a queue's node cannot be reached"));
    } else if outcome.plugin_failed {
        return Err(Error::bad_request("an exchange's plugin has failed to route the message; see the log"));
    } else if !outcome.refused.is_empty() {
        return Err(Error::bad_request("a queue is full, and has rejected the message"));
    }
    Ok((routed, outcome.position))
}
