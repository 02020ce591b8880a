//! `peek-unacked`: the node that serves a queue has the messages, and each node knows which of them its clients hold.

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::browse::{self, Browsing};
use super::shown::MAX_REPLY;
use crate::admin::{Body, Caller, Error, Others, State, connections};
use crate::broker::Among;
use crate::client::Place;
use crate::message::Millis;

type VhostAndName = Path<(String, String)>;

#[derive(Deserialize)]
pub struct Wanted {
    places: Vec<Place>,
}

pub async fn peek(api: State, request: Request) -> Result<Response, Response> {
    let (mut parts, body) = request.into_parts();
    let (path, caller, others) = <(VhostAndName, Caller, Others)>::from_request_parts(&mut parts, &api.0).await?;
    let target = format!("{}holders", parts.uri.path().trim_end_matches("peek-unacked"));
    let reply = match Browsing::from_request(Request::from_parts(parts, body), &api.0).await {
        Ok(browsing) => browse::show(browsing, Among::Unacked).await.map_err(IntoResponse::into_response)?,
        Err(relayed) if relayed.status().is_success() => relayed,
        Err(refusal) => return Err(refusal),
    };
    let name_holders = async {
        let text = axum::body::to_bytes(reply.into_body(), MAX_REPLY).await.map_err(Error::internal)?;
        let mut report: Value = serde_json::from_slice(&text).map_err(Error::internal)?;
        let messages = report["messages"].as_array_mut().map_or(&mut [][..], |all| &mut all[..]);
        let places = json!({"places": Value::from_iter(messages.iter().map(|message| message["place"].clone()))});
        let (theirs, wanted) = (others.post_at(&target, places.to_string().into()), serde_json::from_value(places));
        let (own, theirs) = tokio::join!(list(api, caller, path, Body(wanted.map_err(Error::internal)?)), theirs);
        let theirs = theirs.iter().flat_map(|text| serde_json::from_slice::<Vec<Value>>(text).unwrap_or_default());
        let holders =
            foldhash::HashMap::from_iter(own?.0.into_iter().chain(theirs).map(|one| (one["place"].to_string(), one)));
        for message in messages {
            message["holder"] = holders.get(&message["place"].to_string()).map(|one| one["holder"].clone()).into();
        }
        Ok::<_, Error>(Json(report).into_response())
    };
    name_holders.await.map_err(IntoResponse::into_response)
}

/// Those among these messages that this node's clients hold.
pub async fn list(
    api: State,
    caller: Caller,
    Path((vhost, name)): VhostAndName,
    Body(Wanted { places }): Body<Wanted>,
) -> Result<Json<Vec<Value>>, Error> {
    let queue = caller.session(&api.connections, &vhost).await?.ask_readable_queue(&name).await?;
    let (holders, now) = (api.connections.holders(&queue, places).await, Millis::now());
    let describe = holders.into_iter().map(|(connection, holder)| {
        json!({"place": holder.place, "holder": {
            "consumer_tag": holder.consumer_tag,
            "channel": connections::channel_name(&connection, holder.channel),
            "connection": connection.name(),
            "connection_name": connection.client.provided_name(),
            "user": connection.user,
            "node": api.name(),
            "held_for": holder.since.map(|since| now.0.saturating_sub(since.0)),
        }})
    });
    Ok(Json(describe.collect()))
}
