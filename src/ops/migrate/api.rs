//! Requests to the other broker's management API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::body::Body;
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::endpoint::Endpoint;

/// For each request. A large broker is slow to export.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(50);
/// That of a definitions file.
const MAX_REPLY_SIZE: usize = 256 << 20;
/// In a reply: room for 300,000 queues with a binding each. Once parsed, a value takes up to a hundred times its text.
const MAX_VALUES: usize = 4_000_000;

pub struct Api(pub Endpoint);

impl Api {
    pub async fn get<T: DeserializeOwned + Send + 'static>(&self, route: &str) -> Result<T> {
        self.find(route).await?.context("the answer is 404 Not Found").with_context(|| self.failure(route))
    }

    /// `None` for 404.
    pub async fn find<T: DeserializeOwned + Send + 'static>(&self, route: &str) -> Result<Option<T>> {
        let ask = async {
            let request = self.0.request(&format!("/api/{route}")).body(Body::empty())?;
            let (head, body) = self.0.send(request).await?.into_parts();
            match head.status {
                StatusCode::OK => {}
                StatusCode::NOT_FOUND => return Ok(None),
                StatusCode::UNAUTHORIZED => bail!("the login is wrong, or is not an administrator's"),
                status => bail!("the answer is {status}"),
            }
            let text = Limited::new(body, MAX_REPLY_SIZE).collect().await.map_err(anyhow::Error::from_boxed)?;
            spawn_blocking(move || parse(&text.to_bytes()).map(Some)).await?
        };
        let answer = timeout(REQUEST_TIMEOUT, ask).await.unwrap_or_else(|_| Err(anyhow!("it did not answer in time")));
        answer.with_context(|| self.failure(route))
    }

    fn failure(&self, route: &str) -> String {
        format!("cannot ask the source at {} for /api/{}", self.0.address, route.split('?').next().unwrap_or(route))
    }
}

fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    // Each value but the first follows one of these.
    let values = text.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    ensure!(values <= MAX_VALUES, "the answer has more than {MAX_VALUES} values");
    // The parser's error could quote a secret.
    serde_json::from_slice(text).map_err(|_| anyhow!("the answer is not that of RabbitMQ's management API"))
}

/// A name as a part of a route.
pub fn encoded(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

pub fn text(entry: &Value, field: &str) -> String {
    entry[field].as_str().unwrap_or_default().into()
}

/// An entry's vhost and name.
pub fn key(entry: &Value) -> (String, String) {
    (text(entry, "vhost"), text(entry, "name"))
}
