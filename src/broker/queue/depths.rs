//! How much a queue holds, in the short form that is kept for when its node cannot be asked.

use serde::{Deserialize, Serialize};

use super::Queue;
use super::observe::Counts;
use super::queries::Report;
use super::role::Serving;
use crate::broker::delay;
use crate::metrics::{Readings, Stat};
use crate::queue::KeptMark;

/// The fields are those of [`Counts`]. It is stored as JSON, and sent between nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Depths {
    ready: u64,
    unacked: u64,
    delayed: u64,
    dead_letters: u64,
    consumers: usize,
    bytes: u64,
}

/// How far a queue's [counts](Queue::counts) can be trusted.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    Current,
    /// The last that are known. Only those that [`Depths`] has are meant.
    Stale,
    /// None is meant.
    Unknown,
}

impl Depths {
    fn of(Counts { ready, unacked, delayed, dead_letters, consumers, bytes, .. }: Counts) -> Self {
        Self { ready, unacked, delayed, dead_letters, consumers, bytes }
    }

    pub fn messages(&self) -> u64 {
        self.ready + self.unacked + self.delayed + self.dead_letters
    }

    fn into_report(self) -> Report {
        let Self { ready, unacked, delayed, dead_letters, consumers, bytes } = self;
        let counts = Counts { ready, unacked, delayed, dead_letters, consumers, bytes, ..Counts::default() };
        let levels = [(Stat::Ready, ready), (Stat::Unacked, unacked), (Stat::Deferred, delayed + dead_letters)];
        Report { counts, traffic: Some(Readings::at_rest(levels).into()), is_stale: true, ..Report::default() }
    }
}

impl Report {
    pub fn depths(&self) -> Depths {
        Depths::of(self.counts)
    }
}

impl Queue {
    pub fn freshness(&self) -> Freshness {
        match &self.state.lock().serving {
            Serving::Elsewhere { report: None, .. } => Freshness::Unknown,
            Serving::Elsewhere { report: Some(report), .. } if report.is_stale => Freshness::Stale,
            _ => Freshness::Current,
        }
    }

    /// `None` unless this node serves the queue.
    pub fn depths(&self) -> Option<Depths> {
        // Asked on both sides, since a queue that is not served has no counts.
        self.is_served_here().then(|| Depths::of(self.counts())).filter(|_| self.is_served_here())
    }

    /// Counts the messages that this node has. Only a queue's server knows what state they are in, so that is taken from
    /// what was `heard` of it, as far as it fits.
    pub fn depths_of_copy(&self, heard: Option<Depths>) -> Depths {
        let (mut left, mut bytes, heard) = (0, 0, heard.unwrap_or_default());
        for lane in self.store.lock().summaries().filter(|lane| lane.id.holds_messages()) {
            let (kept, kept_bytes) = KeptMark::measure(lane);
            (left, bytes) = (left + lane.live.len() - kept, bytes + lane.live_bytes - kept_bytes);
        }
        let delayed = if delay::exchange_of(&self.spec.name).is_some() { left } else { heard.delayed };
        let [delayed, dead_letters, unacked] = [delayed, heard.dead_letters, heard.unacked].map(|count| {
            let count = count.min(left);
            left -= count;
            count
        });
        Depths { ready: left, unacked, delayed, dead_letters, consumers: heard.consumers, bytes }
    }

    /// Listings show these while nobody answers for the queue.
    pub fn show_last_known(&self, depths: Option<Depths>) {
        self.set_report(depths.map(Depths::into_report));
    }
}
