//! What the routes that can lower a queue's limits share: they count the messages that this drops, and can do only
//! that. Each node counts in the queues that it serves.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use super::{Api, Error, Others};
use crate::broker::{Broker, Losses, NewLimits, PolicySpec};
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
            let (deadline, mut rows) = (deadline(), Vec::new());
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

/// By when a count that starts now has to end.
pub fn deadline() -> Instant {
    Instant::now() + COUNTING
}

/// What new policies do to the messages of one queue.
pub struct Harm {
    queue: String,
    /// `None` if they could not be counted here.
    losses: Option<Losses>,
}

impl Harm {
    /// `None` if the queue is shown to keep all its messages.
    async fn of(limits: &NewLimits, deadline: Instant) -> Option<Self> {
        let losses = limits.losses(deadline).await.ok();
        let is_harmless = match &losses {
            Some(losses) => {
                losses.messages == 0 || losses.complete && losses.dropped() == 0 && losses.deleted_in.is_none()
            }
            // Only the node that serves a queue can count its losses, but an empty one has none.
            None => {
                matches!(timeout_at(deadline, limits.queue.touch()).await, Ok(Ok(counts)) if counts.messages() == 0)
            }
        };
        (!is_harmless).then(|| Self { queue: limits.queue.spec.name.clone(), losses })
    }

    pub fn as_reason_to_leave_out(&self, vhost: &str) -> String {
        let (queue, verb) = (&self.queue, if self.losses.is_some() { "would" } else { "might" });
        format!("the policies of vhost '{vhost}' are left out: they {verb} drop messages from queue '{queue}'")
    }
}

/// Follows "the policies".
impl fmt::Display for Harm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, losses } = self;
        let Some(losses) = losses else {
            return write!(out, "lower a limit of queue '{queue}' on another node, and may drop its messages");
        };
        let (dropped, messages, at_least) =
            (losses.dropped(), losses.messages, if losses.complete { "" } else { "at least " });
        write!(out, "drop {at_least}{dropped} of the {messages} messages in queue '{queue}'")?;
        if losses.dead_lettered && losses.expired + losses.over_limit > 0 {
            out.write_str(", to its dead-letter exchange")?;
        }
        let seconds = losses.deleted_in.map(|millis| millis.div_ceil(1000));
        seconds.map_or(Ok(()), |seconds| write!(out, ", and delete it in {seconds} s unless it is used"))
    }
}

/// The queues that lose messages if this vhost gets these policies. Each step of the iterator blocks.
pub fn of_policies(
    broker: &Broker,
    vhost: &str,
    specs: &[PolicySpec],
    deadline: Instant,
) -> impl Iterator<Item = Harm> + use<> {
    // A missing vhost has no messages, and an import refuses a bad policy.
    let mut lowered = broker.preview_policies(vhost, specs, None).unwrap_or_default();
    lowered.sort_unstable_by(|a, b| a.queue.spec.name.cmp(&b.queue.spec.name));
    lowered.into_iter().filter_map(move |limits| Handle::current().block_on(Harm::of(&limits, deadline)))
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
