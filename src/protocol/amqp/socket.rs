//! A connection's task: it moves bytes between the socket and the connection's state, and keeps its time.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Pause, Phase};
use super::handshake::Opened;
use super::input::Input;
use crate::broker::BackPressure;
use crate::message::Millis;
use crate::transport::Transport;

/// A read and the copies made of it fit in a core's cache. It is also less than a consumer may write in its turn, so
/// a node that is short of CPU empties its queues before it fills them.
const READ_SIZE: usize = 64 * 1024;
/// In the middle of a large message, fewer system calls matter more.
const LARGE_READ_SIZE: usize = 256 * 1024;
/// Under pressure, a read is likely to be kept instead of used, and so is small.
const CONGESTED_READ_SIZE: usize = 16 * 1024;
/// After moving this much a task lets every other socket have a turn.
const FAIR_SHARE: usize = 64 * 1024;
/// How long a client has to answer `connection.close`, and how long to hang up after `close-ok`.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(1);
/// A client that is not being read cannot be seen to hang up, since that comes after its unread bytes. So it is
/// sent a heartbeat this often, asked for or not. If it has gone, the second one fails.
const PROBE_EVERY: Duration = Duration::from_secs(2);

thread_local! {
    static READ_BUFFER: RefCell<Box<[MaybeUninit<u8>]>> = RefCell::new(Box::new_uninit_slice(LARGE_READ_SIZE));
}

/// Looked at twice in each interval.
struct Heartbeat {
    period: Duration,
    next: Instant,
    /// Whether anything but a heartbeat was written in this period, and whether a heartbeat is about to be.
    wrote: bool,
    beating: bool,
    /// For how many periods nothing has been heard.
    silent: u8,
}

struct Socket {
    transport: Box<dyn Transport>,
    connection: Connection,
    input: Input,
    input_ended: bool,
    /// Whether the transport may still hold written bytes back, as TLS does.
    unflushed: bool,
    heartbeat: Option<Heartbeat>,
    hang_up_at: Option<Instant>,
    stopping: bool,
    /// The connection's next deadline for a settlement, on both clocks.
    ack_deadline: Option<(Millis, Instant)>,
    /// The pressure that the connection waits out, and its end.
    relief: Option<(BackPressure, BoxFuture<'static, ()>)>,
    probe_at: Option<Instant>,
}

pub async fn drive(transport: Box<dyn Transport>, Opened { link, input }: Opened, stop: CancellationToken) {
    let period = Duration::from_millis(u64::from(link.client.heartbeat) * 500);
    let heartbeat = (!period.is_zero()).then(|| Heartbeat {
        period,
        next: Instant::now() + period,
        wrote: false,
        beating: false,
        silent: 0,
    });
    let (connection, input) = (Connection::new(link), Input::new(input));
    let (input_ended, unflushed, hang_up_at, stopping, ack_deadline, relief, probe_at) = Default::default();
    let mut socket = Socket {
        transport,
        connection,
        input,
        input_ended,
        unflushed,
        heartbeat,
        hang_up_at,
        stopping,
        ack_deadline,
        relief,
        probe_at,
    };
    socket.input.retry(&mut socket.connection);
    let (mut timer, mut stop, mut moved) = (pin!(tokio::time::sleep(Duration::ZERO)), pin!(stop.cancelled()), 0);
    loop {
        let turn = poll_fn(|context| {
            if !socket.stopping && stop.as_mut().poll(context).is_ready() {
                socket.stop();
            }
            socket.turn(timer.as_mut(), context)
        });
        match turn.await {
            Ok(bytes) => moved += bytes,
            Err(reason) => {
                socket.connection.lost(&reason);
                // A TLS client takes an end that is not announced for an attack.
                _ = socket.transport.shutdown().now_or_never();
                return;
            }
        }
        if moved >= FAIR_SHARE {
            moved = 0;
            tokio::task::yield_now().await;
        }
    }
}

impl Socket {
    fn stop(&mut self) {
        self.connection.dismiss();
        (self.stopping, self.hang_up_at) = (true, Some(Instant::now() + LINGER));
    }

    /// Reads once and writes once. Ready with the bytes moved if there may be more to do, or with why it is over.
    fn turn(&mut self, timer: Pin<&mut Sleep>, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let resumed = self.connection.is_paused() && self.input.retry(&mut self.connection);
        let read = self.read(context);
        let advanced = self.connection.poll(context);
        let written = self.write(context)?;
        if read + written > 0 {
            self.connection.count_bytes(read, written);
        }
        let ended = self.input_ended && !self.connection.has_frames_in_hand() && written == 0;
        if ended || self.connection.phase == Phase::Ended {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the client hung up")));
        }
        self.probe_at.take_if(|_| resumed || read > 0);
        let busy = resumed || advanced || read + written > 0;
        if self.poll_timer(timer, context)?
            || busy
            || self.poll_relief(context)
            || !self.connection.sleep(context.waker())
        {
            return Poll::Ready(Ok(read + written));
        }
        Poll::Pending
    }

    fn read(&mut self, context: &mut Context<'_>) -> usize {
        if self.input_ended || self.connection.is_paused() {
            return 0;
        }
        READ_BUFFER.with_borrow_mut(|buffer| {
            let size = match self.connection.broker().pressure() {
                Some(_) => CONGESTED_READ_SIZE,
                None if self.connection.unfinished_bytes() > READ_SIZE / 2 => LARGE_READ_SIZE,
                None => READ_SIZE,
            };
            let mut buffer = ReadBuf::uninit(&mut buffer[..size]);
            match Pin::new(&mut self.transport).poll_read(context, &mut buffer) {
                Poll::Pending => {}
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() => {
                    self.heartbeat.iter_mut().for_each(|heartbeat| heartbeat.silent = 0);
                    self.input.feed(buffer.filled(), &mut self.connection);
                }
                Poll::Ready(_) => self.input_ended = true,
            }
            buffer.filled().len()
        })
    }

    fn write(&mut self, context: &mut Context<'_>) -> io::Result<usize> {
        let (output, mut written) = (self.connection.output(), 0);
        if !output.is_empty() {
            let mut slices = [IoSlice::new(&[]); 64];
            let count = slices.iter_mut().zip(output.slices()).map(|(slot, slice)| *slot = slice).count();
            let transport = Pin::new(&mut self.transport);
            let result = match &slices[..count] {
                [only] => transport.poll_write(context, only),
                several => transport.poll_write_vectored(context, several),
            };
            if let Poll::Ready(result) = result {
                written = result?;
                self.unflushed = true;
                self.note_write();
                self.connection.wrote(written);
            }
        }
        if self.unflushed {
            self.unflushed = Pin::new(&mut self.transport).poll_flush(context)?.is_pending();
        }
        Ok(written)
    }

    fn note_write(&mut self) {
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.wrote = !std::mem::take(&mut heartbeat.beating);
            // The client cannot be heard until it has read its replies, and it is doing so.
            heartbeat.silent *= u8::from(self.connection.pause != Some(Pause::Output));
        }
        // A client that is still reading its way to the close frame gets time for that.
        self.hang_up_at.take_if(|_| !self.stopping);
    }

    /// Returns whether publishers that were paused may go on.
    fn poll_relief(&mut self, context: &mut Context<'_>) -> bool {
        let pressure = self.connection.pressure();
        if pressure != self.relief.as_ref().map(|(awaited, _)| *awaited) {
            let broker = self.connection.broker().clone();
            self.relief = pressure.map(|pressure| (pressure, async move { broker.outlast(pressure).await }.boxed()));
        }
        self.relief.take_if(|(_, relief)| relief.poll_unpin(context).is_ready()).is_some()
    }

    /// Returns whether something was due.
    fn poll_timer(&mut self, mut timer: Pin<&mut Sleep>, context: &mut Context<'_>) -> io::Result<bool> {
        if self.connection.phase != Phase::Open {
            let done = self.connection.phase == Phase::Closed && self.connection.output().is_empty();
            self.hang_up_at.get_or_insert_with(|| Instant::now() + if done { LINGER } else { CLOSE_TIMEOUT });
            self.heartbeat = None;
        }
        if self.connection.ack_deadline != self.ack_deadline.map(|(due, _)| due) {
            let left = |due: Millis| Duration::from_millis(due.0.saturating_sub(Millis::now().0).min(86_400_000));
            self.ack_deadline = self.connection.ack_deadline.map(|due| (due, Instant::now() + left(due)));
        }
        self.probe_at =
            self.connection.pressure().map(|_| self.probe_at.unwrap_or_else(|| Instant::now() + PROBE_EVERY));
        let next_beat = self.heartbeat.as_ref().map(|beat| beat.next);
        let times = [self.hang_up_at, next_beat, self.ack_deadline.map(|(_, at)| at), self.probe_at];
        let Some(due) = times.into_iter().flatten().min() else { return Ok(false) };
        if timer.deadline() != due {
            timer.as_mut().reset(due);
        }
        if timer.poll(context).is_pending() {
            return Ok(false);
        }
        if self.hang_up_at == Some(due) {
            return Err(io::ErrorKind::TimedOut.into());
        } else if self.ack_deadline.take_if(|(_, at)| *at == due).is_some() {
            self.connection.check_ack_timeout(Millis::now());
        } else if self.probe_at.take_if(|at| *at == due).is_some() {
            if self.connection.output().is_empty() {
                self.connection.send_heartbeat();
            }
        } else {
            self.beat()?;
        }
        Ok(true)
    }

    fn beat(&mut self) -> io::Result<()> {
        let Some(heartbeat) = &mut self.heartbeat else { return Ok(()) };
        heartbeat.next = Instant::now() + heartbeat.period;
        // A client that the broker has chosen not to read is not silent. If it has died, a heartbeat will fail.
        let unread =
            matches!(self.connection.pause, Some(Pause::BackPressure(_) | Pause::Channels | Pause::Forwarding));
        heartbeat.silent = if unread { 0 } else { heartbeat.silent + 1 };
        if heartbeat.silent > 4 {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "missed heartbeats from the client"));
        }
        if !std::mem::take(&mut heartbeat.wrote) && self.connection.output().is_empty() {
            heartbeat.beating = true;
            self.connection.send_heartbeat();
        }
        Ok(())
    }
}
