//! Messages as replies show them, and the memory that such replies may take.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::properties;
use crate::admin::Error;
use crate::message::{Converted, Message};

/// A reply that has reached this size takes no further message.
pub const MAX_REPLY: usize = 64 << 20;
/// How many replies may be in memory at once.
static PERMITS: Semaphore = Semaphore::const_new(4);

#[derive(Clone, Copy, Default, Serialize, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    Auto,
    Base64,
}

/// The right to build a reply. It is kept until that has been sent.
pub struct ReplyPermit(#[expect(dead_code, reason = "held to be dropped")] SemaphorePermit<'static>);

struct Reply(Vec<u8>, #[expect(dead_code, reason = "held to be dropped")] ReplyPermit);

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl ReplyPermit {
    pub async fn take() -> Result<Self, Error> {
        PERMITS.acquire().await.map(Self).map_err(Error::internal)
    }

    pub fn reply(self, json: Vec<u8>) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], Bytes::from_owner(Reply(json, self))).into_response()
    }
}

/// With at most `truncate` bytes of its body.
pub fn describe(message: &Message<'_>, redelivered: bool, encoding: Encoding, truncate: usize) -> Value {
    let converted = &mut Converted::default();
    let message = message.to_amqp091(None, converted);
    let body = message.body.bytes();
    let shown = &body[..body.len().min(truncate)];
    let text = match str::from_utf8(shown) {
        _ if encoding == Encoding::Base64 => None,
        // Text that is cut in the middle of a character is still text.
        Err(cut) if cut.error_len().is_none() && shown.len() < body.len() => {
            str::from_utf8(&shown[..cut.valid_up_to()]).ok()
        }
        text => text.ok(),
    };
    json!({
        "exchange": String::from_utf8_lossy(message.exchange),
        "routing_key": String::from_utf8_lossy(message.routing_key),
        "redelivered": redelivered,
        "properties": properties::describe(message.properties),
        "payload_bytes": body.len(),
        "payload_encoding": if text.is_some() { "string" } else { "base64" },
        "payload": text.map_or_else(|| BASE64_STANDARD.encode(shown), Into::into),
    })
}
