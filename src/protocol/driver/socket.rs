//! A connection's task.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;

use super::input::Input;
use super::pipe::{MAX_READ, Pipe};
use super::protocol::{Cause, Phase, Protocol};
use super::timers::{Due, Heartbeats, Timers, poll_sleep};
use crate::client::Subscriber;

/// A read and the copies made of it fit in a core's cache. It is also less than a consumer may write in one pass, so
/// a node that is short of CPU empties its queues before it fills them.
const READ_SIZE: usize = 64 * 1024;
/// Under back-pressure, a read is likely to be kept instead of used, and so is small.
const CONGESTED_READ_SIZE: usize = 16 * 1024;
/// After moving this much a task lets every other one run.
const FAIR_SHARE: usize = 64 * 1024;
/// What a pass counts for when it moves no bytes.
const IDLE_PASS: usize = 512;

pub struct Driver<P> {
    pipe: Pipe,
    protocol: P,
    input: Input,
    input_ended: bool,
    /// Whether the client has left after a goodbye, which waits in the input. The output is then dropped.
    has_left: bool,
    timers: Timers,
}

impl<P: Protocol> Driver<P> {
    /// `input` is what the client has sent after its handshake. The box keeps the task's own state small.
    pub fn new(pipe: Pipe, protocol: P, input: Vec<u8>, heartbeats: Heartbeats) -> Box<Self> {
        Box::new(Self {
            pipe,
            protocol,
            input: Input::new(input),
            input_ended: false,
            has_left: false,
            timers: Timers::new(heartbeats),
        })
    }

    /// Serves the connection until it ends. Cancelling `stop` closes it.
    pub async fn run(mut self: Box<Self>, stop: CancellationToken) {
        self.protocol.client().throttle.refresh();
        self.input.retry(&mut self.protocol);
        let broken = self.serve(&stop).await.map_err(|error| self.end(Cause::WriteFailed(error))).is_err();
        if self.protocol.has_deferred() {
            Box::pin(self.protocol.run_deferred(&stop)).await;
        }
        if broken || self.protocol.phase() == Phase::Ended {
            self.pipe.abort();
        } else {
            Box::pin(self.pipe.hang_up(&[])).await;
        }
    }

    async fn serve(&mut self, stop: &CancellationToken) -> io::Result<()> {
        let (mut timer, mut stopped, mut moved) = (pin!(tokio::time::sleep(Duration::ZERO)), pin!(stop.cancelled()), 0);
        while !self.is_finished() {
            moved += poll_fn(|context| {
                let stops = !self.timers.is_dismissed() && stopped.as_mut().poll(context).is_ready();
                if !stops {
                    return self.pass(timer.as_mut(), context);
                } else if P::READS_BEFORE_DISMISSAL {
                    _ = self.pass(timer.as_mut(), context)?;
                }
                self.end(Cause::Dismissed);
                self.timers.dismiss();
                Poll::Ready(Ok(0))
            })
            .await?;
            if self.protocol.has_deferred() {
                Box::pin(self.protocol.run_deferred(stop)).await;
                self.timers.note_input();
                // At once, since the next read may defer more work and so forbid writing again.
                moved += poll_fn(|context| Poll::Ready(self.write(context, 0, Instant::now()))).await?;
            }
            if moved >= FAIR_SHARE {
                moved = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    fn end(&mut self, cause: Cause) {
        let client = self.protocol.client();
        match &cause {
            Cause::Dismissed => client.note_end(client.close_reason()),
            cause => client.note_end(cause),
        }
        self.protocol.end(cause);
    }

    fn is_finished(&mut self) -> bool {
        match self.protocol.phase() {
            Phase::Open | Phase::Closing => false,
            Phase::Closed => self.protocol.output().is_empty() && (self.input_ended || !P::CLIENT_HANGS_UP),
            Phase::Ended => true,
        }
    }

    /// Reads once and writes once. Ready with about how much it has done, if there may be more to do.
    fn pass(&mut self, timer: Pin<&mut Sleep>, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.protocol.client().throttle.refresh();
        let resumed = self.protocol.pause().is_some() && self.input.retry(&mut self.protocol);
        let read = self.read(context);
        if resumed || read > 0 {
            self.timers.note_input();
        }
        let mut busy = self.protocol.poll(context) || resumed;
        if self.protocol.client().inbox.take_interrupt() {
            Subscriber::answer_inquiries(&self.protocol.client().listed().clone(), &self.protocol.subscribers());
        }
        let now = Instant::now();
        let moved = read + self.write(context, read, now)?;
        let done = Poll::Ready(Ok(if moved == 0 { IDLE_PASS } else { moved }));
        if self.is_finished() || self.protocol.has_deferred() {
            return done;
        }
        busy |= self.protocol.client().throttle.poll(context) || moved > 0;
        match self.timers.next(&mut self.protocol, now) {
            Some((deadline, due)) if deadline <= now => self.expire(due)?,
            _ if busy => {}
            Some((deadline, _)) if poll_sleep(timer, deadline, now, context) => {}
            _ if !self.protocol.client().inbox.sleep(context.waker()) => {}
            _ => {
                self.protocol.shrink();
                return Poll::Pending;
            }
        }
        done
    }

    fn read(&mut self, context: &mut Context<'_>) -> usize {
        if self.input_ended || self.protocol.pause().is_some() {
            return 0;
        }
        let most = match self.protocol.client() {
            client if client.throttle.is_under_pressure() => CONGESTED_READ_SIZE,
            // In the middle of a large message, fewer system calls matter more.
            client if client.reserved_memory() > READ_SIZE / 2 => MAX_READ,
            _ => READ_SIZE,
        };
        match self.pipe.poll_read(context, most, |fresh| self.input.feed(fresh, &mut self.protocol)) {
            Poll::Ready(Ok(size)) => return size,
            Poll::Ready(Err(error)) => {
                self.input_ended = true;
                self.end(Cause::InputEnded(error));
            }
            Poll::Pending => {}
        }
        0
    }

    /// `read` is counted along with what is written.
    fn write(&mut self, context: &mut Context<'_>, read: usize, now: Instant) -> io::Result<usize> {
        let mut written = 0;
        if !self.has_left {
            written =
                self.write_output(context).or_else(|error| self.find_goodbye(context).then_some(0).ok_or(error))?;
        }
        if self.has_left {
            self.protocol.output().clear();
        }
        if written > 0 || self.has_left {
            self.timers.note_write(now, self.protocol.pause());
        }
        let unwritten = self.protocol.output().len();
        let client = self.protocol.client();
        client.reopen_window(unwritten);
        if read + written > 0 {
            client.count_bytes(read, written);
        }
        Ok(written)
    }

    fn write_output(&mut self, context: &mut Context<'_>) -> io::Result<usize> {
        let written = if self.protocol.may_write() { self.pipe.write(context, self.protocol.output())? } else { 0 };
        self.pipe.flush(context)?;
        Ok(written)
    }

    /// After a write has failed. What the client had sent before it left can still be read.
    #[cold]
    fn find_goodbye(&mut self, context: &mut Context<'_>) -> bool {
        if self.protocol.client().throttle.is_holding() {
            _ = self.pipe.poll_read(context, MAX_READ, |rest| self.input.keep(rest));
            self.has_left = P::has_goodbye(self.input.kept());
        }
        self.has_left
    }

    fn expire(&mut self, due: Due) -> io::Result<()> {
        match due {
            Due::HangUp => return Err(io::ErrorKind::TimedOut.into()),
            Due::Silence => self.end(Cause::Silent),
            Due::Heartbeat => self.protocol.send_heartbeat(),
            Due::AckTimeout => {
                self.timers.forget_ack_deadline();
                self.protocol.client().ack_deadline = None;
                self.protocol.check_ack_timeouts();
            }
        }
        Ok(())
    }
}
