//! What the routes that can lower a queue's limits share: a dry run, and a count of the messages that are dropped.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::Value;

use super::{Api, Error, Others};
use crate::broker::{Broker, NewLimits};
use crate::exception::Exception;
use crate::ops::losses::{COUNT_TIMEOUT, Report};

/// Has the count in a reply without a body.
const DROPPED: &str = "x-messages-dropped";

/// A misspelt `dry_run` must not make the change.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    dry_run: bool,
    /// Whether to answer with the report, in place of RabbitMQ's empty reply.
    report: bool,
}

/// A request that may lower limits.
pub struct LimitChange {
    api: Arc<Api>,
    options: Options,
    others: Others,
}

impl FromRequestParts<Arc<Api>> for LimitChange {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Error> {
        let Query(options) =
            Query::try_from_uri(&parts.uri).map_err(|refused| Error::bad_request(refused.body_text()))?;
        Ok(Self { api: api.clone(), options, others: Others::from_request_parts(parts, api).await? })
    }
}

impl LimitChange {
    /// Counts what the limits from `preview` drop, and then makes the `change` unless this is a dry run. The other
    /// nodes are asked by a dry run of the same request, which has this `body`.
    pub async fn carry_out(
        self,
        body: Value,
        preview: impl FnOnce(&Broker) -> Result<Vec<NewLimits>, Exception> + Send + 'static,
        change: impl Future<Output = Result<StatusCode, Error>>,
    ) -> Result<Response, Error> {
        let Self { api, options, others } = self;
        let broker = api.broker.clone();
        let lowered = tokio::task::spawn_blocking(move || preview(&broker)).await.map_err(Error::internal)??;
        let elsewhere = async {
            if lowered.iter().all(|limits| limits.queue.is_served_here()) {
                return Vec::new();
            }
            let answers = others.ask_with("dry_run=true", body.to_string().into(), COUNT_TIMEOUT).await;
            let reports = answers.iter().filter_map(|answer| serde_json::from_slice::<Report>(answer).ok());
            reports.flat_map(|report| report.queues).collect()
        };
        let report = Report::count(&lowered, elsewhere).await;
        if options.dry_run {
            return Ok(Json(report).into_response());
        }
        let status = change.await?;
        if report.dropped > 0 {
            let queues = report.queues.iter().filter(|row| row.dropped > 0).count();
            tracing::warn!(messages = report.dropped, queues, "a new limit drops messages");
        }
        let count = if report.complete { report.dropped.to_string() } else { "unknown".into() };
        Ok(if options.report { Json(report).into_response() } else { (status, [(DROPPED, count)]).into_response() })
    }
}
