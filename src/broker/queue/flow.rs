//! Gives a link's credit to its queue, and tells the link what the queue has to say.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::locked::State;
use super::{Consumer, Event, Locked, Queue};
use crate::queue::Flow;

impl Queue {
    /// For a consumer with link credit. If the flow asks for anything, [`Event::Answered`] follows.
    pub fn set_flow(self: &Arc<Self>, consumer: &Consumer, flow: Flow) {
        self.run(|queue| match queue.proxy() {
            Some(proxy) => proxy.set_flow(consumer.id, flow),
            None => queue.state.rules.common_mut().consumers.set_flow(consumer.id, flow),
        });
    }

    /// It is cancelled when the queue is deleted. Cancelling it does nothing to the queue.
    pub fn watch_for_deletion(&self) -> CancellationToken {
        let mut state = self.state.lock();
        let watch = state.deleted.get_or_insert_default().child_token();
        if !state.is_open() {
            watch.cancel();
        }
        watch
    }
}

impl Locked<'_> {
    /// Comes after the turn's deliveries have left.
    #[cold]
    pub(super) fn answer_flows(&mut self) {
        let State { rules, serving, .. } = &mut *self.state;
        for (consumer, answer) in rules.answer_flows(self.turn.lanes.is_loading()) {
            match (consumer.remote_key, serving.server_mut()) {
                (None, _) => consumer.spec.inbox.clone().push(Event::Answered(consumer, answer.available)),
                (Some(remote_key), Some(server)) => server.answer_flow(self.queue, remote_key, answer),
                (Some(_), None) => {}
            }
        }
    }
}
