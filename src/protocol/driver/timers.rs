//! A connection's deadlines: heartbeats, the ack timeout, and the time allowed for a close.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use super::input::Pause;
use super::pipe::LINGER;
use super::protocol::{Phase, Protocol};
use crate::message::Millis;

/// How long a closing connection may go without taking any of its output.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that is not being read cannot be seen to hang up, since that comes after its unread bytes. So it is
/// sent a heartbeat this often, asked for or not. If it has gone, the second one fails.
const PROBE_EVERY: Duration = Duration::from_secs(2);
/// An ack deadline that is further off is looked at again after this many milliseconds.
const LONGEST_SLEEP: u64 = 86_400_000;

#[derive(Clone, Copy, Default)]
pub struct Heartbeats {
    /// One is sent when nothing has been written for this long.
    pub send_after: Option<Duration>,
    /// The client is taken for dead when nothing has been read for this long.
    pub dead_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Due {
    HangUp,
    Silence,
    AckTimeout,
    Heartbeat,
}

pub struct Timers {
    heartbeats: Heartbeats,
    /// `None` while the broker chooses not to read the client, which is no silence of the client's.
    heard_at: Option<Instant>,
    wrote_at: Instant,
    /// Since when back-pressure has kept all input waiting.
    held_since: Option<Instant>,
    hang_up_at: Option<Instant>,
    dismissed: bool,
    /// The connection's ack deadline, on both clocks.
    ack_deadline: Option<(Millis, Instant)>,
}

impl Timers {
    pub fn new(heartbeats: Heartbeats) -> Self {
        Self {
            heartbeats,
            heard_at: None,
            wrote_at: Instant::now(),
            held_since: None,
            hang_up_at: None,
            dismissed: false,
            ack_deadline: None,
        }
    }

    pub fn is_dismissed(&self) -> bool {
        self.dismissed
    }

    /// A stopping node does not wait for a slow client.
    pub fn dismiss(&mut self) {
        (self.dismissed, self.hang_up_at) = (true, Some(Instant::now() + LINGER));
    }

    /// The client has been heard, or has been kept waiting. Silence and probes count anew.
    pub fn note_input(&mut self) {
        (self.heard_at, self.held_since) = (None, None);
    }

    pub fn note_write(&mut self, now: Instant, pause: Option<Pause>) {
        self.wrote_at = now;
        // The client cannot be heard until it has read its replies, and it is doing so.
        self.heard_at.take_if(|_| pause == Some(Pause::Output));
        // A client that is still reading its way to the close gets time for that.
        self.hang_up_at.take_if(|_| !self.dismissed);
    }

    /// The earliest deadline.
    pub fn next(&mut self, protocol: &mut impl Protocol, now: Instant) -> Option<(Instant, Due)> {
        let (phase, is_idle) = (protocol.phase(), protocol.output().is_empty());
        if phase != Phase::Open {
            let allowed = if phase == Phase::Closed && is_idle { LINGER } else { CLOSE_TIMEOUT };
            return Some((*self.hang_up_at.get_or_insert(now + allowed), Due::HangUp));
        }
        self.heard_at = (protocol.pause() != Some(Pause::Broker)).then(|| self.heard_at.unwrap_or(now));
        let client = protocol.client();
        self.held_since = client.throttle.is_holding().then(|| self.held_since.unwrap_or(now));
        if client.ack_deadline != self.ack_deadline.map(|(due, _)| due) {
            let left = |due: Millis| Duration::from_millis(due.0.saturating_sub(Millis::now().0).min(LONGEST_SLEEP));
            self.ack_deadline = client.ack_deadline.map(|due| (due, now + left(due)));
        }
        let silence = self.heard_at.zip(self.heartbeats.dead_after).map(|(heard, limit)| heard + limit);
        let heartbeat = self.heartbeats.send_after.map(|idle| self.wrote_at + idle);
        let probe = self.held_since.map(|since| since.max(self.wrote_at) + PROBE_EVERY);
        let deadlines = [
            (silence, Due::Silence),
            (self.ack_deadline.map(|(_, at)| at), Due::AckTimeout),
            (heartbeat.into_iter().chain(probe).min().filter(|_| is_idle), Due::Heartbeat),
        ];
        deadlines.into_iter().filter_map(|(at, due)| Some((at?, due))).min_by_key(|&(at, _)| at)
    }

    pub fn forget_ack_deadline(&mut self) {
        self.ack_deadline = None;
    }
}

/// Has the task woken by `deadline`. Returns whether the timer has rung already.
pub fn poll_sleep(mut timer: Pin<&mut Sleep>, deadline: Instant, now: Instant, context: &mut Context<'_>) -> bool {
    // A timer that rings early costs one pass of the loop, which is less than moving it for every read and write.
    if timer.is_elapsed() || timer.deadline() <= now || deadline < timer.deadline() {
        timer.as_mut().reset(deadline);
    }
    timer.poll(context).is_ready()
}
