//! A connection's task: it moves bytes between the socket and the connection's state, and keeps its time.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::frame::{Decoder, Frame};
use crate::broker::BackPressure;
use crate::message::Millis;
use crate::transport::{LINGER, Pipe, SHARE};

/// How long a closed connection may take over its last receipts.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that is not being read cannot be seen to hang up, but a heartbeat to it will fail.
const PROBE_EVERY: Duration = Duration::from_secs(2);

pub struct Heartbeats {
    pub send: Option<Duration>,
    pub receive: Option<Duration>,
}

pub struct Socket {
    pipe: Pipe,
    decoder: Decoder,
    connection: Connection,
    heartbeats: Heartbeats,
    heard: Instant,
    wrote: Instant,
    /// A frame that waits for pressure to end, and that end.
    held: Option<(Frame, BoxFuture<'static, ()>)>,
    hang_up_at: Option<Instant>,
}

impl Socket {
    pub fn new(pipe: Pipe, decoder: Decoder, connection: Connection, heartbeats: Heartbeats) -> Self {
        let (heard, wrote) = (Instant::now(), Instant::now());
        Self { pipe, decoder, connection, heartbeats, heard, wrote, held: None, hang_up_at: None }
    }

    pub async fn drive(mut self, stop: CancellationToken) {
        let (mut timer, mut stop, mut moved) = (pin!(tokio::time::sleep(Duration::ZERO)), pin!(stop.cancelled()), 0);
        let mut stopping = false;
        while !self.connection.is_done() {
            let turn = poll_fn(|context| {
                if !stopping && stop.as_mut().poll(context).is_ready() {
                    (stopping, self.hang_up_at) = (true, Some(Instant::now() + LINGER));
                    if self.connection.is_open {
                        self.connection.fail(self.connection.presence.connection.close_reason().into());
                    }
                }
                self.turn(timer.as_mut(), context)
            });
            match turn.await {
                Ok(bytes) => moved += bytes,
                Err(reason) => return self.lose(&reason),
            }
            if moved >= SHARE {
                moved = 0;
                tokio::task::yield_now().await;
            }
        }
        self.pipe.hang_up(&[]).await;
    }

    fn lose(&mut self, reason: &io::Error) {
        if self.connection.is_open {
            tracing::warn!(peer = %self.connection.presence.connection.client.peer, %reason, "STOMP connection lost");
            self.connection.close();
        }
    }

    /// Ready with the bytes moved if there may be more to do, or with why it is over.
    fn turn(&mut self, timer: Pin<&mut Sleep>, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut busy = self.take_frames(context);
        let read = if self.is_listening() { self.read(context) } else { 0 };
        busy |= self.take_frames(context);
        busy |= self.connection.poll(context);
        let written = self.write(context)?;
        if read + written > 0 {
            let (listed, now) = (&self.connection.presence.connection, Millis::now());
            listed.received.add(now, read as i64);
            listed.sent.add(now, written as i64);
        }
        busy |= self.poll_timer(timer, context)? || read + written > 0 || self.connection.is_done();
        if busy || !self.connection.inbox.sleep(context.waker()) {
            Poll::Ready(Ok(read + written))
        } else {
            Poll::Pending
        }
    }

    fn is_listening(&self) -> bool {
        let connection = &self.connection;
        connection.is_open && self.held.is_none() && !connection.is_waiting() && !connection.is_unread()
    }

    /// Returns whether there were any.
    fn take_frames(&mut self, context: &mut Context<'_>) -> bool {
        let relieved = self.held.take_if(|(_, relief)| relief.poll_unpin(context).is_ready());
        let (mut in_hand, mut any) = (relieved.map(|(frame, _)| frame), false);
        while in_hand.is_some() || self.is_listening() {
            match in_hand.take().map_or_else(|| self.decoder.take_frame(), |frame| Ok(Some(frame))) {
                Ok(None) => break,
                Ok(Some(frame)) => self.offer(frame),
                Err(error) => self.connection.fail(error.into()),
            }
            any = true;
        }
        any
    }

    fn offer(&mut self, frame: Frame) {
        let Connection { session, presence, is_open: true, .. } = &self.connection else { return };
        if frame.command == "SEND" {
            session.broker.watch_resources();
            let pressure = session.broker.pressure();
            presence.connection.set_blocked(matches!(pressure, Some(BackPressure::Alarm(_))));
            if let Some(pressure) = pressure {
                let broker = session.broker.clone();
                self.held = Some((frame, async move { broker.outlast(pressure).await }.boxed()));
                return;
            }
        }
        self.connection.take(frame);
    }

    fn read(&mut self, context: &mut Context<'_>) -> usize {
        let mut size = 0;
        let read = self.pipe.poll_read(context, |bytes| {
            (size, self.heard) = (bytes.len(), Instant::now());
            self.decoder.feed(bytes);
        });
        // It may only have stopped writing, so it still gets its receipts.
        if let Poll::Ready(Err(reason)) = read {
            self.lose(&reason);
        }
        size
    }

    fn write(&mut self, context: &mut Context<'_>) -> io::Result<usize> {
        let mut written = 0;
        while let Some(bytes) = self.connection.output.front().filter(|_| written < 2 * SHARE)
            && let size @ 1.. = self.pipe.write(context, bytes)?
        {
            (self.wrote, written) = (Instant::now(), written + size);
            // The client cannot be heard until it has read its replies, and it is doing so.
            if self.connection.is_unread() {
                self.heard = self.wrote;
            }
            self.connection.wrote(size);
        }
        self.pipe.flush(context)?;
        Ok(written)
    }

    /// Returns whether something was due.
    fn poll_timer(&mut self, mut timer: Pin<&mut Sleep>, context: &mut Context<'_>) -> io::Result<bool> {
        let (now, connection) = (Instant::now(), &mut self.connection);
        if !connection.is_open {
            self.hang_up_at.get_or_insert(now + CLOSE_TIMEOUT);
        }
        // A client that the broker has chosen not to read is not silent.
        let unheard = self.held.is_some() || connection.is_waiting() || !connection.is_open;
        if unheard {
            self.heard = now;
        }
        let every =
            self.heartbeats.send.map(|period| period / 2).into_iter().chain(self.held.as_ref().map(|_| PROBE_EVERY));
        let beat_at =
            every.min().filter(|_| connection.is_open && connection.output.is_empty()).map(|idle| self.wrote + idle);
        let dead_at = self.heartbeats.receive.map(|period| self.heard + 2 * period + period / 2);
        let left = |due: Millis| Duration::from_millis(due.0.saturating_sub(Millis::now().0).min(86_400_000));
        let settlement_at = connection.ack_deadline.map(|due| now + left(due));

        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        if is_due(self.hang_up_at) {
            return Err(io::ErrorKind::TimedOut.into());
        } else if is_due(dead_at) {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "missed heartbeats from the client"));
        } else if is_due(settlement_at) {
            connection.check_ack_timeout(Millis::now());
        } else if is_due(beat_at) {
            connection.output.heartbeat();
        } else {
            // While frames are held, the timer also keeps `heard` fresh for the moment that they are let go.
            let refresh_at = self.heartbeats.receive.filter(|_| unheard).map(|period| now + period);
            let times = [self.hang_up_at, beat_at, dead_at, settlement_at, refresh_at];
            let Some(due) = times.into_iter().flatten().min() else { return Ok(false) };
            // A timer that is early costs one turn, which is less than moving it for every read and write.
            if timer.is_elapsed() || timer.deadline() <= now || due < timer.deadline() {
                timer.as_mut().reset(due);
            }
            return Ok(timer.poll(context).is_ready());
        }
        Ok(true)
    }
}
