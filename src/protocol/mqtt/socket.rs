//! A connection's task: it moves bytes between the socket and the connection's state, and keeps its time.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, End, Pause};
use super::fault::Reason;
use crate::broker::BackPressure;
use crate::transport::{Pipe, SHARE};

/// What a turn counts for, besides the bytes that it moves.
const TURN: usize = 512;

pub struct Socket {
    pipe: Pipe,
    connection: Connection,
    kept: Kept,
    heard_at: Instant,
    /// The pressure that the connection waits out, and its end.
    relief: Option<(BackPressure, BoxFuture<'static, ()>)>,
}

/// What could not be used at once: the start of a packet, or the rest of a read during a pause.
#[derive(Default)]
struct Kept {
    bytes: Vec<u8>,
    /// How much of that has been used.
    start: usize,
}

impl Kept {
    /// Returns how much the connection has used.
    fn offer(&mut self, connection: &mut Connection) -> Result<usize, End> {
        let used = connection.receive(&self.bytes[self.start..])?;
        self.start += used;
        if self.start == self.bytes.len() {
            *self = Self::default();
        } else if used > 0 && connection.pause.is_none() {
            *self = Self { bytes: self.bytes[self.start..].to_vec(), start: 0 };
        }
        Ok(used)
    }

    /// Returns the size of `fresh`.
    fn feed(&mut self, fresh: &[u8], connection: &mut Connection) -> Result<usize, End> {
        if self.bytes.is_empty() {
            self.bytes = fresh[connection.receive(fresh)?..].to_vec();
        } else {
            self.bytes.extend_from_slice(fresh);
            self.offer(connection)?;
        }
        Ok(fresh.len())
    }
}

impl Socket {
    /// `input` is what has followed the CONNECT.
    pub fn new(pipe: Pipe, connection: Connection, input: Vec<u8>) -> Self {
        Self { pipe, connection, kept: Kept { bytes: input, start: 0 }, heard_at: Instant::now(), relief: None }
    }

    pub async fn drive(&mut self, stop: &CancellationToken) -> End {
        let (mut timer, mut stopped, mut moved) = (pin!(tokio::time::sleep(Duration::ZERO)), pin!(stop.cancelled()), 0);
        loop {
            let turn = poll_fn(|context| {
                let stopping = stopped.as_mut().poll(context).is_ready();
                // One more turn even so: a client that has just connected anew may have said goodbye here.
                match self.turn(timer.as_mut(), context) {
                    Poll::Ready(Ok(_)) | Poll::Pending if stopping => Poll::Ready(Err(self.connection.dismissal())),
                    turn => turn,
                }
            });
            match turn.await {
                Ok(bytes) => moved += bytes,
                Err(end) => return end,
            }
            if self.connection.has_chore() {
                if let Err(fault) = Box::pin(self.connection.do_chores(stop)).await {
                    return fault.into();
                }
                self.heard_at = Instant::now();
            }
            if moved >= SHARE {
                moved = 0;
                tokio::task::yield_now().await;
            }
        }
    }

    pub async fn close(mut self: Box<Self>, end: End) {
        self.connection.end(&end).await;
        self.pipe.hang_up(self.connection.output.unsent()).await;
    }

    /// Reads once and writes once. Ready with about how much was done if there may be more to do.
    fn turn(&mut self, timer: Pin<&mut Sleep>, context: &mut Context<'_>) -> Poll<Result<usize, End>> {
        let used = self.kept.offer(&mut self.connection)?;
        let read = if self.connection.pause.is_none() { self.read(context)? } else { 0 };
        let advanced = self.connection.poll(context)?;
        let written = if self.connection.unsaved { 0 } else { self.write(context).map_err(|_| End::Lost)? };
        if read + used > 0 || written > 0 && self.connection.pause == Some(Pause::Output) {
            self.heard_at = Instant::now();
        }
        if used + read + written > 0 || advanced || self.connection.has_chore() {
            self.connection.count_bytes(read, written);
            return Poll::Ready(Ok(read + written + TURN));
        }
        self.poll_keep_alive(timer, context)?;
        if self.poll_relief(context) || !self.connection.sleep(context.waker()) {
            return Poll::Ready(Ok(0));
        }
        Poll::Pending
    }

    fn read(&mut self, context: &mut Context<'_>) -> Result<usize, End> {
        match self.pipe.poll_read(context, |fresh| self.kept.feed(fresh, &mut self.connection)) {
            Poll::Pending => Ok(0),
            Poll::Ready(read) => read.unwrap_or(Err(End::Lost)),
        }
    }

    fn write(&mut self, context: &mut Context<'_>) -> std::io::Result<usize> {
        let (output, mut written) = (&mut self.connection.output, 0);
        if !output.unsent().is_empty() {
            written = self.pipe.write(context, output.unsent())?;
            output.advance(written);
        }
        self.pipe.flush(context)?;
        Ok(written)
    }

    /// The timer is moved only when it rings, so a busy connection does not set it for every packet.
    fn poll_keep_alive(&mut self, mut timer: Pin<&mut Sleep>, context: &mut Context<'_>) -> Result<(), End> {
        let seconds = self.connection.keep_alive();
        // A client that the broker has chosen not to read is not silent, unless it does not read either.
        if seconds == 0 || self.connection.pause.is_some_and(|pause| pause != Pause::Output) {
            return Ok(());
        }
        while timer.as_mut().poll(context).is_ready() {
            let due = self.heard_at + Duration::from_millis(u64::from(seconds) * 1500);
            if due <= Instant::now() {
                let why =
                    format_args!("the client has been silent for longer than its keep-alive of {seconds} s allows");
                return Err(Reason::KeepAliveTimeout.because(why).into());
            }
            timer.as_mut().reset(due);
        }
        Ok(())
    }

    /// Returns whether a publisher that was paused may go on.
    fn poll_relief(&mut self, context: &mut Context<'_>) -> bool {
        let pressure =
            if let Some(Pause::BackPressure(pressure)) = self.connection.pause { Some(pressure) } else { None };
        if pressure != self.relief.as_ref().map(|(awaited, _)| *awaited) {
            let broker = self.connection.broker().clone();
            self.relief = pressure.map(|pressure| (pressure, async move { broker.outlast(pressure).await }.boxed()));
        }
        self.relief.take_if(|(_, relief)| relief.poll_unpin(context).is_ready()).is_some()
    }
}
