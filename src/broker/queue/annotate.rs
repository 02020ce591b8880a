//! Takes the annotations of AMQP 1.0's outcome `modified` to the queue's rules.

use bytes::Bytes;

use super::locked::State;
use super::{InFlight, Locked};
use crate::message::Entry;
use crate::queue::{Annotations, QueueType, Span};

impl InFlight {
    /// Comes before their settlement. `map` is encoded. As in RabbitMQ, only a quorum queue keeps annotations.
    pub fn annotate(&self, map: &Bytes) {
        if self.queue.kind == QueueType::Quorum {
            self.queue.run(|queue| {
                if let Some(proxy) = queue.proxy() {
                    proxy.annotate(self, map.clone());
                } else if queue.state.epoch == self.epoch {
                    queue.annotate_here(&self.span, map);
                }
            });
        }
    }
}

impl Locked<'_> {
    pub fn annotate_here(&mut self, span: &Span, map: &[u8]) {
        let is_serving = self.is_serving();
        let (State { rules, serving, .. }, turn) = (&mut *self.state, &mut self.turn);
        let Some(rules) = rules.work_mut().filter(|_| is_serving) else { return };
        let append = |entry: &Entry<'_>| {
            let proposed = serving.server_mut().and_then(|server| server.propose(turn, Annotations::LANE, entry));
            proposed.unwrap_or_else(|| turn.lanes.append(Annotations::LANE, entry, turn.now, 0))
        };
        let annotations = rules.annotations.get_or_insert_default();
        if !annotations.add(span, map, append) && !std::mem::replace(&mut annotations.has_warned, true) {
            tracing::warn!(queue = %self.queue.resource(), "leaving out a consumer's annotations, which pass a limit");
        }
    }

    /// Reads those of a queue that has just started here. No message can leave without them, so this waits for the disk.
    #[inline]
    pub(super) fn provide_annotations(&mut self) {
        let annotations = self.state.rules.work_mut().and_then(|rules| rules.annotations.as_deref_mut());
        if let Some(annotations) = annotations
            && std::mem::take(&mut annotations.is_unread)
            && let Err(error) = self.turn.lanes.read_all(Annotations::LANE, |entry| annotations.recover(entry))
        {
            tracing::error!(queue = %self.queue.resource(), %error, "cannot read all of the consumers' annotations");
        }
    }
}
