//! The client's outcomes for what it has been sent.

use std::ops::Range;

use bytes::Bytes;

use super::AmqpSession;
use crate::broker::{InFlight, Settlement};
use crate::message::amqp10::Writer;
use crate::protocol::amqp10::fault::{Fault, Scope};
use crate::protocol::amqp10::shared::Shared;
use crate::wire::amqp10::condition::INVALID_FIELD;
use crate::wire::amqp10::{Disposition, Modified, State};

/// Tags count from 1 and never wrap around. Delivery ids count from 0, and do.
#[inline]
pub(super) fn delivery_id(tag: u64) -> u32 {
    (tag - 1) as u32
}

/// The tags, among those that have been given out, of a range of ids. `None` if it ends before it starts.
#[inline]
fn tags(first: u32, last: u32, next_tag: u64) -> Option<Range<u64>> {
    let more = u32::try_from(last.wrapping_sub(first).cast_signed()).ok()?;
    let start = i64::from(first.wrapping_sub(delivery_id(next_tag)).cast_signed());
    let tag = |ahead: i64| next_tag.saturating_add_signed(ahead).clamp(1, next_tag);
    Some(tag(start)..tag(start + i64::from(more) + 1))
}

impl AmqpSession {
    /// Ids that await no outcome are passed over.
    #[inline]
    pub fn disposition(&mut self, disposition: &Disposition<'_>, shared: &mut Shared) -> Result<(), Fault> {
        let &Disposition { is_receiver, first, last, settled, state } = disposition;
        let settlement = match state {
            // All that a sender can say is that it has stopped waiting.
            _ if !is_receiver => return Ok(()),
            Some(State::Accepted) => Settlement::Ack,
            Some(State::Rejected(_) | State::Modified(Modified { undeliverable_here: true, .. })) => Settlement::Reject,
            Some(State::Modified(Modified { delivery_failed: true, .. })) => Settlement::Requeue,
            Some(State::Released | State::Modified(_)) => Settlement::Return,
            // The source's default outcome.
            None | Some(State::Other(_)) if settled => Settlement::Return,
            None | Some(State::Other(_)) => return Ok(()),
        };
        let backwards = || Scope::Session.fault(INVALID_FIELD, "a disposition's last id is before its first");
        let tags = tags(first, last.unwrap_or(first), self.open.next_tag()).ok_or_else(backwards)?;
        if settlement != Settlement::Ack || tags.start != self.accepted.end {
            self.settle_accepted(shared);
            self.accepted = tags.start..tags.start;
        }
        if settlement == Settlement::Ack {
            self.accepted.end = tags.end;
        } else {
            let annotations = state.and_then(annotations);
            let annotate = |held: &InFlight| annotations.iter().for_each(|map| held.annotate(map));
            self.subscriber.settle_range(&mut self.open, (tags, settlement), &mut shared.client.batch, annotate);
        }
        if !settled {
            let state = state.map(without_details);
            let reply = Disposition { is_receiver: false, settled: true, state, ..*disposition };
            reply.encode_frame(self.open.number(), &[], shared.output.buffer());
        }
        Ok(())
    }

    /// Comes before each flush of the connection's batch.
    pub fn settle_accepted(&mut self, shared: &mut Shared) {
        let tags = std::mem::take(&mut self.accepted);
        if !tags.is_empty() {
            self.subscriber.settle_range(&mut self.open, (tags, Settlement::Ack), &mut shared.client.batch, |_| {});
        }
    }
}

/// Those of a `modified`, as an encoded map.
fn annotations(state: State<'_>) -> Option<Bytes> {
    let State::Modified(Modified { message_annotations: Some(map), .. }) = state else { return None };
    map.modifications().next()?;
    let mut encoded = Vec::new();
    Writer::new(&mut encoded).put(map);
    Some(encoded.into())
}

/// The client's own error or annotations might not fit in a frame that it takes.
fn without_details(state: State<'_>) -> State<'_> {
    match state {
        State::Rejected(_) => State::Rejected(Default::default()),
        State::Modified(modified) => State::Modified(Modified { message_annotations: None, ..modified }),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_ids_is_found_across_the_end_of_the_numbers() {
        const WRAP: u64 = 1 << 32;
        for (case, first, last, next_tag, expected) in [
            ("the first delivery", 0, 0, 2, Some(1..2)),
            ("more than has been sent", 3, 99, 11, Some(4..11)),
            ("only what has not been sent", 20, 30, 11, Some(11..11)),
            ("from before the first", u32::MAX - 5, 1, 11, Some(1..3)),
            ("across the wrap", u32::MAX, 1, WRAP + 5, Some(WRAP..WRAP + 3)),
            ("before the wrap", u32::MAX - 1, u32::MAX - 1, 2 * WRAP + 5, Some(2 * WRAP - 1..2 * WRAP)),
            ("backwards", 5, 4, 11, None),
        ] {
            assert_eq!(tags(first, last, next_tag), expected, "{case}");
        }
    }
}
