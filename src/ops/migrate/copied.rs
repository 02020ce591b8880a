//! What has been copied of a stream, and from that how much stays.

use std::ops::Range;

#[derive(Clone, Default)]
pub struct Copied {
    /// From the first message that the source still has, to the bookmark.
    pub offsets: Range<u64>,
    /// How many of those the source has passed over: in runs of several, and singly.
    pub skipped: u64,
    pub singles: u64,
    /// Whether that is known without counting the stream's segments.
    pub singles_are_snapshots: bool,
    /// How many messages those offsets hold, if the stream protocol has copied them all.
    pub messages: Option<u64>,
}

/// The offsets of a stream that have not been copied.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Uncopied {
    /// Among the copied ones.
    pub inside: u64,
    /// Before and after them.
    pub at_ends: u64,
    /// Apart from those: RabbitMQ's snapshots and stored offsets, which hold no message.
    pub snapshots: u64,
}

impl Copied {
    /// In a stream that AMQP clients write, a snapshot begins every segment but the very first. So single offsets are
    /// taken for snapshots only if there are exactly as many as that makes.
    pub fn uncopied(&self, length: u64, segments: Option<u64>) -> Uncopied {
        let &Self { skipped, singles, .. } = self;
        let at_ends = length.saturating_sub(self.offsets.end.saturating_sub(self.offsets.start));
        if let Some(messages) = self.messages {
            return Uncopied { inside: 0, at_ends, snapshots: (length - at_ends).saturating_sub(messages) };
        }
        let boundaries =
            if self.singles_are_snapshots { Some(singles) } else { segments.and_then(|n| n.checked_sub(1)) };
        // After retention the stream starts with a snapshot, and its last segment may hold nothing else.
        let trailing = at_ends.checked_sub(u64::from(self.offsets.start > 1)).filter(|&count| count <= 1);
        match boundaries {
            Some(count) if trailing.is_some_and(|trailing| singles + trailing == count) => {
                Uncopied { inside: skipped, at_ends: 0, snapshots: singles + at_ends }
            }
            Some(count) if singles == count => Uncopied { inside: skipped, at_ends, snapshots: singles },
            _ => Uncopied { inside: skipped.saturating_add(singles), at_ends, snapshots: 0 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_offsets_are_snapshots_only_if_the_segments_account_for_them() {
        for (case, offsets, singles, length, segments, expected) in [
            ("written by AMQP", 0..1006, 6, 1006, Some(7), [0, 0, 6]),
            ("after retention", 2464..3019, 3, 556, Some(4), [0, 0, 4]),
            ("an empty last segment", 0..100, 1, 101, Some(3), [0, 0, 2]),
            ("a new message", 0..100, 1, 101, Some(2), [0, 1, 1]),
            ("a sub-batch of one", 0..100, 2, 100, Some(2), [2, 0, 0]),
            ("a sub-batch of one at the start", 1..6, 0, 6, Some(1), [0, 1, 0]),
            ("a sub-batch at the start", 10..15, 0, 15, Some(1), [0, 10, 0]),
            ("no statistics", 0..100, 1, 100, None, [1, 0, 0]),
        ] {
            let copied = Copied { offsets, singles, ..Copied::default() };
            let Uncopied { inside, at_ends, snapshots } = copied.uncopied(length, segments);
            assert_eq!([inside, at_ends, snapshots], expected, "{case}");
        }
    }
}
