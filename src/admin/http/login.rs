//! Logins: a password with each request or, for the console, a cookie from `/api/session`.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use super::peer::{Peer, Remote};
use super::{Caller, Routes, Who, browser, others};
use crate::admin::{Api, Error, State};
use crate::auth::{Password, UserSpec};
use crate::broker::generated_name;
use crate::transport::is_proxied;

const LIFETIME: Duration = Duration::from_secs(8 * 60 * 60);
/// Slows down guessing.
const REFUSAL_DELAY: Duration = Duration::from_millis(250);
/// One more ends the user's oldest.
const MAX_PER_USER: usize = 100;

pub fn routes() -> Routes {
    Routes::new().get("/api/whoami", Who::Management, whoami).post("/api/session", Who::Management, begin).delete(
        "/api/session",
        Who::Management,
        end,
    )
}

/// The browsers that have logged in, by user and oldest first.
#[derive(Default)]
pub struct Logins(Mutex<HashMap<String, VecDeque<Login>>>);

struct Login {
    token: String,
    /// The login ends when this changes.
    password: Password,
    since: Instant,
}

impl Login {
    fn is(&self, token: &str) -> bool {
        bool::from(self.token.as_bytes().ct_eq(token.as_bytes())) && self.since.elapsed() < LIFETIME
    }
}

impl Logins {
    fn add(&self, user: &UserSpec, token: String) {
        let mut all = self.0.lock();
        all.retain(|_, own| own.back().is_some_and(|newest| newest.since.elapsed() < LIFETIME));
        let own = all.entry(user.name.clone()).or_default();
        if own.len() == MAX_PER_USER {
            own.pop_front();
        }
        own.push_back(Login { token, password: user.password.clone(), since: Instant::now() });
    }

    /// The user, and the password that they had then.
    fn find(&self, token: &str) -> Option<(String, Password)> {
        let all = self.0.lock();
        all.iter().find_map(|(user, own)| Some((user.clone(), own.iter().find(|one| one.is(token))?.password.clone())))
    }

    fn remove(&self, token: &str) {
        self.0.lock().values_mut().for_each(|own| own.retain(|login| !login.is(token)));
    }
}

/// Tags and the password are looked up for each request, so a change holds at once.
pub async fn identify(api: &Api, parts: &Parts) -> Result<Caller, Error> {
    let remote = match parts.extensions.get().ok_or_else(|| Error::internal("the request came from no listener"))? {
        Peer::Owner if is_proxied(&parts.headers) => {
            return Err(Error::unauthorized("a proxy may not use the node's socket; point it at the HTTP listener"));
        }
        Peer::Owner => {
            let Some(name) = others::relayed_for(parts).filter(|name| !name.is_empty()) else {
                return Ok(Caller::Owner);
            };
            return api.broker.user(&name).map(Caller::User).ok_or_else(|| Error::unauthorized("login failed"));
        }
        Peer::Remote(remote) => remote,
    };
    let elsewhere = IpAddr::from(Ipv4Addr::UNSPECIFIED);
    let is_direct = !is_proxied(&parts.headers) && !browser::came_by_name(&parts.headers);
    let from = Some(if is_direct { remote.address.ip() } else { elsewhere });
    if let Some(authorization) = parts.headers.get(header::AUTHORIZATION) {
        let (user, password) = basic(authorization).ok_or_else(|| Error::unauthorized("use Basic authentication"))?;
        let reason = match api.broker.authenticate(&user, &password, from) {
            Ok(user) => return Ok(Caller::User(user)),
            Err(reason) => reason,
        };
        let user: String = user.chars().take(255).collect();
        tracing::warn!(peer = %remote.address, user, reason, "refused an HTTP login");
        tokio::time::sleep(REFUSAL_DELAY).await;
        let remedy = api.broker.login_remedy(&user, from).map(|remedy| format!(". {remedy}")).unwrap_or_default();
        return Err(Error::unauthorized(format!("login failed{remedy}")));
    }
    let token = token(parts, remote).ok_or_else(|| Error::unauthorized("log in with a user and a password"))?;
    let user = api
        .logins
        .find(token)
        .and_then(|(name, password)| api.broker.admit(&name, from).ok().filter(|user| user.password == password));
    user.map(Caller::User).ok_or_else(|| Error::unauthorized("the session has ended; log in again"))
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
    /// Whether the same login would still be taken for `who`.
    pub fn holds(&self, api: &Api, who: Who) -> bool {
        let Caller::User(then) = &self.caller else { return true };
        api.broker.user(&then.name).is_some_and(|now| now.password == then.password && Caller::User(now).is(who))
            && self.token.as_ref().is_none_or(|token| api.logins.find(token).is_some())
    }
}

fn basic(authorization: &HeaderValue) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = authorization.to_str().ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = memchr::memchr(b':', &pair)?;
    Some((str::from_utf8(&pair[..colon]).ok()?.into(), pair[colon + 1..].into()))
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
        Caller::User(user) => json!({"name": user.name, "tags": user.tags, "is_internal_user": true}),
    })
}

async fn begin(
    api: State,
    caller: Caller,
    Extension(peer): Extension<Peer>,
    parts: Parts,
) -> Result<impl IntoResponse, Error> {
    // Or a cookie could renew itself for ever.
    let has_password = parts.headers.contains_key(header::AUTHORIZATION);
    let (Caller::User(user), Peer::Remote(remote), true) = (&caller, peer, has_password) else {
        return Err(Error::unauthorized("a session begins with a user and a password"));
    };
    let token = generated_name("")?;
    api.logins.add(user, token.clone());
    Ok((set_cookie(&remote, &token, LIFETIME), whoami(caller).await))
}

async fn end(api: State, Extension(peer): Extension<Peer>, parts: Parts) -> impl IntoResponse {
    let Peer::Remote(remote) = peer else { return (StatusCode::NO_CONTENT, None, ()) };
    token(&parts, &remote).into_iter().for_each(|token| api.logins.remove(token));
    (StatusCode::NO_CONTENT, Some(set_cookie(&remote, "", Duration::ZERO)), ())
}
