//! Request bodies: bounded, and JSON whatever the content type says.

use std::error::Error as _;
use std::fmt::Display;
use std::str::FromStr;

use axum::body::{Bytes, to_bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use bytesize::ByteSize;
use http_body_util::LengthLimitError;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::admin::Error;
use crate::message::MAX_NESTING;

/// For any body but a message or a definitions file.
pub const MAX_SIZE: usize = 1 << 20;
/// Parsed, a value takes up to 400 bytes, however short its text.
const MAX_VALUES: usize = 10_000;

/// No body counts as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        let bytes = read(request, MAX_SIZE).await?;
        parse(if bytes.is_empty() { b"{}" } else { &bytes }).map(Self).map_err(Error::bad_request)
    }
}

/// Without a byte-order mark.
pub async fn read(request: Request, limit: usize) -> Result<Bytes, Error> {
    let too_large = || {
        let limit = ByteSize(limit as u64);
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, format_args!("this route takes a body of at most {limit:.0}"))
    };
    let declared = request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if declared > Some(limit as u64) {
        return Err(too_large());
    }
    let bytes = to_bytes(request.into_body(), limit).await.map_err(|error| match error.source() {
        Some(cause) if cause.is::<LengthLimitError>() => too_large(),
        _ => Error::bad_request(format_args!("cannot read the body: {error}")),
    })?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).map_or_else(|| bytes.clone(), |rest| bytes.slice_ref(rest)))
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    if count_values(json) > MAX_VALUES {
        return Err(format!("the body holds more than {MAX_VALUES} values"));
    }
    let value = serde_json::from_slice(json).map_err(|error| format!("the body is not JSON: {error}"))?;
    serde_path_to_error::deserialize(Value::Object(fields(value)?)).map_err(|error| error.to_string())
}

/// How many values a parser could make of this text at most. An empty list or object counts twice.
pub fn count_values(json: &[u8]) -> usize {
    let (mut values, mut in_string, mut bytes) = (1, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => _ = bytes.next(),
            // Each value but the first follows one of these.
            b',' | b'[' | b'{' if !in_string => values += 1,
            _ => {}
        }
    }
    values
}

/// Without those that say nothing: Erlang writes `null` for a missing value, and `[]` for an empty table.
pub fn fields(object: Value) -> Result<Map<String, Value>, String> {
    if depth(&object) > MAX_NESTING {
        return Err(format!("its values nest more than {MAX_NESTING} deep"));
    }
    let Value::Object(mut fields) = object else { return Err("expected an object".into()) };
    fields.retain(|name, value| match name.as_str() {
        "arguments" | "headers" | "limits" | "metadata" => {
            !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
        }
        "value" => true,
        _ => !value.is_null(),
    });
    Ok(fields)
}

/// The journal could not read back what nests much deeper than a field table may.
fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// A number or a boolean, also in quotes, as rabbitmqadmin 1 sends them.
pub fn maybe_quoted<'de, D: Deserializer<'de>, T>(from: D) -> Result<T, D::Error>
where
    T: DeserializeOwned + FromStr<Err: Display>,
{
    match Value::deserialize(from)? {
        Value::String(text) => text.to_ascii_lowercase().parse().map_err(D::Error::custom),
        other => T::deserialize(other).map_err(D::Error::custom),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_outside_strings_only() {
        for (json, expected) in [("1", 1), (r#"[1,{"a":2}]"#, 4), (r#"["[,{\",",0]"#, 3), (r#"["\\",0]"#, 3)] {
            assert_eq!(count_values(json.as_bytes()), expected, "{json}");
        }
    }
}
