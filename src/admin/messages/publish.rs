//! `POST /api/exchanges/VHOST/EXCHANGE/publish`. The reply is a confirm.

use axum::Json;
use axum::extract::{Path, Request};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::properties::{Given, Short};
use super::{PATIENCE, PROTOCOL};
use crate::admin::exchanges::{Name, VhostAndName};
use crate::admin::{Caller, Error, State, body, change};
use crate::broker::{BackPressure, Batch, Broker, Envelope, Position};
use crate::client::Session;
use crate::message::{Body, Properties};
use crate::metrics::{Stat, Tally};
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
    let (session, limits) = (caller.session(&api.connections, &vhost)?, api.node.amqp.clone());
    session.vhost.exchange(&exchange)?;
    wait_for_room(&api.broker).await?;
    // Room for the largest message in base64, or as text with many escapes.
    let json = body::read(request, 2 * limits.max_message_size + body::MAX_SIZE).await?;
    let decoded = tokio::task::spawn_blocking(move || decode(&json, &limits)).await.map_err(Error::internal)?;
    let (routed, _) = change::durably(&api, send(session, exchange, decoded.map_err(Error::bad_request)?)).await?;
    Ok(Json(json!({"routed": routed})))
}

/// An alarm may last for hours, so it is told at once.
async fn wait_for_room(broker: &Broker) -> Result<(), Error> {
    let blocked = |why: &dyn std::fmt::Display| Error::unavailable(format_args!("publishers are blocked: {why}"));
    broker.watch_resources();
    let room = async {
        loop {
            match broker.pressure() {
                None => return Ok(()),
                Some(BackPressure::Alarm(alarms)) => return Err(blocked(&alarms)),
                Some(BackPressure::Congestion) => broker.outlast(BackPressure::Congestion).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, room).await.map_err(|_| blocked(&"the disk is behind"))?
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
    session: Session,
    exchange: String,
    (key, encoded, payload): (String, Vec<u8>, Vec<u8>),
) -> Result<(bool, Position), Error> {
    let properties = Properties::decode(&encoded).ok_or_else(|| Error::bad_request("the headers nest too deep"))?;
    let (mut batch, mut rewritten, mut tally) = (Batch::default(), Vec::new(), Tally::default());
    let address = (exchange.as_bytes(), key.as_bytes());
    // Here RabbitMQ answers any refusal with 400, and quotes its AMQP code.
    let reached = Envelope::new(address, (&encoded, &properties), Body::Borrowed(&payload), &mut rewritten)
        .and_then(|envelope| session.publish(&mut batch, &envelope))
        .map_err(|refusal| Error::bad_request(format_args!("{} {refusal}", refusal.code as u16)))?;
    let outcome = batch.flush().stored(&session.broker).await?;
    session.broker.watch_resources();
    tally.published(payload.len(), reached, true);
    tally.add(Stat::PublishConfirming, 1);
    tally.add(Stat::Confirm, outcome.refused.is_empty().into());
    session.record(PROTOCOL, &mut tally);
    if outcome.unreachable {
        return Err(Error::unavailable("a queue's node cannot be reached"));
    } else if outcome.plugin_failed {
        return Err(Error::bad_request("an exchange's plugin has failed to route the message; see the log"));
    } else if !outcome.refused.is_empty() {
        return Err(Error::bad_request("a queue is full, and has rejected the message"));
    }
    Ok((reached > 0, outcome.position))
}
