//! Request bodies: bounded, and JSON whatever the content type says.

use std::convert::Infallible;
use std::error::Error as _;

use axum::body::{Bytes, to_bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use bytesize::ByteSize;
use futures_util::stream;
use http_body_util::LengthLimitError;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::admin::Error;
pub use crate::ops::json::maybe_quoted;
use crate::ops::json::{count_values, fields};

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

/// The body itself or, of a multipart form, the field `file`.
pub async fn read_upload(request: Request, limit: usize) -> Result<Bytes, Error> {
    let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let boundary = kind.and_then(|kind| multer::parse_boundary(kind).ok());
    let body = read(request, limit).await?;
    let Some(boundary) = boundary else { return Ok(body) };
    let mut form = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    let unreadable = |error| Error::bad_request(format_args!("cannot read the form: {error}"));
    while let Some(field) = form.next_field().await.map_err(unreadable)? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(unreadable);
        }
    }
    Err(Error::bad_request("the form has no field named 'file'"))
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    if count_values(json) > MAX_VALUES {
        return Err(format!("the body holds more than {MAX_VALUES} values"));
    }
    let value = serde_json::from_slice(json).map_err(|error| format!("the body is not JSON: {error}"))?;
    serde_path_to_error::deserialize(Value::Object(fields(value)?)).map_err(|error| error.to_string())
}
