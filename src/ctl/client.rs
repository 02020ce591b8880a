//! The admin API's client, over a node's Unix socket, its HTTP listener or its cluster port.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use axum::body::Body;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::failure::{Exit, Failure};
use super::member::Member;
use crate::data_dir::{DataDir, SOCKET};
use crate::endpoint::{self, Endpoint};

/// Room for a list of some millions of queues.
const MAX_REPLY_SIZE: usize = 1 << 30;

/// The router does not decode the fixed segments of a route, and some have a hyphen.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

pub enum Client {
    /// By its data directory.
    Local(PathBuf),
    Remote(Endpoint),
    Member(Box<Member>),
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
    reason: String,
}

impl Client {
    pub fn data_dir(&self) -> Result<Option<DataDir>, Failure> {
        let Self::Local(path) = self else { return Ok(None) };
        DataDir::open(path).map(Some).map_err(|error| self.unreachable(error))
    }

    /// `None` for a node that is reached through its data directory.
    pub fn host(&self) -> Option<&str> {
        let address = match self {
            Self::Local(_) => return None,
            Self::Remote(remote) => &remote.address,
            Self::Member(member) => &member.address,
        };
        Some(address.rsplit_once(':').map_or(address.as_str(), |(host, _)| host).trim_matches(['[', ']']))
    }

    /// Whether it is certain that no node listens there. A lack of rights, for one, says nothing.
    pub async fn is_down(&self) -> bool {
        let Ok(request) = self.compose(Method::GET, &["version"], "", &[], Body::empty()) else { return false };
        let Err(error) = self.exchange(request).await else { return false };
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        causes.any(|cause| matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused))
    }

    /// A health check. If it has not passed, the inner error is its answer.
    pub async fn check(&self, name: &[&str]) -> Result<Result<(), Value>, Failure> {
        let request = self.compose(Method::GET, &[&["health", "checks"], name].concat(), "", &[], Body::empty())?;
        let reply = self.exchange(request).await.map_err(|error| self.unreachable(format_args!("{error:#}")));
        let (head, body) = reply?.into_parts();
        let body = self.read(body).await?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match answer["status"].as_str() {
            Some("ok") => Ok(Ok(())),
            Some("failed") => Ok(Err(answer)),
            _ => Err(refusal(head.status, &body)),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Failure> {
        self.query(path, "").await
    }

    pub async fn query<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<T, Failure> {
        let body = self.request(Method::GET, path, query, &[], Bytes::new()).await?;
        serde_json::from_slice(&body)
            .map_err(|error| Exit::Unavailable.because(format!("cannot read the node's reply: {error}")))
    }

    /// Requests the route under `/api` that has these segments.
    pub async fn send(&self, method: Method, path: &[&str]) -> Result<Bytes, Failure> {
        self.request(method, path, "", &[], Bytes::new()).await
    }

    pub async fn put(&self, path: &[&str], body: Value) -> Result<(), Failure> {
        self.call(Method::PUT, path, &[], body).await.map(drop)
    }

    pub async fn post(&self, path: &[&str], body: Value) -> Result<Value, Failure> {
        let reply = self.call(Method::POST, path, &[], body).await?;
        serde_json::from_slice(&reply)
            .map_err(|error| Exit::Unavailable.because(format!("cannot read the node's reply: {error}")))
    }

    pub async fn patch(&self, path: &[&str], body: Value) -> Result<(), Failure> {
        self.call(Method::PATCH, path, &[], body).await.map(drop)
    }

    pub async fn delete_if_there(&self, path: &[&str]) -> Result<(), Failure> {
        match self.send(Method::DELETE, path).await {
            Ok(_) | Err(Failure { exit: Exit::NotFound, .. }) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    pub async fn call(
        &self,
        method: Method,
        path: &[&str],
        headers: &[(&str, &str)],
        body: Value,
    ) -> Result<Bytes, Failure> {
        self.request(method, path, "", headers, body.to_string().into()).await
    }

    pub async fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<Bytes, Failure> {
        self.read(self.open(method, path, query, headers, body.into()).await?).await
    }

    /// The body of a reply that does not end.
    pub async fn stream(&self, path: &[&str], query: &str) -> Result<Incoming, Failure> {
        self.open(Method::GET, path, query, &[], Body::empty()).await
    }

    pub async fn open(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        headers: &[(&str, &str)],
        body: Body,
    ) -> Result<Incoming, Failure> {
        let request = self.compose(method, path, query, headers, body)?;
        let reply = self.exchange(request).await.map_err(|error| self.unreachable(format_args!("{error:#}")));
        let (head, body) = reply?.into_parts();
        if head.status.is_success() { Ok(body) } else { Err(refusal(head.status, &self.read(body).await?)) }
    }

    fn compose(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        headers: &[(&str, &str)],
        body: Body,
    ) -> Result<Request<Body>, Failure> {
        let path: Vec<_> = path.iter().map(|segment| utf8_percent_encode(segment, ESCAPED).to_string()).collect();
        let route = format!("/api/{}?{query}", path.join("/"));
        let head = match self {
            Self::Local(_) | Self::Member(_) => Request::builder().uri(route),
            Self::Remote(remote) => remote.request(&route),
        };
        let head = headers.iter().fold(head.method(method), |head, &(name, value)| head.header(name, value.as_bytes()));
        head.body(body).map_err(|error| Exit::Usage.because(format!("cannot send these arguments: {error}")))
    }

    async fn exchange(&self, request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        match self {
            Self::Local(path) => endpoint::exchange(DataDir::open(path)?.connect().await?, request).await,
            Self::Remote(remote) => remote.send(request).await,
            Self::Member(member) => endpoint::exchange(member.connect().await?, request).await,
        }
    }

    async fn read(&self, body: Incoming) -> Result<Bytes, Failure> {
        Ok(Limited::new(body, MAX_REPLY_SIZE).collect().await.map_err(|error| self.unreachable(error))?.to_bytes())
    }

    fn unreachable(&self, cause: impl Display) -> Failure {
        Exit::Unavailable.because(match self {
            Self::Local(path) => format!(
                "no node answers at {}: {cause}. Start leveret, or choose another node with --data-dir, -n or --url",
                path.join(SOCKET).display()
            ),
            Self::Remote(remote) => format!("no node answers at {}: {cause}", remote.address),
            Self::Member(member) => format!("no node answers at {}: {cause}", member.address),
        })
    }
}

fn refusal(status: StatusCode, body: &[u8]) -> Failure {
    // What is not the API's own answer, such as a proxy's 404, says nothing about the node.
    let Ok(Refusal { error, reason }) = serde_json::from_slice(body) else {
        return Exit::Unavailable.because(format!("the answer is {status}"));
    };
    let exit = match status {
        StatusCode::SERVICE_UNAVAILABLE if error == "wrong_state" => Exit::Usage,
        StatusCode::UNAUTHORIZED if error != "wrong_password" => Exit::NotPermitted,
        StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED => Exit::NotFound,
        StatusCode::PRECONDITION_FAILED => Exit::Exists,
        _ => Exit::Unavailable,
    };
    exit.because(reason)
}
