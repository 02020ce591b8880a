//! Holds a connection's publishes back while the broker is under pressure, and tells the client of alarms.

use super::link::Link;
use crate::broker::BackPressure;
use crate::resources::Alarms;
use crate::wire::{Frame, FrameKind, Method, MethodId};

/// What a connection may publish while the disk is behind, so that a quiet one does not notice.
const CONGESTED_ALLOWANCE: usize = 16 * 1024;

#[derive(Default)]
pub struct Throttle {
    /// As of the read in hand.
    pressure: Option<BackPressure>,
    /// What has been sent since the disk fell behind.
    overdraft: usize,
    /// Whether a publish waits for an alarm to clear.
    blocked: bool,
}

impl Throttle {
    /// Comes before each run of frames.
    pub fn refresh(&mut self, link: &mut Link) {
        self.pressure = link.session.broker.pressure();
        self.overdraft *= usize::from(self.pressure.is_some());
        if self.blocked && !matches!(self.pressure, Some(BackPressure::Alarm(_))) {
            self.blocked = false;
            link.presence.connection.set_blocked(false);
            notify(link, Method::ConnectionUnblocked {});
        }
    }

    #[inline]
    pub fn count(&mut self, bytes: usize) {
        self.overdraft += if self.pressure.is_some() { bytes } else { 0 };
    }

    /// What this frame has to wait out. A message that has begun is let in whole, since half of one is never freed.
    #[inline]
    pub fn holds(&mut self, frame: &Frame<'_>, link: &mut Link) -> Option<BackPressure> {
        let publishes = frame.is_method(MethodId::BASIC_PUBLISH);
        if publishes || frame.kind == FrameKind::Body {
            link.session.broker.watch_resources();
        }
        match self.pressure.filter(|_| publishes)? {
            BackPressure::Congestion if self.overdraft <= CONGESTED_ALLOWANCE && !link.session.broker.is_paused() => {
                return None;
            }
            BackPressure::Alarm(alarms) if !self.blocked => self.block(alarms, link),
            _ => {}
        }
        self.pressure
    }

    #[cold]
    fn block(&mut self, alarms: Alarms, link: &mut Link) {
        self.blocked = true;
        link.presence.connection.set_blocked(true);
        notify(link, Method::ConnectionBlocked { reason: &alarms.to_string() });
    }
}

fn notify(link: &mut Link, method: Method<'_>) {
    if link.client.can("connection.blocked") {
        link.output.method(0, method);
    }
}
