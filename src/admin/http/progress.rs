//! Requests that take long. Once one has been accepted its reply is lines of JSON: `{"done", "total"}` four times a
//! second, and at last `{"result"}` or `{"error"}`.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::admin::Error;
use crate::ops::Progress;

const INTERVAL: Duration = Duration::from_millis(250);
/// A request that has just been interrupted takes a moment to end.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn acquire(permits: &Arc<Semaphore>, busy: &str) -> Result<OwnedSemaphorePermit, Error> {
    let permit = timeout(PERMIT_TIMEOUT, permits.clone().acquire_owned()).await.ok().and_then(Result::ok);
    permit.ok_or_else(|| Error::unavailable(busy))
}

/// The reply that reports on `work`. `guard` is dropped when the caller has gone.
pub fn stream(
    work: JoinHandle<Result<Value, String>>,
    progress: Arc<Progress>,
    guard: impl Send + 'static,
) -> Response {
    let lines = stream::unfold(Some((work, progress, guard)), async |state| {
        let (mut work, progress, guard) = state?;
        let (line, state) = match timeout(INTERVAL, &mut work).await {
            Ok(Ok(Ok(result))) => (json!({"result": result}), None),
            Ok(Ok(Err(cause))) => (json!({"error": cause}), None),
            Ok(Err(cause)) => (json!({"error": cause.to_string()}), None),
            Err(_) => {
                let line = json!({"done": progress.done.load(Relaxed), "total": progress.total.load(Relaxed)});
                (line, Some((work, progress, guard)))
            }
        };
        Some((Ok::<_, Infallible>(format!("{line}\n")), state))
    });
    // The last asks nginx to pass each line on at once.
    let headers = [(header::CONTENT_TYPE.as_str(), "application/x-ndjson"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(lines)).into_response()
}
