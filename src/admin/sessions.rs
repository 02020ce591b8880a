//! The sessions of an AMQP 1.0 connection, with their links.

use axum::extract::Path;
use axum::response::Response;
use serde_json::json;

use super::{Caller, Error, Object, Others, Routes, State, View, Who, connections};
use crate::client::SessionRecord;
use crate::protocol::amqp10::PROTOCOL;

pub fn routes() -> Routes {
    Routes::new().get("/api/connections/{name}/sessions", Who::Management, list)
}

async fn list(
    api: State,
    caller: Caller,
    Path(name): Path<String>,
    others: Others,
    view: View,
) -> Result<Response, Error> {
    let connection = match connections::find(&api, &caller, &name) {
        Ok(connection) => connection,
        Err(failure) => return others.fall_back(failure).await,
    };
    if connection.client.protocol != PROTOCOL {
        return Err(Error::bad_request("connection does not use AMQP 1.0"));
    }
    view.list(move || connection.sessions(), |(number, _)| number.to_string(), describe).await
}

fn describe((number, session): &(u16, SessionRecord), out: &mut Object<'_>) {
    out.put("channel_number", number);
    out.extend(json!(session));
}
