//! What the routes that can lower a queue's limits share: they count the messages that this drops, and can do only
//! that. Each node counts in the queues that it serves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::{Api, Error, Others};
use crate::broker::{Broker, Losses, NewLimits};
use crate::exception::Exception;

/// The time that a node has for counting.
const COUNTING: Duration = Duration::from_secs(10);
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

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    dropped: u64,
    #[serde(flatten)]
    pub losses: Losses,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    dropped: u64,
    /// If not, more may be dropped.
    complete: bool,
    /// Those that get a lower limit, in order of name.
    pub queues: Vec<Row>,
    /// Those of them whose node has not answered.
    unknown: Vec<String>,
}

impl Report {
    /// `elsewhere` brings the rows of the queues that other nodes serve.
    pub async fn count(lowered: &[NewLimits], elsewhere: impl Future<Output = Vec<Row>>) -> Self {
        let here = async {
            let (deadline, mut rows) = (Instant::now() + COUNTING, Vec::new());
            for limits in lowered {
                if let Ok(losses) = limits.losses(deadline).await {
                    rows.push(Row { name: limits.queue.spec.name.clone(), dropped: losses.dropped(), losses });
                }
                tokio::task::consume_budget().await;
            }
            rows
        };
        let (here, elsewhere) = tokio::join!(here, elsewhere);
        let rows = BTreeMap::from_iter(elsewhere.into_iter().chain(here).map(|row| (row.name.clone(), row)));
        let names = lowered.iter().map(|limits| &limits.queue.spec.name);
        let mut unknown = Vec::from_iter(names.filter(|name| !rows.contains_key(*name)).cloned());
        unknown.sort_unstable();
        let queues = Vec::from_iter(rows.into_values());
        let complete = unknown.is_empty() && queues.iter().all(|row| row.losses.complete);
        Self { dropped: queues.iter().map(|row| row.dropped).sum(), complete, queues, unknown }
    }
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
            let answers = others.ask_with("dry_run=true", body.to_string().into(), COUNTING).await;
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
