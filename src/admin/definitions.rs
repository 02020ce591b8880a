//! `/api/definitions`: export and import.

use axum::Json;
use axum::body::HttpBody;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::task::spawn_blocking;

use super::{Caller, Error, Routes, State, Who, body};
use crate::events::Actor;
use crate::ops::definitions;

/// A misspelt `dry_run` must not import.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    dry_run: bool,
}

#[derive(Deserialize)]
struct Download {
    /// The name under which a browser saves the file.
    download: Option<String>,
}

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/definitions", Who::Administrator, show)
        .post("/api/definitions", Who::Administrator, import)
        .conditional()
        .get("/api/all-configuration", Who::Administrator, show)
        .post("/api/all-configuration", Who::Administrator, import)
        .conditional()
        .get("/api/definitions/{vhost}", Who::Administrator, show)
        .post("/api/definitions/{vhost}", Who::Administrator, import)
        .conditional()
}

async fn show(api: State, vhost: Option<Path<String>>, Query(asked): Query<Download>) -> Result<Response, Error> {
    let vhost = vhost.map(|Path(name)| api.broker.vhost(&name)).transpose()?;
    // Indented, since such files are edited and kept under version control.
    let text = spawn_blocking(move || format!("{:#}\n", definitions::export(&api.broker, vhost))).await;
    let attachment = asked.download.map(|name| [(header::CONTENT_DISPOSITION, attachment(&name))]);
    Ok((attachment, [(header::CONTENT_TYPE, "application/json")], text.map_err(Error::internal)?).into_response())
}

fn attachment(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    match utf8_percent_encode(name, ESCAPED).to_string() {
        plain if plain == name => format!("attachment; filename={plain}"),
        escaped => format!("attachment; filename*=UTF-8''{escaped}"),
    }
}

async fn import(
    api: State,
    caller: Caller,
    vhost: Option<Path<String>>,
    options: Result<Query<Options>, QueryRejection>,
    request: Request,
) -> Result<Response, Error> {
    // One large file at a time, since each counts on the memory that is free.
    let is_small = request.body().size_hint().upper().is_some_and(|size| size <= body::MAX_SIZE as u64);
    let permit =
        if is_small { None } else { Some(api.imports.clone().acquire_owned().await.map_err(Error::internal)?) };
    let file = body::read_upload(request, definitions::MAX_FILE_SIZE).await?;
    let Query(Options { dry_run }) = options.map_err(|refused| Error::bad_request(refused.body_text()))?;
    let vhost = vhost.map(|Path(name)| api.broker.vhost(&name).map(|_| name)).transpose()?;
    let options = definitions::Options { vhost, importer: caller.author(), dry_run, ..Default::default() };
    // The import goes on if the client leaves, and keeps its permit until it ends.
    let import = definitions::import(api.broker.clone(), file, options);
    let report =
        tokio::spawn(Actor::inherit(async move { (import.await, permit).0 })).await.map_err(Error::internal)??;
    // RabbitMQ's answer, whenever there is nothing to add to it.
    let plain = !dry_run && report.warnings.is_empty();
    Ok(if plain { StatusCode::NO_CONTENT.into_response() } else { Json(report).into_response() })
}
