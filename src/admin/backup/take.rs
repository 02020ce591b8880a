//! Writes a backup into a reply, no faster than it is read.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::spawn_blocking;

use super::frames::Framer;
use crate::admin::{Api, Error, State, job};
use crate::backup::{Contents, Encoder, Frame, Listed};
use crate::broker::{Cut, Definition, Queue};
use crate::journal::Pinned;
use crate::message::Millis;

/// A reader that pauses for longer loses its backup, which keeps settled segments on the disk.
const PATIENCE: Duration = Duration::from_secs(300);
pub const BUSY: &str = "too many backups are under way";

/// Where a node's share of the frames goes. It ends with [`Frame::End`] or [`Frame::Failure`].
pub type Sink = mpsc::Sender<Frame>;
/// The queues that this node copies, each with its index in the contents.
pub type Share = Vec<(u32, (Arc<Queue>, Pinned))>;

pub async fn whole(api: State) -> Result<Response, Error> {
    let turn = job::take_turn(&api.backups, BUSY).await?;
    if let Some(cluster) = api.cluster() {
        return super::cluster::whole(&api, cluster, turn).await;
    }
    let Cut { definitions, queues } = cut(&api).await?;
    if definitions.iter().filter(|one| matches!(one, Definition::Queue { .. })).count() > queues.len() {
        return Err(Error::unavailable("a restore is under way"));
    }
    of_one_node(&api, turn, &definitions, queues)
}

pub async fn cut(api: &Api) -> Result<Cut, Error> {
    let broker = api.broker.clone();
    spawn_blocking(move || broker.cut()).await.map_err(Error::internal)
}

pub fn list((queue, pinned): &(Arc<Queue>, Pinned)) -> Listed {
    Listed { vhost: queue.vhost.clone(), name: queue.spec.name.clone(), messages: pinned.messages() }
}

pub fn of_one_node(
    api: &Api,
    turn: OwnedSemaphorePermit,
    definitions: &[Definition],
    queues: Vec<(Arc<Queue>, Pinned)>,
) -> Result<Response, Error> {
    let (sink, response) = respond(api, definitions, queues.iter().map(list).collect(), 1)?;
    copy(api, turn, (0..).zip(queues).collect(), sink);
    Ok(response)
}

/// Starts to send these queues' records.
pub fn copy(api: &Api, turn: OwnedSemaphorePermit, queues: Share, sink: Sink) {
    let broker = api.broker.clone();
    spawn_blocking(move || {
        let send = |frame| {
            Handle::current().block_on(sink.send_timeout(frame, PATIENCE)).map_err(|_| io::Error::other("nobody reads"))
        };
        let mut framer = Framer::new(&broker.journal, &send);
        // Each is let go as soon as it has been read.
        let copied = queues.into_iter().try_for_each(|(index, (queue, pinned))| {
            framer.copy(index, &pinned).map_err(|cause| format!("{}: {cause}", queue.resource()))
        });
        _ = send(copied.map_or_else(Frame::Failure, |()| Frame::End));
        drop(turn);
    });
}

/// A reply that is whole once so many `shares` have ended.
pub fn respond(
    api: &Api,
    definitions: &[Definition],
    queues: Vec<Listed>,
    shares: usize,
) -> Result<(Sink, Response), Error> {
    let definitions = serde_json::value::to_raw_value(definitions).map_err(Error::internal)?;
    let contents = Contents { taken: Millis::now().unix_millis(), node: api.name().into(), definitions, queues };
    let (sink, frames) = mpsc::channel(2);
    let rest = stream::unfold((frames, shares), async |(mut frames, mut shares)| {
        while shares > 0 {
            match frames.recv().await.unwrap_or_else(|| Frame::Failure("it was not read for too long".into())) {
                Frame::End if shares > 1 => shares -= 1,
                last @ (Frame::End | Frame::Failure(_)) => return Some((last, (frames, 0))),
                frame => return Some((frame, (frames, shares))),
            }
        }
        None
    });
    let mut encoder = Encoder::default();
    let bytes = stream::iter([Frame::Contents(contents)]).chain(rest).flat_map(move |frame| {
        let failure = if let Frame::Failure(cause) = &frame { Some(cause.clone()) } else { None };
        // A client that knows no frames must see a broken reply too, once the cause has been written.
        let broken = stream::iter(failure).then(async |cause| {
            tracing::warn!(cause, "a backup has failed");
            tokio::task::yield_now().await;
            Err(io::Error::other(cause))
        });
        stream::iter(encoder.encode(frame).map(Ok)).chain(broken)
    });
    Ok((sink, ([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(bytes)).into_response()))
}
