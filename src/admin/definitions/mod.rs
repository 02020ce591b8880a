//! `/api/definitions`: all that is declared, in the file format that RabbitMQ exports and imports.

mod access;
mod budget;
mod export;
mod findings;
mod plan;
mod read;
mod settings;
mod topology;

use std::io::{self, Read};
use std::sync::Arc;

use axum::Json;
use axum::body::{Bytes, HttpBody};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::{Caller, Error, Routes, State, Who};
use crate::broker::{Broker, Change, Definition, Key};
pub(super) use access::{Access, Additions};
use budget::Budget;
pub(super) use budget::check_room;
use findings::{Findings, Place, Remarks};
use plan::{Changes, Plan, Tally};

/// Room for about half a million queues with a binding each.
const MAX_SIZE: usize = 256 << 20;
/// How the reason for a bad file starts.
const REFUSED: &str = "nothing was imported";

/// A misspelt `dry_run` must not import.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    dry_run: bool,
}

#[derive(Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    tally: Tally,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub access_left_out: Vec<String>,
}

/// What an import leaves out to protect a node in use. By default that is nothing.
#[derive(Default)]
pub(super) struct Safeguards {
    pub access: Access,
    /// Whether to leave out policies that would drop messages, and not only warn of them.
    pub keep_messages: bool,
}

pub(super) fn routes() -> Routes {
    Routes::new()
        .get("/api/definitions", Who::Administrator, show)
        .post("/api/definitions", Who::Administrator, import)
        .get("/api/definitions/{vhost}", Who::Administrator, show)
        .post("/api/definitions/{vhost}", Who::Administrator, import)
}

async fn show(api: State, vhost: Option<Path<String>>) -> Result<Response, Error> {
    let vhost = vhost.map(|Path(name)| api.broker.vhost(&name)).transpose()?;
    // Indented, since such files are edited and kept under version control.
    let text = spawn_blocking(move || format!("{:#}\n", export::document(&api.broker, vhost))).await;
    Ok(([(header::CONTENT_TYPE, "application/json")], text.map_err(Error::internal)?).into_response())
}

async fn import(
    api: State,
    caller: Caller,
    vhost: Option<Path<String>>,
    options: Result<Query<Options>, QueryRejection>,
    request: Request,
) -> Result<Response, Error> {
    // One large file at a time, since each counts on the memory that is free.
    let is_small = request.body().size_hint().upper().is_some_and(|size| size <= super::body::MAX_SIZE as u64);
    let turn = if is_small { None } else { Some(api.imports.clone().acquire_owned().await.map_err(Error::internal)?) };
    let file = super::body::read(request, MAX_SIZE).await?;
    let Query(Options { dry_run }) = options.map_err(|refused| Error::bad_request(refused.body_text()))?;
    let vhost = vhost.map(|Path(name)| api.broker.vhost(&name).map(|_| name)).transpose()?;
    // The import goes on if the client leaves, and so must its turn.
    let import = run(api.broker.clone(), caller, file, vhost, Safeguards::default(), dry_run);
    let report = match tokio::spawn(async move { (import.await, turn).0 }).await.map_err(Error::internal)? {
        Ok(report) => report,
        Err(ImportError::Refused(faults)) => return Err(Error::bad_request(faults)),
        Err(ImportError::Failed(cause)) => return Err(Error::internal(cause)),
    };
    // RabbitMQ's answer, whenever there is nothing to add to it.
    let plain = !dry_run && report.warnings.is_empty();
    Ok(if plain { StatusCode::NO_CONTENT.into_response() } else { Json(report).into_response() })
}

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// A summary, and then a line for each fault.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

fn limit() -> String {
    format!("{} MiB", MAX_SIZE >> 20)
}

/// Reads a definitions file, unless it is larger than an import takes.
pub fn read_file(from: impl Read) -> io::Result<Bytes> {
    let mut file = Vec::new();
    if from.take(MAX_SIZE as u64 + 1).read_to_end(&mut file)? > MAX_SIZE {
        return Err(io::Error::other(format!("it is larger than {}; split it by vhost", limit())));
    }
    Ok(file.into())
}

/// Imports a whole node's definitions, in place of [seeding](Broker::seed) it. The log gets the warnings.
pub async fn import_at_start(broker: &Arc<Broker>, file: Bytes) -> Result<(), ImportError> {
    match run(broker.clone(), Caller::Owner, file, None, Safeguards::default(), false).await {
        Err(ImportError::Refused(reason)) => {
            let mut lines = reason.lines();
            let summary = lines.next().unwrap_or_default();
            lines.for_each(|fault| tracing::error!("definitions: {fault}"));
            return Err(ImportError::Refused(summary.into()));
        }
        outcome => outcome?,
    };
    // In a cluster any change needs a majority, which the first node to start does not have.
    if broker.definition(&Key::Seeded).is_some() {
        return Ok(());
    }
    // A later start without the file must not bring a default user either.
    let seeded = broker.apply(Change::Declare(Definition::Seeded)).await.map_err(failed)?;
    broker.synced(seeded.position).await.map_err(failed)
}

fn failed(cause: impl ToString) -> ImportError {
    ImportError::Failed(cause.to_string())
}

pub(super) async fn run(
    broker: Arc<Broker>,
    importer: Caller,
    file: Bytes,
    vhost: Option<String>,
    safeguards: Safeguards,
    dry_run: bool,
) -> Result<Report, ImportError> {
    let target = broker.clone();
    let checked = spawn_blocking(move || {
        let file = file.slice_ref(file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file));
        let mut plan = Plan::new(&target);
        plan.importer = importer.name().map(Into::into);
        plan.access = safeguards.access;
        let budget = Budget::new(&target, file.len());
        read::document(&file, vhost.as_deref(), &mut plan, budget).map_err(|cause| format!("{REFUSED}: {cause}"))?;
        plan.check_policies(safeguards.keep_messages);
        Checked::new(plan, file)
    });
    checked.await.map_err(failed)?.map_err(ImportError::Refused)?.carry_out(&broker, dry_run).await
}

/// Imports a backup's definitions into a lone node. It blocks until they are synced.
pub(super) fn restore(broker: &Arc<Broker>, definitions: Vec<Definition>, dry_run: bool) -> Result<Report, String> {
    let mut plan = Plan::new(broker);
    plan.as_stored = true;
    for (index, definition) in definitions.into_iter().enumerate() {
        let place = Place { offset: 0, section: "definitions", index: Some(index) };
        plan.add(place, definition).unwrap_or_else(|fault| plan.findings.faults.add(place, fault.text));
    }
    Budget::new(broker, 0).count_memory(&plan.footprint.take()).map_err(|cause| format!("{REFUSED}: {cause}"))?;
    let import = Checked::new(plan, Bytes::new())?.carry_out(broker, dry_run);
    Handle::current().block_on(import).map_err(|error| error.to_string())
}

/// An import in which no fault has been found.
struct Checked {
    changes: Changes,
    report: Report,
    file: Bytes,
}

fn list_faults(summary: &str, faults: Remarks, file: &[u8]) -> String {
    format!("{summary} (faults: {})\n{}", faults.count(), faults.into_lines(file).join("\n"))
}

impl Checked {
    fn new(plan: Plan<'_>, file: Bytes) -> Result<Self, String> {
        let access_left_out = plan.access.left_out();
        let (changes, tally, Findings { faults, warnings }) = plan.finish();
        if faults.count() > 0 {
            return Err(list_faults(REFUSED, faults, &file));
        }
        Ok(Self { changes, report: Report { tally, warnings: warnings.into_lines(&file), access_left_out }, file })
    }

    async fn carry_out(self, broker: &Arc<Broker>, dry_run: bool) -> Result<Report, ImportError> {
        let Self { changes, report, file } = self;
        if dry_run {
            return Ok(report);
        }
        let mut faults = Remarks::default();
        broker.synced(changes.apply(broker, &mut faults).await).await.map_err(failed)?;
        report.warnings.iter().for_each(|warning| tracing::warn!("definitions: {warning}"));
        if faults.count() > 0 {
            let summary = "the node changed during the import, and all but these were imported";
            return Err(ImportError::Refused(list_faults(summary, faults, &file)));
        }
        let tally = &report.tally;
        tracing::info!(
            added = tally.added,
            updated = tally.updated,
            unchanged = tally.unchanged,
            "imported definitions"
        );
        Ok(report)
    }
}
