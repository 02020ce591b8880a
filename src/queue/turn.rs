//! What the rules are given each time that they run, and what they leave for their caller to do.

use std::sync::Arc;

use super::delivery::{Delivery, Settlement};
use super::span::Span;
use crate::journal::Lanes;
use crate::message::{Entries, Entry, Millis};
use crate::metrics::DropReason;

/// One run of the rules.
pub struct Turn<'a, C> {
    pub now: Millis,
    pub lanes: Lanes<'a>,
    pub deliveries: Vec<(Arc<C>, Delivery)>,
    /// `None` unless somebody is watching.
    pub traces: Option<Vec<Trace>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl From<Reason> for DropReason {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Rejected => Self::Rejected,
            Reason::Expired => Self::Expired,
            Reason::MaxLength => Self::MaxLength,
            Reason::DeliveryLimit => Self::DeliveryLimit,
        }
    }
}

impl Reason {
    pub fn name(self) -> &'static str {
        DropReason::from(self).name()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceKind {
    Published,
    Unroutable,
    Delivered,
    Acked,
    /// By a consumer, or by a queue that is too full to take it.
    Rejected,
    Requeued,
    Expired,
    /// Over a limit, or purged.
    Dropped,
    DeadLettered,
}

impl TraceKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Published => "published",
            Self::Unroutable => "unroutable",
            Self::Delivered => "delivered",
            Self::Acked => "acked",
            Self::Rejected => "rejected",
            Self::Requeued => "requeued",
            Self::Expired => "expired",
            Self::Dropped => "dropped",
            Self::DeadLettered => "dead_lettered",
        }
    }
}

/// Something that happened to messages during a turn, kept only while the vhost is watched.
pub struct Trace {
    pub what: TraceKind,
    pub reason: Option<&'static str>,
    /// `None` for those that are only on disk.
    pub entries: Option<Entries>,
    pub count: u64,
}

impl<C> Turn<'_, C> {
    /// For messages that another node or process has served until now.
    pub fn mark_all_delivered(&mut self) {
        let ends: Vec<_> = self.lanes.summaries().map(|lane| (lane.id, lane.next)).collect();
        ends.into_iter().for_each(|(lane, end)| self.lanes.mark_delivered(lane, end));
    }

    #[inline]
    pub fn note_settlement(&mut self, span: &Span, settlement: Settlement) {
        match settlement {
            Settlement::Ack => self.note(span, TraceKind::Acked, None),
            Settlement::Requeue | Settlement::Return => self.note(span, TraceKind::Requeued, None),
            Settlement::Reject => self.note(span, TraceKind::Rejected, None),
            Settlement::Moved | Settlement::Unseen => {}
        }
    }

    pub fn note_death(&mut self, span: &Span, reason: Reason) {
        match reason {
            Reason::Rejected => {}
            Reason::Expired => self.note(span, TraceKind::Expired, None),
            Reason::MaxLength | Reason::DeliveryLimit => self.note(span, TraceKind::Dropped, Some(reason.name())),
        }
    }

    pub fn note_drop(&mut self, span: &Span, reason: &'static str) {
        self.note(span, TraceKind::Dropped, Some(reason));
    }

    pub fn note_duplicate(&mut self, entry: &Entry<'_>) {
        if let Some(traces) = &mut self.traces {
            let entries = Entries::gather([*entry].into_iter(), entry.span()).pop();
            traces.push(Trace { what: TraceKind::Dropped, reason: Some("duplicate"), entries, count: 1 });
        }
    }

    pub fn note_purge(&mut self, count: u64) {
        if let Some(traces) = self.traces.as_mut().filter(|_| count > 0) {
            traces.push(Trace { what: TraceKind::Dropped, reason: Some("purged"), entries: None, count });
        }
    }

    /// Comes before the messages are settled.
    #[inline]
    fn note(&mut self, span: &Span, what: TraceKind, reason: Option<&'static str>) {
        let Some(traces) = &mut self.traces else { return };
        let mut ids = span.ids.clone();
        while let Some(entries) = self.lanes.peek(span.lane, ids.clone()) {
            let found = entries.ids();
            ids.start = found.end;
            traces.push(Trace { what, reason, entries: Some(entries), count: found.end - found.start });
        }
        traces.extend((!ids.is_empty()).then(|| Trace { what, reason, entries: None, count: ids.end - ids.start }));
    }
}
