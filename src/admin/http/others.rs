//! The rest of the cluster. Connections, and what they have done, are known only to their own node, so a request is
//! relayed to the other members in its caller's name. Each answers for itself alone, and applies the caller's tags.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde_json::Value;
use tokio::time::timeout;

use super::caller::{Caller, Evidence, Offered};
use super::peer::Peer;
use crate::admin::{Api, Error};
use crate::cluster::Cluster;
use crate::endpoint;
use crate::events::Actor;

/// Marks a relayed request. It has the user's name, or is empty for the owner.
const RELAYED: &str = "x-leveret-relayed-for";
/// For a user of another back end, the credentials, with which that node logs them in for itself.
const RELAYED_LOGIN: &str = "x-leveret-relayed-login";
/// Where the request came from, for the event log. It is empty for the node's socket.
const RELAYED_FROM: &str = "x-leveret-relayed-from";
pub const REASON: &str = "x-reason";
/// A node that takes longer to answer a query is left out.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// A change may have to wait for a leader.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(20);
/// On top of those, where the other node has to ask a back end about the caller first.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_SIZE: usize = 256 << 20;

/// Empty on a lone node, and for a request that has been relayed.
pub struct Others(Option<Relay>);

#[derive(Clone)]
struct Relay {
    cluster: Arc<Cluster>,
    /// Those that can be reached.
    nodes: Vec<String>,
    method: Method,
    uri: Uri,
    user: String,
    address: String,
    login: Option<String>,
    login_time: Duration,
    reason: Option<HeaderValue>,
}

/// Only whoever has the cookie or the node's socket can speak for a user.
fn relayed_for(parts: &Parts) -> Option<String> {
    let user = parts.headers.get(RELAYED).filter(|_| matches!(parts.extensions.get(), Some(Peer::Owner)))?;
    Some(percent_decode(user.as_bytes()).decode_utf8_lossy().into())
}

pub(super) fn actor(caller: &Caller, parts: &Parts) -> Actor {
    let address = match parts.extensions.get() {
        Some(Peer::Remote(remote)) => Some(remote.address.to_string()),
        _ => parts
            .headers
            .get(RELAYED_FROM)
            .and_then(|text| text.to_str().ok())
            .filter(|text| !text.is_empty())
            .map(Into::into),
    };
    let protocol = if address.is_some() { "HTTP" } else { "leveretctl" }.into();
    Actor { user: caller.name().map(Into::into), address, protocol, ..Actor::default() }
}

/// The caller of a request that has come through the node's socket or from another node.
pub(super) async fn relayed_caller(api: &Api, parts: &Parts) -> Result<Option<Caller>, Error> {
    let Some(name) = relayed_for(parts).filter(|name| !name.is_empty()) else { return Ok(Some(Caller::Owner)) };
    let Some(login) = parts.headers.get(RELAYED_LOGIN) else {
        return Ok(api.broker.user(&name).map(|user| Caller::local(&user)));
    };
    let login = BASE64_STANDARD.decode(login).map_err(Error::bad_request)?;
    let (offered, address): (Offered, _) = postcard::from_bytes(&login).map_err(Error::bad_request)?;
    Ok(offered.repeat(&api.broker, address).await?.filter(|caller| qualified_name(caller) == name))
}

fn login_time(caller: &Caller) -> Duration {
    match caller {
        Caller::User(user, _) if user.authenticated_by.is_asked() || user.authorized_by.is_asked() => LOGIN_TIMEOUT,
        _ => Duration::ZERO,
    }
}

fn qualified_name(caller: &Caller) -> String {
    if let Caller::User(user, _) = caller { user.qualified_name() } else { String::new() }
}

fn relayed_login(caller: &Caller) -> Result<Option<String>, Error> {
    let Caller::User(user, evidence) = caller else { return Ok(None) };
    let Evidence::Offered(offered) = &**evidence else { return Ok(None) };
    Ok(Some(BASE64_STANDARD.encode(postcard::to_stdvec(&(offered, user.address)).map_err(Error::internal)?)))
}

impl FromRequestParts<Arc<Api>> for Others {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Error> {
        let Some(cluster) = api.cluster().filter(|_| relayed_for(parts).is_none()) else { return Ok(Self(None)) };
        let caller = Caller::from_request_parts(parts, api).await?;
        Ok(Self(Some(Relay {
            cluster: cluster.clone(),
            nodes: cluster.others_in_reach(),
            method: parts.method.clone(),
            uri: parts.uri.clone(),
            user: utf8_percent_encode(&qualified_name(&caller), NON_ALPHANUMERIC).to_string(),
            address: actor(&caller, parts).address.unwrap_or_default(),
            login: relayed_login(&caller)?,
            login_time: login_time(&caller),
            reason: parts.headers.get(REASON).cloned(),
        })))
    }
}

impl Others {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Fetches the counts of the queues that other nodes serve. Call it before reading any.
    pub async fn refresh_counts(&self) {
        if let Some(relay) = &self.0 {
            relay.cluster.refresh_counts().await;
        }
    }

    /// What each has at this request's path, still as text, since a list may be long.
    pub async fn fetch(&self, query: &str) -> Vec<Bytes> {
        let Some(relay) = &self.0 else { return Vec::new() };
        relay.fetch(&format!("{}?{query}", relay.uri.path())).await
    }

    /// The same, parsed. Meanwhile the queues' counts are brought up to date.
    pub async fn ask_and_count(&self, query: &str) -> Vec<Value> {
        parse(tokio::join!(self.fetch(query), self.refresh_counts()).0)
    }

    pub async fn ask(&self, query: &str) -> Vec<Value> {
        parse(self.fetch(query).await)
    }

    /// Each one's answer to this request with another query, for which it may work so long.
    pub async fn ask_with(&self, query: &str, body: Bytes, work: Duration) -> Vec<Bytes> {
        let Some(relay) = &self.0 else { return Vec::new() };
        let target = format!("{}?{query}", relay.uri.path());
        let answers =
            join_all(relay.nodes.iter().map(|node| relay.send(node, &target, body.clone(), work + QUERY_TIMEOUT)));
        let answers = answers.await.into_iter().flatten();
        answers.filter(|answer| answer.status().is_success()).map(Response::into_body).collect()
    }

    /// Each one's answer to a POST.
    pub async fn post_at(&self, target: &str, body: Bytes) -> Vec<Bytes> {
        let Some(relay) = &self.0 else { return Vec::new() };
        let relay = Relay { method: Method::POST, ..relay.clone() };
        let answers =
            join_all(relay.nodes.iter().map(|node| relay.send(node, target, body.clone(), QUERY_TIMEOUT))).await;
        answers.into_iter().flatten().filter(|answer| answer.status().is_success()).map(Response::into_body).collect()
    }

    /// What each has at another path.
    pub async fn ask_at(&self, target: &str) -> Vec<Value> {
        let Some(relay) = &self.0 else { return Vec::new() };
        parse(Relay { method: Method::GET, ..relay.clone() }.fetch(target).await)
    }

    /// The same, for a health check, whose failure is an answer too.
    pub async fn ask_even_if_failing(&self, target: &str) -> Vec<Value> {
        let Some(relay) = &self.0 else { return Vec::new() };
        parse(relay.send_to_all(target).await.into_iter().flatten().map(Response::into_body).collect())
    }

    /// For a request that has failed here. If that is for want of its object, whichever node has it answers.
    pub async fn fall_back(&self, failure: Error) -> Result<axum::response::Response, Error> {
        let Some(relay) = self.0.as_ref().filter(|_| failure.is_not_found()) else { return Err(failure) };
        let (answers, silent): (Vec<_>, Vec<_>) = relay.repeat().await.into_iter().partition(Result::is_ok);
        match answers.into_iter().flatten().find(|answer| answer.status() != StatusCode::NOT_FOUND) {
            Some(answer) => Ok(as_own(answer)),
            None => Err(silent.into_iter().find_map(Result::err).unwrap_or(failure)),
        }
    }

    /// Repeats this request on each other node.
    pub async fn repeat_on_all(&self) -> Result<(), Error> {
        let Some(relay) = &self.0 else { return Ok(()) };
        relay.repeat().await.into_iter().try_for_each(|answer| match answer?.status() {
            status if status.is_success() => Ok(()),
            status => Err(Error::internal(format_args!("another node has answered {status}"))),
        })
    }

    /// Asks one node for a reply that has no end, with the login that the caller has now.
    pub fn open(&self, node: String, caller: &Caller) -> impl Future<Output = Option<Incoming>> + use<> {
        let relay = self.0.clone().and_then(|relay| Some(Relay { login: relayed_login(caller).ok()?, ..relay }));
        async move {
            let relay = relay?;
            let (target, limit) = (relay.uri.to_string(), QUERY_TIMEOUT + relay.login_time);
            let answer = timeout(limit, relay.begin(&node, &target, Bytes::new())).await.ok()?.ok()?;
            answer.status().is_success().then(|| answer.into_body())
        }
    }

    /// Has that node answer the request.
    pub async fn forward_to(&self, node: &str, body: Bytes) -> Result<axum::response::Response, Error> {
        let relay = self.0.as_ref().filter(|relay| relay.nodes.iter().any(|one| one == node));
        let relay = relay.ok_or_else(|| Error::not_found(format_args!("no node '{node}' is running")))?;
        let limit = if relay.method == Method::GET { QUERY_TIMEOUT } else { CHANGE_TIMEOUT };
        relay.send(node, &relay.uri.to_string(), body, limit).await.map(as_own)
    }
}

fn parse(texts: Vec<Bytes>) -> Vec<Value> {
    texts.iter().filter_map(|text| serde_json::from_slice(text).ok()).collect()
}

fn as_own(answer: Response<Bytes>) -> axum::response::Response {
    (answer.status(), [(header::CONTENT_TYPE, "application/json")], answer.into_body()).into_response()
}

impl Relay {
    async fn fetch(&self, target: &str) -> Vec<Bytes> {
        let answers = self.send_to_all(target).await.into_iter().flatten();
        answers.filter(|answer| answer.status().is_success()).map(Response::into_body).collect()
    }

    async fn repeat(&self) -> Vec<Result<Response<Bytes>, Error>> {
        self.send_to_all(&self.uri.to_string()).await
    }

    async fn send_to_all(&self, target: &str) -> Vec<Result<Response<Bytes>, Error>> {
        join_all(self.nodes.iter().map(|node| self.send(node, target, Bytes::new(), QUERY_TIMEOUT))).await
    }

    async fn send(&self, node: &str, target: &str, body: Bytes, limit: Duration) -> Result<Response<Bytes>, Error> {
        let limit = limit + self.login_time;
        let outcome = timeout(limit, self.exchange(node, target, body)).await.unwrap_or_else(|late| Err(late.into()));
        outcome.map_err(|cause| {
            tracing::debug!(node, %cause, "a node has not answered a relayed request");
            Error::unavailable(format_args!("node '{node}' has not answered: {cause}"))
        })
    }

    async fn exchange(&self, node: &str, target: &str, body: Bytes) -> Result<Response<Bytes>, axum::BoxError> {
        let (head, body) = self.begin(node, target, body).await?.into_parts();
        Ok(Response::from_parts(head, Limited::new(body, MAX_REPLY_SIZE).collect().await?.to_bytes()))
    }

    async fn begin(&self, node: &str, target: &str, body: Bytes) -> Result<Response<Incoming>, axum::BoxError> {
        let method = if self.method == Method::HEAD { &Method::GET } else { &self.method };
        let head = Request::builder().method(method).uri(target).header(header::HOST, "localhost");
        let head = self.reason.iter().fold(head.header(RELAYED, &self.user), |head, text| head.header(REASON, text));
        let head = self
            .login
            .iter()
            .fold(head.header(RELAYED_FROM, &self.address), |head, login| head.header(RELAYED_LOGIN, login));
        let (request, stream) = (head.body(body.into())?, self.cluster.dial_operator(node).await?);
        Ok(endpoint::exchange(stream, request).await?)
    }
}
