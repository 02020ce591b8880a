//! A refused request.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::broker::{Exception, ReplyCode};

pub struct Error {
    status: StatusCode,
    /// RabbitMQ's word for the status.
    error: &'static str,
    reason: String,
}

impl Error {
    pub fn bad_request(reason: impl Display) -> Self {
        Self { status: StatusCode::BAD_REQUEST, error: "bad_request", reason: reason.to_string() }
    }

    pub fn unauthorized(reason: impl Display) -> Self {
        Self { status: StatusCode::UNAUTHORIZED, error: "not_authorized", reason: reason.to_string() }
    }

    /// For the routes where RabbitMQ answers a missing vhost or user with 400.
    pub fn missing_is_bad(self) -> Self {
        if self.status == StatusCode::NOT_FOUND { Self::bad_request(self.reason) } else { self }
    }

    /// What was only to be created exists.
    pub fn exists(reason: impl Display) -> Self {
        Self { status: StatusCode::PRECONDITION_FAILED, error: "precondition_failed", reason: reason.to_string() }
    }

    pub fn not_found(reason: impl Display) -> Self {
        Self { status: StatusCode::NOT_FOUND, error: "Object Not Found", reason: reason.to_string() }
    }

    /// The app is stopped and should be running, or the reverse.
    pub fn wrong_state(reason: impl Display) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, error: "wrong_state", reason: reason.to_string() }
    }

    pub fn internal(reason: impl Display) -> Self {
        Self { status: StatusCode::INTERNAL_SERVER_ERROR, error: "internal_server_error", reason: reason.to_string() }
    }
}

impl From<Exception> for Error {
    fn from(Exception { code, text }: Exception) -> Self {
        match code {
            ReplyCode::NotFound => Self::not_found(text),
            ReplyCode::InternalError => Self::internal(text),
            _ => Self::bad_request(text),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.error, "reason": self.reason}))).into_response()
    }
}
