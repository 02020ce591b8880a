//! `POST /api/exchanges/VHOST/EXCHANGE/explain`: where a publish would go. It shows no more than the bindings do.

use axum::Json;
use axum::extract::Path;
use serde::Deserialize;
use serde_json::Value;

use super::properties::{Given, Short};
use crate::admin::exchanges::{Name, VhostAndName};
use crate::admin::{Body, Error, State};
use crate::broker::Envelope;
use crate::message::{self, Properties};
use crate::ops::explain;

/// What a publish takes, without the payload.
#[derive(Deserialize)]
pub struct Question {
    routing_key: Short,
    #[serde(default)]
    properties: Given,
}

pub async fn explain(
    api: State,
    Path((vhost, Name(name))): VhostAndName,
    Body(Question { routing_key: Short(key), properties }): Body<Question>,
) -> Result<Json<Value>, Error> {
    let vhost = api.broker.vhost(&vhost)?;
    let exchange = vhost.exchange(&name)?;
    let broker = api.broker.clone();
    let answer = move || {
        let (encoded, mut rewritten) = (properties.encode().map_err(Error::bad_request)?, Vec::new());
        let properties = Properties::decode(&encoded).ok_or_else(|| Error::bad_request("the headers nest too deep"))?;
        let (address, body) = ((name.as_bytes(), key.as_bytes()), message::Body::Borrowed(&[]));
        let envelope = Envelope::new(address, (&encoded, &properties), body, &mut rewritten);
        let explanation = explain::route(&broker, &vhost, exchange, &envelope.map_err(Error::bad_request)?);
        Ok(Json(explain::report(&vhost.name, &explanation)))
    };
    api.offload(answer).await?
}
