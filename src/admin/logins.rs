//! `/api/auth`: how many logins there have been, and what a user's login would come to.

use axum::Json;
use axum::extract::Path;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::{Value, json};

use super::{Body, Error, Others, Routes, State, Who};
use crate::auth::AttemptCounts;
use crate::ops::explain_access::{self, Explanation, Inquiry};

pub fn routes() -> Routes {
    const ATTEMPTS: &str = "/api/auth/attempts/{node}";
    Routes::new().get(ATTEMPTS, Who::Monitoring, attempts).delete(ATTEMPTS, Who::Administrator, attempts).post(
        "/api/auth/explain",
        Who::Administrator,
        explain,
    )
}

/// A DELETE sets the counts to zero.
async fn attempts(api: State, method: Method, Path(node): Path<String>, others: Others) -> Result<Response, Error> {
    if node != api.name() {
        return others.forward_to(&node, Bytes::new()).await;
    } else if method == Method::DELETE {
        api.broker.login_attempts.reset();
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let row = |(protocol, AttemptCounts { succeeded, failed, throttled })| {
        json!({
            "protocol": protocol,
            "auth_attempts": succeeded + failed,
            "auth_attempts_failed": failed,
            "auth_attempts_succeeded": succeeded,
            "auth_attempts_throttled": throttled,
        })
    };
    Ok(Json(Value::from_iter(api.broker.login_attempts.read().into_iter().map(row))).into_response())
}

async fn explain(api: State, Body(inquiry): Body<Inquiry>) -> Result<Json<Explanation>, Error> {
    Ok(Json(explain_access::explain(&api.broker, &inquiry).await?))
}
