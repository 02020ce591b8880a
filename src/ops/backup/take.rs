//! Takes a backup as a stream of bytes, no faster than it is read.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::spawn_blocking;

use super::frames::Framer;
use crate::backup::{Contents, Encoder, Frame, Listed};
use crate::broker::{Broker, Definition, PinnedRetained, Queue, Snapshot};
use crate::journal::Pinned;
use crate::message::Millis;
use crate::ops::Error;
use crate::queue::KeptMark;

/// A reader that pauses for longer loses its backup, which keeps settled segments on the disk.
const READER_TIMEOUT: Duration = Duration::from_secs(300);

/// A backup file. If it cannot be finished, an error follows the frame that says why.
pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;
/// Where one node's frames go. They end with [`Frame::End`] or [`Frame::Failure`].
pub type Sink = mpsc::Sender<Frame>;

/// What this node copies.
pub struct Local {
    /// Each with its index in the contents.
    pub queues: Vec<(u32, (Arc<Queue>, Pinned))>,
    pub retained: Vec<PinnedRetained>,
}

/// `permit` is held until the last queue has been read.
pub async fn of_lone_node(broker: &Arc<Broker>, permit: OwnedSemaphorePermit) -> Result<ByteStream, Error> {
    let Snapshot { definitions, queues } = snapshot(broker).await?;
    if definitions.iter().filter(|one| matches!(one, Definition::Queue { .. })).count() > queues.len() {
        return Err(Error::Unavailable("a restore is under way".into()));
    }
    of_queues(broker, permit, &definitions, queues, broker.pin_retained())
}

pub async fn snapshot(broker: &Arc<Broker>) -> Result<Snapshot, Error> {
    let broker = broker.clone();
    spawn_blocking(move || broker.snapshot()).await.map_err(Error::internal)
}

pub fn list((queue, pinned): &(Arc<Queue>, Pinned)) -> Listed {
    let kept = pinned.messages_with(KeptMark::is_mark);
    Listed { vhost: queue.vhost.clone(), name: queue.spec.name.clone(), messages: pinned.messages(), kept }
}

pub fn of_queues(
    broker: &Arc<Broker>,
    permit: OwnedSemaphorePermit,
    definitions: &[Definition],
    queues: Vec<(Arc<Queue>, Pinned)>,
    retained: Vec<PinnedRetained>,
) -> Result<ByteStream, Error> {
    let (sink, file) = encode(contents(broker, definitions, queues.iter().map(list).collect())?, 1);
    copy(broker.clone(), permit, Local { queues: (0..).zip(queues).collect(), retained }, sink);
    Ok(file)
}

/// Starts to send these frames, and holds `permit` until the last.
pub fn copy(broker: Arc<Broker>, permit: impl Send + 'static, Local { queues, retained }: Local, sink: Sink) {
    spawn_blocking(move || {
        let send = |frame| {
            Handle::current()
                .block_on(sink.send_timeout(frame, READER_TIMEOUT))
                .map_err(|_| io::Error::other("the backup is no longer read"))
        };
        let mut framer = Framer::new(&broker.journal, &send);
        // Each is let go as soon as it has been read.
        let copied = queues.into_iter().try_for_each(|(index, (queue, pinned))| {
            framer.copy(index, &pinned).map_err(|cause| format!("{}: {cause}", queue.resource()))
        });
        let copied = copied.and_then(|()| {
            let copied = retained.into_iter().try_for_each(|one| framer.copy_retained(&one));
            copied.map_err(|cause| format!("the retained messages: {cause}"))
        });
        _ = send(copied.map_or_else(Frame::Failure, |()| Frame::End));
        drop(permit);
    });
}

pub fn contents(broker: &Broker, definitions: &[Definition], queues: Vec<Listed>) -> Result<Contents, Error> {
    let definitions = serde_json::value::to_raw_value(definitions).map_err(Error::internal)?;
    let (taken, node) = (Millis::now().unix_millis(), broker.node_name.clone());
    Ok(Contents { taken, node, definitions, queues, missing: Vec::new() })
}

/// A file that is whole once so many `nodes` have ended their frames.
pub fn encode(contents: Contents, nodes: usize) -> (Sink, ByteStream) {
    let (sink, frames) = mpsc::channel(2);
    let rest = stream::unfold((frames, nodes), async |(mut frames, mut nodes)| {
        while nodes > 0 {
            match frames.recv().await.unwrap_or_else(|| Frame::Failure("it was not read for too long".into())) {
                Frame::End if nodes > 1 => nodes -= 1,
                last @ (Frame::End | Frame::Failure(_)) => return Some((last, (frames, 0))),
                frame => return Some((frame, (frames, nodes))),
            }
        }
        None
    });
    let mut encoder = Encoder::default();
    let bytes = stream::iter([Frame::Contents(contents)]).chain(rest).flat_map(move |frame| {
        let failure = if let Frame::Failure(cause) = &frame { Some(cause.clone()) } else { None };
        // A client that knows no frames must see a broken stream too, once the cause has been written.
        let broken = stream::iter(failure).then(async |cause| {
            tracing::warn!(cause, "a backup has failed");
            tokio::task::yield_now().await;
            Err(io::Error::other(cause))
        });
        stream::iter(encoder.encode(frame).map(Ok)).chain(broken)
    });
    (sink, bytes.boxed())
}
