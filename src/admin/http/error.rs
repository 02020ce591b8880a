//! A refused request.

use std::fmt::Display;

use axum::Json;
use axum::body::to_bytes;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::exception::{Exception, ReplyCode};
use crate::ops;

pub struct Error {
    status: StatusCode,
    /// RabbitMQ's word for the status.
    error: &'static str,
    reason: String,
}

impl Error {
    pub fn new(status: StatusCode, reason: impl Display) -> Self {
        let error = match status {
            StatusCode::UNAUTHORIZED => "not_authorized",
            StatusCode::NOT_FOUND => "Object Not Found",
            StatusCode::METHOD_NOT_ALLOWED => "method_not_allowed",
            StatusCode::PRECONDITION_FAILED => "precondition_failed",
            StatusCode::PAYLOAD_TOO_LARGE => "payload_too_large",
            StatusCode::INTERNAL_SERVER_ERROR => "internal_server_error",
            StatusCode::SERVICE_UNAVAILABLE => "service_unavailable",
            _ => "bad_request",
        };
        Self { status, error, reason: reason.to_string() }
    }

    /// For the few refusals that have a word of their own.
    pub fn called(self, error: &'static str) -> Self {
        Self { error, ..self }
    }

    pub fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    /// A lack of rights too: RabbitMQ never answers 403.
    pub fn unauthorized(reason: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, reason)
    }

    pub fn is_not_found(&self) -> bool {
        self.status == StatusCode::NOT_FOUND
    }

    /// For the routes where RabbitMQ answers a missing vhost or user with 400.
    pub fn missing_is_bad(self) -> Self {
        if self.is_not_found() { Self::bad_request(self.reason) } else { self }
    }

    /// For a request without a body, which only the state of its object can make bad.
    pub fn bad_is_failed_condition(self) -> Self {
        if self.status == StatusCode::BAD_REQUEST {
            Self::new(StatusCode::PRECONDITION_FAILED, self.reason)
        } else {
            self
        }
    }

    /// What was only to be created exists.
    pub fn exists(reason: impl Display) -> Self {
        Self::new(StatusCode::PRECONDITION_FAILED, reason)
    }

    pub fn not_found(reason: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, reason)
    }

    /// The app is stopped and should be running, or the reverse.
    pub fn wrong_state(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason).called("wrong_state")
    }

    pub fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    pub fn internal(reason: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    }
}

impl From<Exception> for Error {
    fn from(Exception { code, text }: Exception) -> Self {
        match code {
            ReplyCode::NotFound => Self::not_found(text),
            ReplyCode::AccessRefused | ReplyCode::NotAllowed => Self::unauthorized(text),
            ReplyCode::InternalError => Self::internal(text),
            _ => Self::bad_request(text),
        }
    }
}

impl From<ops::Error> for Error {
    fn from(error: ops::Error) -> Self {
        match error {
            ops::Error::Invalid(reason) => Self::bad_request(reason),
            ops::Error::NotFound(reason) => Self::not_found(reason),
            ops::Error::Conflict(reason) => Self::exists(reason),
            ops::Error::Unavailable(reason) => Self::unavailable(reason),
            ops::Error::Internal(reason) => Self::internal(reason),
            ops::Error::Broker(exception) => exception.into(),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.error, "reason": self.reason}))).into_response()
    }
}

/// axum refuses a malformed path or query in plain text, which no client of this API expects.
pub async fn as_json(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error() || !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain")) {
        return response;
    }
    let reason = to_bytes(response.into_body(), super::body::MAX_SIZE).await.unwrap_or_default();
    Error::new(status, String::from_utf8_lossy(&reason)).into_response()
}
