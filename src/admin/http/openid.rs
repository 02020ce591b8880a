//! The ways of logging in that the console offers, and its login by OpenID Connect.

use std::sync::Arc;

use axum::extract::RawQuery;
use axum::http::request::Parts;
use axum::response::{Redirect, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::body::Body;
use super::caller::Offered;
use super::peer::Peer;
use super::session_store::Source;
use super::{Routes, Who, login};
use crate::admin::{Api, Error, State};
use crate::auth::Refusal;
use crate::auth::oauth2::{Attempt, CALLBACK_PATH, Callback, OpenIdClient, OpenIdSession};

/// For the console's own URL, which a session keeps.
const MAX_URL: usize = 2048;

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/auth", Who::Anyone, methods)
        .post("/api/openid-login", Who::Anyone, begin)
        // A browser sends a cookie only below the folder of the route that has set it.
        .post("/api/openid-callback", Who::Anyone, finish)
        .get(&format!("/{CALLBACK_PATH}"), Who::Anyone, back_to_console)
}

/// In RabbitMQ's form, but never with a client's secret.
async fn methods(api: State) -> Json<Value> {
    let (clients, logins) = (&api.node.logins.openid, &api.node.logins);
    let Some(first) = clients.first() else { return Json(json!({"oauth_enabled": false})) };
    let servers = Map::from_iter(clients.iter().map(|client| {
        let mut shown = json!({
            "id": client.resource_server,
            "oauth_client_id": client.settings.client_id,
            "oauth_scopes": client.settings.scopes,
            "oauth_metadata_url": client.discovery.to_string(),
        });
        for (key, value) in [("label", &client.settings.label), ("oauth_provider_url", &client.issuer)] {
            value.iter().for_each(|value| shown[key] = value.as_str().into());
        }
        (client.resource_server.clone(), shown)
    }));
    let mut shown = json!({"oauth_enabled": true, "oauth_disable_basic_auth": !(logins.password_form && logins.basic)});
    for key in ["oauth_client_id", "oauth_scopes"] {
        let value = &servers[&first.resource_server][key];
        if servers.values().all(|server| server[key] == *value) {
            shown[key] = value.clone();
        }
    }
    shown["oauth_resource_servers"] = servers.into();
    Json(shown)
}

fn client_for<'a>(api: &'a Api, resource_server: &str, console: &str) -> Result<&'a Arc<OpenIdClient>, Error> {
    if console.len() > MAX_URL || !console.ends_with('/') || Url::parse(console).is_err() {
        return Err(Error::bad_request("'console' must be the console's URL, with a slash at its end"));
    }
    let client = api.node.logins.openid.iter().find(|client| client.resource_server == resource_server);
    client.ok_or_else(|| Error::not_found("the console has no client for that resource server"))
}

#[derive(Deserialize)]
struct Begin {
    resource_server: String,
    console: String,
}

async fn begin(api: State, Body(Begin { resource_server, console }): Body<Begin>) -> Result<Json<Value>, Error> {
    let client = client_for(&api, &resource_server, &console)?;
    let attempt = Attempt::new(resource_server, console).map_err(Error::internal)?;
    let url = client.authorization_url(&attempt).await.map_err(refused)?;
    Ok(Json(json!({"url": url.as_str(), "attempt": attempt})))
}

/// The address is relative, so that it holds below any prefix.
async fn back_to_console(RawQuery(query): RawQuery) -> Redirect {
    Redirect::to(&format!("../../?{}", query.unwrap_or_default()))
}

#[derive(Deserialize)]
struct Finish {
    attempt: Attempt,
    callback: Callback,
}

async fn finish(
    api: State,
    Extension(peer): Extension<Peer>,
    parts: Parts,
    Body(Finish { attempt, callback }): Body<Finish>,
) -> Result<Response, Error> {
    let Peer::Remote(remote) = peer else { return Err(Error::bad_request("only a browser logs in this way")) };
    api.require_running()?;
    let client = client_for(&api, &attempt.resource_server, &attempt.console)?;
    let tokens = client.redeem(&attempt, callback).await.map_err(refused)?;
    let caller = login::log_in(&api, &remote, &parts, Offered::bearer(&tokens.access_token)).await;
    let caller =
        caller.map_err(|_| Error::unauthorized("the broker refused the provider's token; its log says why"))?;
    caller.require(Who::Management)?;
    let session = OpenIdSession::new(client.clone(), attempt.console, tokens);
    login::begin_session(&api, &remote, caller, Source::OpenId(session.into())).await
}

/// Where the provider is, and why it fails, is for the log alone.
fn refused(refusal: Refusal) -> Error {
    tracing::warn!(reason = %refusal, "a login to the console has failed");
    match refusal {
        Refusal::Denied(reason) => Error::unauthorized(reason),
        Refusal::Unavailable(_) => Error::unavailable("the broker has no answer from the provider; its log says why"),
    }
}
