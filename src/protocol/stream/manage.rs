//! Requests about a stream as a whole: to create or delete it, and for what it stores beside its messages.

use std::sync::Arc;

use super::connection::{Asker, Connection};
use super::publish::MAX_NAME;
use crate::auth::Access;
use crate::broker::{Bounds, Position, Queue, Tracked};
use crate::client::{Request, Session, SuperStream, stream_arguments};
use crate::exception::{Exception, ReplyCode};
use crate::message::chunk::ChunkBuilder;
use crate::wire::stream::{Code, Pairs};

fn check_name(name: &str) -> Result<(), Exception> {
    let is_valid = name.len() <= MAX_NAME;
    if is_valid { Ok(()) } else { Err(ReplyCode::PreconditionFailed.because("a name has at most 255 bytes")) }
}

impl Connection {
    /// `work` returns false if what it was to create exists. It runs to its end, even if the client leaves.
    fn change<F: Future<Output = Result<(bool, Position), Exception>> + Send + 'static>(
        &mut self,
        asker: Asker,
        work: impl FnOnce(Arc<Session>) -> F + Send + 'static,
    ) {
        let task = tokio::spawn(Request::change(&self.client.session, work).into_future());
        self.wait(task, move |connection, outcome| {
            let code = match outcome {
                Ok(Ok(true)) => Code::OK,
                Ok(Ok(false)) => Code::STREAM_ALREADY_EXISTS,
                Ok(Err(refusal)) => connection.refusal(&refusal),
                Err(_) => Code::INTERNAL_ERROR,
            };
            connection.respond(asker, code, ());
        });
    }

    pub(super) fn create(&mut self, asker: Asker, name: &str, arguments: Pairs<'_>) {
        let (name, arguments) = (name.to_owned(), stream_arguments(arguments));
        self.change(asker, async move |session| session.create_stream(&name, arguments?).await);
    }

    pub(super) fn delete(&mut self, asker: Asker, name: &str) {
        let name = name.to_owned();
        self.change(asker, async move |session| Ok((true, session.delete_stream(&name).await?)));
    }

    pub(super) fn create_super_stream(
        &mut self,
        asker: Asker,
        name: &str,
        (names, keys): (Vec<&str>, Vec<&str>),
        arguments: Pairs<'_>,
    ) {
        let arguments = match names.len() == keys.len() {
            true => stream_arguments(arguments),
            false => Err(ReplyCode::PreconditionFailed.because("each partition needs one binding key")),
        };
        let partitions = names.into_iter().zip(keys).map(|(name, key)| (name.into(), key.into())).collect();
        let new = arguments.map(|arguments| SuperStream { name: name.into(), partitions, arguments });
        self.change(asker, async move |session| session.create_super_stream(new?).await);
    }

    pub(super) fn delete_super_stream(&mut self, asker: Asker, name: &str) {
        let name = name.to_owned();
        self.change(asker, async move |session| Ok((true, session.delete_super_stream(&name).await?)));
    }

    pub(super) fn list(&mut self, asker: Asker, streams: Result<Vec<String>, Exception>) {
        let code = streams.as_ref().map_or_else(|refusal| self.refusal(refusal), |_| Code::OK);
        self.respond(asker, code, Vec::from_iter(streams.iter().flatten().map(String::as_str)));
    }

    /// It has no response.
    pub(super) fn store_offset(&mut self, name: &str, stream: &str, offset: u64) {
        let session = &self.client.session;
        let allowed = check_name(name).and_then(|()| session.check_queue(Access::Read, stream));
        match allowed.and_then(|()| session.find_stream(stream)) {
            Ok(stream) => {
                let chunk = ChunkBuilder::offset_to_store(name.as_bytes(), offset).finish(&[]);
                self.client.batch.put_chunk(&stream, &chunk);
            }
            Err(_) if std::mem::replace(&mut self.has_warned_of_offset, true) => {}
            Err(refusal) => {
                let (peer, reason) = (self.client.info().peer, format!("{:.1000}", refusal.text));
                tracing::warn!(%peer, %reason, "cannot store a consumer's offset");
            }
        }
    }

    /// Asks the node that serves a stream.
    fn query<T: Send + 'static, F: Future<Output = Result<T, Exception>> + Send>(
        &mut self,
        stream: &str,
        ask: impl FnOnce(Arc<Queue>) -> F + Send + 'static,
        respond: impl FnOnce(&mut Self, Result<T, Code>) + Send + 'static,
    ) {
        let (session, stream) = (self.client.session.clone(), stream.to_owned());
        let work = async move {
            session.ask_queue(Access::Read, &stream).await?;
            let queue = session.find_stream(&stream)?;
            // A stream whose node is down is not a missing one, which clients give up on.
            let is_there = || session.find_stream(&stream).is_ok();
            match ask(queue).await {
                Err(Exception { code: ReplyCode::NotFound | ReplyCode::InternalError, .. }) if is_there() => Ok(None),
                answer => answer.map(Some),
            }
        };
        self.wait(work, |connection, answer| {
            let answer = answer.map_err(|refusal| connection.refusal(&refusal));
            respond(connection, answer.and_then(|answer| answer.ok_or(Code::STREAM_NOT_AVAILABLE)));
        });
    }

    /// `unknown` is the code for a name that the stream does not have.
    fn query_tracked(&mut self, asker: Asker, (kind, name): (Tracked, &str), stream: &str, unknown: Code) {
        let name = name.to_owned();
        let ask = async move |stream: Arc<Queue>| {
            check_name(&name)?;
            Ok(stream.tracked(kind, Some(name.as_bytes())).await?.first().map(|&(_, value)| value))
        };
        self.query(stream, ask, move |connection, answer| match answer.and_then(|value| value.ok_or(unknown)) {
            Ok(value) => connection.respond(asker, Code::OK, value),
            Err(code) => connection.respond(asker, code, 0u64),
        });
    }

    pub(super) fn query_sequence(&mut self, asker: Asker, name: &str, stream: &str) {
        self.query_tracked(asker, (Tracked::Sequence, name), stream, Code::OK);
    }

    pub(super) fn query_offset(&mut self, asker: Asker, name: &str, stream: &str) {
        self.query_tracked(asker, (Tracked::Offset, name), stream, Code::NO_OFFSET);
    }

    /// An empty stream has -1 for each.
    pub(super) fn query_stats(&mut self, asker: Asker, stream: &str) {
        let stats = |Bounds { first, last, end }| {
            let (first, last, newest) = first.map_or((-1, -1, -1), |first| (first as i64, last as i64, end as i64 - 1));
            let last = last.max(first);
            vec![
                ("first_chunk_id", first),
                ("committed_chunk_id", last),
                ("last_chunk_id", last),
                ("committed_offset", newest),
            ]
        };
        self.query(
            stream,
            async |stream: Arc<Queue>| stream.bounds().await,
            move |connection, bounds| {
                connection.respond(asker, bounds.err().unwrap_or(Code::OK), bounds.map(stats).unwrap_or_default());
            },
        );
    }
}
