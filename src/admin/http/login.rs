//! Logins: a password or a token with each request or, for the console, a cookie from `/api/session`.

use std::net::Ipv4Addr;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::caller::Offered;
use super::peer::{Peer, Remote};
use super::session_store::{LIFETIME, Source};
use super::{Caller, Routes, Who, browser, others};
use crate::admin::{Api, Error, State};
use crate::broker::generated_name;
use crate::client::{self, FailedLogin};
use crate::transport::is_proxied;

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/whoami", Who::Management, whoami)
        .post("/api/session", Who::Management, begin)
        // The cookie is enough, so that a logout works while a back end is down.
        .delete("/api/session", Who::Anyone, end)
}

/// Tags and the password are looked up for each request, so a change holds at once.
pub async fn identify(api: &Api, parts: &Parts) -> Result<Caller, Error> {
    let remote = match parts.extensions.get().ok_or_else(|| Error::internal("the request came from no listener"))? {
        Peer::Owner if is_proxied(&parts.headers) => {
            return Err(Error::unauthorized("a proxy may not use the node's socket; point it at the HTTP listener"));
        }
        Peer::Owner => {
            return others::relayed_caller(api, parts).await?.ok_or_else(|| Error::unauthorized("login failed"));
        }
        Peer::Remote(remote) => remote,
    };
    if let Some(authorization) = parts.headers.get(header::AUTHORIZATION) {
        let offered =
            offered(authorization).ok_or_else(|| Error::unauthorized("use Basic authentication or a Bearer token"))?;
        if offered.user.is_some() && !api.node.logins.basic {
            return Err(Error::unauthorized("Basic authentication is switched off; use a Bearer token"));
        }
        return log_in(api, remote, parts, offered).await;
    }
    let token = token(parts, remote).ok_or_else(|| Error::unauthorized("log in with a user and a password"))?;
    let Some(caller) = api.logins.find(token).map_err(ended)?.caller(api).await? else {
        // Trying an old password again and again would lock its account in a directory.
        let why = "its login has expired, or is now refused";
        api.logins.end(token, why);
        return Err(ended(why));
    };
    unless_kept_out(api, remote, parts, caller)
}

fn ended(why: &str) -> Error {
    Error::unauthorized(format_args!("the session has ended: {why}"))
}

fn is_relayed(parts: &Parts) -> bool {
    is_proxied(&parts.headers) || browser::came_by_name(&parts.headers)
}

pub(super) async fn log_in(api: &Api, remote: &Remote, parts: &Parts, offered: Offered) -> Result<Caller, Error> {
    let (credentials, peer) = (offered.credentials(), remote.address);
    let login = client::Login { credentials, protocol: "http", peer, is_relayed: is_relayed(parts) };
    let FailedLogin { cause, delay } = match login.attempt(&api.broker, offered.entrance()).await {
        Ok(principal) => return Ok(Caller::new(&api.broker, principal, offered)),
        Err(failed) => failed,
    };
    tracing::warn!(%peer, user = login.shown_user(), reason = cause, "refused an HTTP login");
    tokio::time::sleep(delay).await;
    Err(Error::unauthorized(format!("login failed{}", login.remedy(&api.broker))))
}

/// For the caller of a session, which may have moved to another address.
fn unless_kept_out(api: &Api, remote: &Remote, parts: &Parts, caller: Caller) -> Result<Caller, Error> {
    let origin = if is_relayed(parts) { Ipv4Addr::UNSPECIFIED.into() } else { remote.address.ip() };
    let is_kept_out = matches!(&caller, Caller::User(user, _) if api.broker.keeps_out(user, Some(origin)));
    if is_kept_out { Err(ended("its user can only connect from loopback")) } else { Ok(caller) }
}

/// A request's login, for a reply that may outlast it.
pub struct Standing {
    pub caller: Caller,
    /// `None` unless it was by a cookie.
    token: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Standing {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let token = match parts.extensions.get() {
            Some(Peer::Remote(remote)) if !parts.headers.contains_key(header::AUTHORIZATION) => token(parts, remote),
            _ => None,
        };
        Ok(Self { token: token.map(Into::into), caller: Caller::from_request_parts(parts, state).await? })
    }
}

impl Standing {
    /// The caller of now, if the same login would still be taken for `who`.
    pub async fn again(&self, api: &Api, who: Who) -> Option<Caller> {
        let source = match &self.token {
            Some(token) => api.logins.find(token).ok()?,
            None => Source::Caller(self.caller.clone()),
        };
        source.caller(api).await.ok()?.filter(|now| now.is(who))
    }
}

fn offered(authorization: &HeaderValue) -> Option<Offered> {
    let (scheme, encoded) = authorization.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Offered::bearer(encoded.trim()));
    }
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = memchr::memchr(b':', &pair)?;
    Some(Offered { user: Some(str::from_utf8(&pair[..colon]).ok()?.into()), secret: pair[colon + 1..].into() })
}

/// A browser shares cookies between a host's ports, where other nodes may be.
fn cookie_name(remote: &Remote) -> String {
    format!("leveret_{}", remote.local_port)
}

fn token<'a>(parts: &'a Parts, remote: &Remote) -> Option<&'a str> {
    let lines = parts.headers.get_all(header::COOKIE).into_iter().map(HeaderValue::as_bytes);
    let cookies = lines.flat_map(|line| line.split(|&byte| byte == b';')).filter_map(|one| str::from_utf8(one).ok());
    let name = cookie_name(remote);
    let (_, token) = cookies.filter_map(|one| one.trim().split_once('=')).find(|&(key, _)| key == name)?;
    browser::is_console(&parts.headers).then_some(token)
}

fn set_cookie(remote: &Remote, token: &str, lifetime: Duration) -> [(header::HeaderName, String); 1] {
    let (name, age, secure) = (cookie_name(remote), lifetime.as_secs(), if remote.tls { "; Secure" } else { "" });
    [(header::SET_COOKIE, format!("{name}={token}; Max-Age={age}; HttpOnly; SameSite=Strict{secure}"))]
}

async fn whoami(caller: Caller) -> Json<Value> {
    Json(match caller {
        Caller::Owner => json!({"name": "", "tags": ["administrator"], "is_internal_user": false}),
        Caller::User(user, _) => {
            json!({"name": user.name(), "tags": user.tags(), "is_internal_user": user.has_stored_rights()})
        }
    })
}

async fn begin(api: State, caller: Caller, Extension(peer): Extension<Peer>, parts: Parts) -> Result<Response, Error> {
    // Or a cookie could renew itself for ever.
    let (Peer::Remote(remote), true) = (peer, parts.headers.contains_key(header::AUTHORIZATION)) else {
        return Err(Error::unauthorized("a session begins with a user and a password"));
    };
    begin_session(&api, &remote, caller.clone(), Source::Caller(caller)).await
}

pub(super) async fn begin_session(
    api: &Api,
    remote: &Remote,
    caller: Caller,
    source: Source,
) -> Result<Response, Error> {
    let Caller::User(user, _) = &caller else { return Err(Error::internal("the node's owner has no session")) };
    let token = generated_name("")?;
    api.logins.add(user.qualified_name(), source, token.clone());
    Ok((set_cookie(remote, &token, LIFETIME), whoami(caller).await).into_response())
}

/// After a login at a provider, the reply has the URL of its logout.
async fn end(api: State, Extension(peer): Extension<Peer>, parts: Parts) -> Response {
    let Peer::Remote(remote) = peer else { return StatusCode::NO_CONTENT.into_response() };
    let (token, cookie) = (token(&parts, &remote).unwrap_or_default(), set_cookie(&remote, "", Duration::ZERO));
    let source = api.logins.find(token);
    api.logins.remove(token);
    if let Ok(Source::OpenId(session)) = source
        && let Some(url) = session.end().await
    {
        return (cookie, Json(json!({"url": url.as_str()}))).into_response();
    }
    (StatusCode::NO_CONTENT, cookie).into_response()
}
