//! Connections between nodes that behave as TCP's do: in order, late, and held up but not broken by a partition.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::sleep;

use crate::trust::{Dial, Purpose, Stream};

/// A writer waits while so many bytes have not been read.
const WINDOW: usize = 256 * 1024;
const RETRANSMIT: Duration = Duration::from_millis(200);

/// From one node to another.
type Way = (usize, usize);

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    now: Duration,
    /// Of every byte, each way.
    pub delay: Duration,
    /// Nothing arrives on these ways until they are taken out again.
    pub stalled: BTreeSet<Way>,
    /// The machines that are off. They answer nothing, not even that their connections have ended.
    pub off: BTreeSet<usize>,
    pub listeners: BTreeMap<usize, Box<dyn Fn(Stream) + Send>>,
    pipes: Vec<Arc<Mutex<Pipe>>>,
    /// How many bytes have arrived, which tells two runs apart.
    pub carried: usize,
}

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    way: Way,
    /// What has been written since the last tick.
    fresh: BytesMut,
    /// With when each piece arrives. An empty one ends the stream.
    on_the_way: VecDeque<(Duration, Bytes)>,
    arrived: BytesMut,
    unread: usize,
    is_closing: bool,
    has_ended: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

pub fn address(node: usize) -> String {
    format!("node:{node}")
}

impl Network {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl State {
    fn is_open(&self, way @ (from, to): Way) -> bool {
        !self.stalled.contains(&way) && !self.off.contains(&from) && !self.off.contains(&to)
    }

    pub fn advance(&mut self, now: Duration) {
        let mut pipes = std::mem::take(&mut self.pipes);
        pipes.retain(|pipe| {
            let pipe = &mut *pipe.lock();
            pipe.send(self.now + self.delay);
            while let Some((_, piece)) = pipe.on_the_way.pop_front_if(|(due, _)| *due <= now && self.is_open(pipe.way))
            {
                self.carried += piece.len();
                pipe.arrived.extend_from_slice(&piece);
                pipe.has_ended |= piece.is_empty();
                pipe.reader.take().into_iter().for_each(Waker::wake);
            }
            !pipe.has_ended
        });
        (self.pipes, self.now) = (pipes, now);
    }

    /// Ends the node's connections at once, and loses what is on its way.
    pub fn reset(&mut self, node: usize) {
        for pipe in &self.pipes {
            let pipe = &mut *pipe.lock();
            if pipe.way.0 == node || pipe.way.1 == node {
                pipe.fresh.clear();
                pipe.on_the_way.clear();
                pipe.is_closing = true;
            }
        }
    }

    fn connect(&mut self, (from, to): Way) -> (Socket, Socket) {
        let [there, back] = [(from, to), (to, from)].map(|way| Arc::new(Mutex::new(Pipe { way, ..Pipe::default() })));
        self.pipes.extend([there.clone(), back.clone()]);
        (Socket { input: back.clone(), output: there.clone() }, Socket { input: there, output: back })
    }
}

impl Pipe {
    fn send(&mut self, due: Duration) {
        if !self.fresh.is_empty() {
            self.on_the_way.push_back((due, self.fresh.split().freeze()));
        }
        if std::mem::take(&mut self.is_closing) {
            self.on_the_way.push_back((due, Bytes::new()));
        }
    }
}

/// One node's way to the others.
pub struct Dialler {
    pub network: Network,
    pub node: usize,
}

impl Dial for Dialler {
    fn dial<'a>(&'a self, address: &'a str, _: &'a str, _: Purpose) -> BoxFuture<'a, io::Result<Stream>> {
        let (from, to) = (self.node, address.trim_start_matches("node:").parse().unwrap());
        let dial = async move {
            // TCP's handshake and then TLS's.
            let delay = self.network.lock().delay;
            sleep(4 * delay).await;
            while ![(from, to), (to, from)].into_iter().all(|way| self.network.lock().is_open(way)) {
                sleep(RETRANSMIT).await;
            }
            let mut state = self.network.lock();
            state.listeners.get(&to).ok_or(ErrorKind::ConnectionRefused)?;
            let (near, far) = state.connect((from, to));
            state.listeners[&to](Box::new(far));
            Ok(Box::new(near) as Stream)
        };
        dial.boxed()
    }
}

struct Socket {
    input: Arc<Mutex<Pipe>>,
    output: Arc<Mutex<Pipe>>,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.output.lock().is_closing = true;
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let pipe = &mut *self.input.lock();
        if pipe.arrived.is_empty() && !pipe.has_ended {
            pipe.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let size = pipe.arrived.len().min(out.remaining());
        out.put_slice(&pipe.arrived[..size]);
        pipe.arrived.advance(size);
        pipe.unread -= size;
        pipe.writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let pipe = &mut *self.output.lock();
        let size = bytes.len().min(WINDOW - pipe.unread);
        if size == 0 && !bytes.is_empty() {
            pipe.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        pipe.fresh.extend_from_slice(&bytes[..size]);
        pipe.unread += size;
        Poll::Ready(Ok(size))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.output.lock().is_closing = true;
        Poll::Ready(Ok(()))
    }
}
