//! `/api/backup` and `/api/restore`, and the request by which a node fetches another's part of a backup.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use anyhow::ensure;
use axum::body::Body;
use axum::extract::Query;
use axum::http::{Request, header};
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, StreamExt};
use http_body_util::BodyExt;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::{Error, Others, Routes, State, Who, body, progress, shovels};
use crate::cluster::Cluster;
use crate::endpoint::exchange;
use crate::events::Actor;
use crate::ops::Progress;
use crate::ops::backup::{self, ByteStream, NamedQueues, OpenPart, Options, Restore};

const PART: &str = "/api/backup/part";
const BUSY: &str = "too many backups are under way";

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/backup", Who::Administrator, whole)
        .post(PART, Who::Administrator, part)
        .post("/api/restore", Who::Administrator, restore)
        .conditional()
}

fn reply(file: ByteStream) -> Response {
    ([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(file)).into_response()
}

async fn whole(api: State) -> Result<Response, Error> {
    let permit = progress::acquire(&api.backups, BUSY).await?;
    let open: OpenPart = |cluster, node, release| open_part(cluster, node, release).boxed();
    Ok(reply(match api.cluster() {
        Some(cluster) => backup::of_cluster(&api.broker, cluster, open, permit).await?,
        None => backup::of_lone_node(&api.broker, permit).await?,
    }))
}

/// Confirms are held back until the request's body ends.
async fn part(api: State, request: Request<Body>) -> Result<Response, Error> {
    // It does not wait for a permit, since the other nodes' confirms would wait too.
    let permit = api.backups.clone().try_acquire_owned().map_err(|_| Error::unavailable(BUSY))?;
    Ok(reply(backup::part(&api.broker, body::read(request, body::MAX_SIZE).map(drop), permit).await?))
}

async fn open_part(cluster: Arc<Cluster>, node: String, release: CancellationToken) -> anyhow::Result<ByteStream> {
    let end = release.cancelled_owned().map(|()| Ok::<_, Infallible>("\n"));
    let request = Request::post(PART).header(header::HOST, "localhost").body(Body::from_stream(end.into_stream()))?;
    let (head, body) = exchange(cluster.dial_operator(&node).await?, request).await?.into_parts();
    ensure!(head.status.is_success(), "the answer is {}", head.status);
    Ok(body.into_data_stream().map(|chunk| chunk.map_err(io::Error::other)).boxed())
}

async fn restore(
    api: State,
    others: Others,
    Query(query): Query<Vec<(String, String)>>,
    body: Body,
) -> Result<Response, Error> {
    let options = restore_options(query)?;
    let permit = api.restore_permit().await?;
    let (statics, mut body) = (shovels::statics(&api, &others).await, body.into_data_stream());
    let received = spawn_blocking(move || {
        let chunks = std::iter::from_fn(|| Handle::current().block_on(api.stop.run_until_cancelled(body.next()))?);
        let chunks = chunks.map(|chunk| chunk.map_err(io::Error::other));
        let cluster = api.cluster().cloned();
        let received = Restore::receive(&api.broker, cluster, &statics, &api.node.data_dir, &options, chunks);
        // A client that is cut off while it sends would not hear why.
        tokio::spawn(async move { while let Some(Ok(_)) = body.next().await {} });
        received.map(|restore| (restore, api.stop.clone()))
    });
    let (restore, stop) = received.await.map_err(Error::internal)??;
    let progress = Arc::new(Progress::default());
    let (shown, actor) = (progress.clone(), Actor::current());
    let work = spawn_blocking(move || {
        let _permit = permit;
        Actor::sync_scope(actor, || restore.run(&progress, &stop))
    });
    Ok(progress::stream(work, shown, ()))
}

/// From pairs, since `queue` may be repeated. A misspelt `dry_run` or `queue` must not restore.
fn restore_options(query: Vec<(String, String)>) -> Result<Options, Error> {
    let (mut options, mut vhost, mut names) = (Options::default(), None, BTreeSet::new());
    for (name, value) in query {
        let flag = || value.parse().map_err(|_| Error::bad_request(format_args!("{name}: expected true or false")));
        match name.as_str() {
            "dry_run" => options.dry_run = flag()?,
            "skip_used" => options.skip_used = flag()?,
            "with_access" => options.with_access = flag()?,
            "queue" => _ = names.insert(value),
            "vhost" if vhost.is_none() => vhost = Some(value),
            "vhost" => return Err(Error::bad_request("vhost is given twice")),
            _ => return Err(Error::bad_request(format_args!("a restore has no parameter '{name}'"))),
        }
    }
    if names.is_empty() && vhost.is_some() {
        return Err(Error::bad_request("vhost is that of the named queues, and no queue is named"));
    } else if !names.is_empty() && options.with_access {
        return Err(Error::bad_request("named queues are restored alone, and so without access"));
    }
    options.only = (!names.is_empty()).then(|| NamedQueues { vhost: vhost.unwrap_or("/".into()), names });
    Ok(options)
}
