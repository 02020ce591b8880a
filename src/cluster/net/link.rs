//! The dialling end of a connection to another node.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use super::bodies::{BodyAhead, SentBodies};
use super::{Call, HEARTBEAT, HEARTBEAT_OVERDUE, Hello, Inbound, Outbound, Reader, Status, Traffic, Writer, frames};
use crate::cluster::proxy::{Line, RecentBodies, Request};
use crate::cluster::version::OLDEST_VERSION;
use crate::trust::Stream;

fn describe(oldest: u32, newest: u32) -> String {
    if oldest >= newest { format!("version {newest}") } else { format!("versions {oldest} to {newest}") }
}

/// Both ends begin with this: the newest version that each offers and its oldest, in frames of their own, and its hello.
pub async fn greet(stream: Stream, own: &Hello) -> io::Result<(Hello, Reader, Writer)> {
    let ((mut reader, mut writer), mut second) = (frames::split(stream), Some(OLDEST_VERSION));
    writer.send(own.version, || second.take()).await?;
    let newest: u32 = reader.next().await?;
    // Releases from before there were ranges send one number.
    let oldest = if newest < OLDEST_VERSION { newest } else { reader.next().await? };
    if newest < OLDEST_VERSION || oldest > own.version {
        let (theirs, own) = (describe(oldest, newest), describe(OLDEST_VERSION, own.version));
        return Err(io::Error::other(format!("it speaks {theirs} of the protocol, and this node {own}")));
    }
    writer.send(own, || None).await?;
    Ok((reader.next().await?, reader, writer))
}

pub struct Link {
    pub line: Line,
    outbound: mpsc::UnboundedSender<Outbound>,
    /// `None` once the link has ended.
    calls: Mutex<Option<Calls>>,
    bodies: Mutex<SentBodies>,
}

/// The two links to one node. They are made together, and both end when either does.
#[derive(Clone)]
pub struct Links {
    pub control: Arc<Link>,
    pub data: Arc<Link>,
}

impl Links {
    pub fn of(self, traffic: Traffic) -> Arc<Link> {
        match traffic {
            Traffic::Control => self.control,
            Traffic::Data => self.data,
        }
    }
}

#[derive(Default)]
struct Calls {
    last: u64,
    open: BTreeMap<u64, oneshot::Sender<Result<Bytes, String>>>,
}

/// However the link ends, its calls fail and its proxy sessions end.
struct Ending(Arc<Link>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.calls.lock().take();
        self.0.line.end_sessions();
    }
}

fn stripped(mut request: Request, recent: &mut RecentBodies, is_shared: impl Fn(&Bytes) -> bool) -> Outbound {
    let repeats = recent.strip(&mut request, is_shared);
    Outbound::Proxy(request, repeats)
}

impl Link {
    /// The link works for as long as the future runs, which ends with the reason why it broke.
    pub fn new(
        (mut reader, mut writer): (Reader, Writer),
        mut on_status: impl FnMut(Status) + Send,
        is_shared: impl Fn(&Bytes) -> bool + Send + Sync,
    ) -> (Arc<Self>, impl Future<Output = io::Error> + Send) {
        let ((line, mut requests), (outbound, mut calls)) = (Line::new(), mpsc::unbounded_channel());
        let link =
            Arc::new(Self { line, outbound, calls: Mutex::new(Some(Calls::default())), bodies: Mutex::default() });
        let (ending, mut heard) = (Ending(link.clone()), reader.heard.subscribe());
        let write = async move {
            let (mut heartbeat, mut recent) = (tokio::time::interval(HEARTBEAT), RecentBodies::default());
            loop {
                // In this order, so that no heartbeat comes between the publishes of one body.
                let first = tokio::select! {
                    biased;
                    Some(call) = calls.recv() => call,
                    Some(request) = requests.recv() => stripped(request, &mut recent, &is_shared),
                    _ = heartbeat.tick() => {
                        recent.clear();
                        Outbound::Heartbeat
                    }
                };
                // Or a leader that can send but not hear would keep its followers from electing another. openraft's
                // `quorum_loss_probe_interval` goes by acks, which wait for the disk, so a slow sync would cost an election.
                _ = heard.wait_for(|heard| heard.elapsed() < HEARTBEAT_OVERDUE).await;
                let more = || {
                    calls.try_recv().ok().or_else(|| Some(stripped(requests.try_recv().ok()?, &mut recent, &is_shared)))
                };
                if let Err(error) = writer.send_interleaved(first, more, Outbound::sequences).await {
                    return error;
                }
            }
        };
        let run = async move {
            let read = async {
                loop {
                    match reader.next().await {
                        Ok(Inbound::Heartbeat) => {}
                        Ok(Inbound::Status(status)) => on_status(status),
                        Ok(Inbound::Proxy(event)) => ending.0.line.receive(event),
                        Ok(Inbound::Reply(number, reply)) => ending.0.answer(number, reply),
                        Err(error) => return error,
                    }
                }
            };
            tokio::select! { error = read => error, error = write => error }
        };
        (link, run)
    }

    /// Has the other end send its status from now on.
    pub fn watch_status(&self) {
        _ = self.outbound.send(Outbound::WatchStatus);
    }

    fn answer(&self, number: u64, reply: Result<Bytes, String>) {
        if let Some(caller) = self.calls.lock().as_mut().and_then(|calls| calls.open.remove(&number)) {
            _ = caller.send(reply);
        }
    }

    /// The call is sent at once, so the calls of a group arrive in the order in which they are made.
    pub fn call<T: DeserializeOwned>(&self, mut call: Call) -> impl Future<Output = io::Result<T>> + Send + use<T> {
        let (names, _named) = self.bodies.lock().strip(&mut call);
        let (_, reply) = self.send_numbered(|number| Outbound::Call(number, call, names));
        async move {
            let reply = reply.await.map_err(|_| io::Error::other("the link has broken"))?.map_err(io::Error::other)?;
            postcard::from_bytes(&reply).map_err(io::Error::other)
        }
    }

    /// Sends a body that later calls will have, unless the other end has it already.
    pub fn send_ahead(&self, body: &Bytes) -> Arc<BodyAhead> {
        let mut sent = self.bodies.lock();
        sent.find(body).unwrap_or_else(|| {
            let (number, reply) = self.send_numbered(|number| Outbound::KeepBody(number, body.clone()));
            let arrived = reply.map(|reply| reply.is_ok()).boxed().shared();
            let ahead = Arc::new(BodyAhead { number, body: body.clone(), arrived, outbound: self.outbound.clone() });
            sent.add(&ahead);
            ahead
        })
    }

    fn send_numbered(&self, message: impl FnOnce(u64) -> Outbound) -> (u64, oneshot::Receiver<Result<Bytes, String>>) {
        let (caller, reply) = oneshot::channel();
        let Some(calls) = &mut *self.calls.lock() else { return (0, reply) };
        calls.last += 1;
        calls.open.insert(calls.last, caller);
        _ = self.outbound.send(message(calls.last));
        (calls.last, reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::version::NEWEST_VERSION;
    use crate::trust::{Cookie, Purpose, Trust};

    /// The end that has dialled, and the other.
    async fn connection() -> (Stream, Stream) {
        let folder = tempfile::tempdir().unwrap();
        let trust = Trust::new(&Cookie::read_or_make_file(&folder.path().join(Cookie::FILE)).unwrap()).unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let accept = async { Ok(trust.accept(listener.accept().await?.0).await?.0) };
        tokio::try_join!(trust.dial(&address, "own", Purpose::Peer), accept).unwrap()
    }

    #[tokio::test]
    async fn another_version_of_the_protocol_is_refused_by_number() {
        let (newer, older) = (NEWEST_VERSION + 1, OLDEST_VERSION - 1);
        for (sent, refusal) in [
            (&[newer, newer][..], Some(format!("it speaks version {newer} of the protocol"))),
            (&[older], Some(format!("it speaks version {older} of the protocol"))),
            (&[newer, NEWEST_VERSION], None),
            (&[OLDEST_VERSION, older], None),
        ] {
            let ((near, far), own) = (connection().await, Hello { version: NEWEST_VERSION, ..Hello::default() });
            let (_open, mut writer) = frames::split(far);
            for version in sent {
                writer.send(version, || None).await.unwrap();
            }
            writer.send(&own, || None).await.unwrap();
            let error = greet(near, &own).await.err().map(|error| error.to_string());
            assert_eq!(error.as_deref().and_then(|text| text.split(',').next()), refusal.as_deref());
        }
    }

    #[tokio::test]
    async fn a_message_overtakes_only_the_large_ones_of_other_sequences() {
        const LARGE: usize = 3 << 20;
        // Each message's name is its sequences, and then its number.
        let sent = [("a1", 3 * LARGE), ("b2", LARGE), ("a3", 1), ("c4", 1), ("bd5", 1), ("d6", 1), ("e7", 1)];
        let message = |(name, size): (&str, usize)| (name.to_owned(), Bytes::from(name.repeat(size)));
        let (near, far) = connection().await;
        let ((_open, mut writer), (mut reader, _also_open)) = (frames::split(near), frames::split(far));
        let mut rest = sent[1..].iter().copied().map(message);
        let sequences = |(name, _): &(String, Bytes)| name.chars().filter(char::is_ascii_lowercase).collect();
        let read = async {
            let mut names = Vec::new();
            for _ in sent {
                let (name, body): (String, Bytes) = reader.next().await?;
                assert!(sent.iter().any(|&one| one.0 == name && message(one).1 == body), "{name}");
                names.push(name);
            }
            Ok(names.join(" "))
        };
        let write = writer.send_interleaved(message(sent[0]), || rest.next(), sequences);
        assert_eq!(tokio::try_join!(write, read).unwrap().1, "c4 e7 b2 bd5 d6 a1 a3");
    }

    #[tokio::test]
    async fn calls_wait_while_the_other_end_is_quiet() {
        let (near, far) = connection().await;
        let ((link, run), (mut reader, mut writer)) =
            (Link::new(frames::split(near), drop, |_| false), frames::split(far));
        tokio::time::sleep(HEARTBEAT_OVERDUE).await;
        let _reply = link.call::<()>(Call::Reports);
        tokio::spawn(run);
        let mut call = std::pin::pin!(async { while let Outbound::Heartbeat = reader.next().await.unwrap() {} });
        assert!(tokio::time::timeout(HEARTBEAT / 5, &mut call).await.is_err());
        writer.send(Inbound::Status(Status::default()), || None).await.unwrap();
        call.await;
    }
}
