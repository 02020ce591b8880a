//! Deliveries at QoS 1 and 2 that await the client's answer.

use super::Connection;
use crate::broker::{Queue, QueueType, Settlement};
use crate::protocol::mqtt::codec::kind;
use crate::protocol::mqtt::fault::{Fault, Reason};
use crate::protocol::mqtt::identity::Identity;
use crate::protocol::mqtt::state::State;
use crate::protocol::mqtt::subscriptions::own_queue;

/// Packet ids up to this follow from the ids of the messages in the session's own queue. So a message that is sent
/// again, after whatever restart or crash, has the packet id that it had before.
const DERIVED_IDS: u16 = 1 << 15;

/// For how many full windows of deliveries the acks may be lost with their queue's leader.
const COMPLETED_WINDOWS: usize = 3;

/// Where a delivery comes from.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// Its tag among the unacked, if a queue awaits a settlement on it.
    pub tag: Option<u64>,
    /// Its id in the session's own queue.
    pub message: Option<u64>,
}

struct Sent {
    /// The kind of packet that comes next.
    awaits: u8,
    origin: Origin,
}

pub struct InFlight {
    pub window: u16,
    by_id: foldhash::HashMap<u16, Sent>,
    /// The last packet id that was not derived.
    last_id: u16,
}

impl InFlight {
    pub fn new(window: u16) -> Self {
        Self { window, by_id: Default::default(), last_id: u16::MAX }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.by_id.len() < self.window.into()
    }

    pub fn shrink(&mut self) {
        if self.by_id.is_empty() {
            self.by_id.shrink_to_fit();
        }
    }

    /// The next id that is not derived and not in flight. One that is `reserved` is taken only if no other is left.
    fn spare_id(&mut self, reserved: impl Fn(&u16) -> bool) -> Option<u16> {
        let all = (self.last_id..=u16::MAX).skip(1).chain(DERIVED_IDS + 1..=self.last_id);
        let mut free = all.filter(|id| !self.by_id.contains_key(id));
        self.last_id = free.clone().find(|id| !reserved(id)).or_else(|| free.next())?;
        Some(self.last_id)
    }
}

/// Whether no two of its persistent messages can have the same id.
fn has_one_lane(queue: &Queue) -> bool {
    queue.kind == QueueType::Classic && queue.argument("x-max-priority").is_none()
}

impl Connection {
    #[inline]
    pub(super) fn settle(&mut self, origin: Origin, settlement: Settlement) {
        if let Some(tag) = origin.tag {
            // This fails only for what has been given back to its queue.
            _ = self.subscriber.settle(&mut self.channel, (tag, false), settlement, &mut self.client.batch);
        }
    }

    /// Sends again the PUBRELs that had no answer. What is from a shared queue will not come again under its packet
    /// id, so that is released too.
    pub(super) fn resume_in_flight(&mut self) {
        let State { unanswered, released, completed, retained, .. } = &mut self.state;
        if !self
            .client
            .session
            .vhost
            .queue(&own_queue(self.client.session.client_id(), 1))
            .is_ok_and(|queue| has_one_lane(&queue))
        {
            for message in unanswered.values_mut().chain(released.values_mut()) {
                message.take_if(|message| matches!(message, Identity::IdOnly(_)));
            }
        }
        let is_retained = |id: u16| retained.iter().any(|sent| sent.packet_id == id);
        released.extend(unanswered.extract_if(.., |&id, message| message.is_none() && !is_retained(id)));
        completed.forget_bare_ids();
        released.clone().into_keys().for_each(|id| self.release_earlier(id));
    }

    /// Whether the client has this message already, which its queue has brought at QoS 2.
    pub(super) fn was_received(&mut self, message: Identity, redelivered: bool) -> bool {
        self.state.released.values().flatten().any(|earlier| earlier.names(message, redelivered))
            || self.state.completed.renew(message, redelivered)
    }

    /// Has the client let go of a packet id from an earlier connection. It is free again after the PUBCOMP.
    fn release_earlier(&mut self, id: u16) {
        self.in_flight.by_id.insert(id, Sent { awaits: kind::PUBCOMP, origin: Origin::default() });
        self.output.acknowledge(kind::PUBREL, id, Reason::Success);
    }

    /// Forgets a retained message that could not be sent again, and frees its packet id.
    pub(super) fn give_up_if_unsent(&mut self, id: u16) {
        if self.in_flight.by_id.contains_key(&id) {
            return;
        }
        self.state.retained.retain(|sent| sent.packet_id != id);
        self.unsaved = true;
        if self.state.unanswered.remove(&id).is_some() {
            self.state.released.insert(id, None);
            self.release_earlier(id);
        }
    }

    /// After a PUBREC, the message must never be sent again. A PUBACK can wait for the next save, unless it is the last.
    #[cold]
    fn note_retained_answer(&mut self, kind: u8, id: u16) {
        if let Some(place) = self.state.retained.iter().position(|sent| sent.packet_id == id) {
            self.state.retained.remove(place);
            self.unsaved |= kind == kind::PUBREC || self.state.retained.is_empty();
        }
    }

    /// `None` until the client has answered something.
    #[inline]
    pub(super) fn packet_id(&mut self, origin: Origin, identity: Option<Identity>, redelivered: bool) -> Option<u16> {
        let (in_flight, unanswered) = (&mut self.in_flight, &self.state.unanswered);
        if !in_flight.has_room() {
            return None;
        }
        let own_id = |message| {
            unanswered.iter().find(|(_, earlier)| earlier.is_some_and(|earlier| earlier.names(message, redelivered)))
        };
        if let Some((&id, _)) = identity.and_then(own_id) {
            return (!in_flight.by_id.contains_key(&id)).then_some(id);
        }
        let derived = origin.message.map(|message| (message % u64::from(DERIVED_IDS)) as u16 + 1);
        // A message of another priority can have the same entry id. It may still come, and then needs its packet id.
        let is_reserved =
            |id: &u16| unanswered.get(id).is_some_and(|earlier| earlier.map(Identity::id) == origin.message);
        let id = match derived.filter(|id| !is_reserved(id)) {
            Some(id) if in_flight.by_id.contains_key(&id) => return None,
            Some(id) => id,
            None => in_flight.spare_id(|id| unanswered.contains_key(id))?,
        };
        // That message has left the queue unanswered, for instance by expiring.
        if self.state.unanswered.remove(&id).is_some() {
            self.state.released.insert(id, None);
            self.release_earlier(id);
            return None;
        }
        Some(id)
    }

    #[inline]
    pub(super) fn await_answer(&mut self, id: u16, qos: u8, origin: Origin, identity: Option<Identity>) {
        self.in_flight.by_id.insert(id, Sent { awaits: if qos == 1 { kind::PUBACK } else { kind::PUBREC }, origin });
        if qos == 2 && self.state.lasting {
            self.unsaved |= self.state.unanswered.insert(id, identity).is_none();
        }
    }

    #[inline]
    pub(super) fn acknowledged(&mut self, kind: u8, (id, accepted): (u16, bool)) -> Result<(), Fault> {
        if !self.state.retained.is_empty() && kind != kind::PUBCOMP {
            self.note_retained_answer(kind, id);
        }
        // A client may well answer what an earlier connection had sent.
        let Some(sent) = self.in_flight.by_id.get_mut(&id) else {
            if kind == kind::PUBREC && accepted {
                self.output.acknowledge(kind::PUBREL, id, Reason::UnknownPacketId);
            }
            return Ok(());
        };
        let origin = sent.origin;
        match (kind, sent.awaits) {
            (kind::PUBREC, kind::PUBREC | kind::PUBCOMP) if accepted => {
                sent.awaits = kind::PUBCOMP;
                if let Some(message) = self.state.unanswered.remove(&id) {
                    self.state.released.insert(id, message);
                    self.unsaved |= message.is_some();
                }
                // The client has it now, so it must not go to another member of a shared subscription.
                if origin.message.is_none() {
                    sent.origin.tag = None;
                    self.settle(origin, Settlement::Ack);
                }
                self.output.acknowledge(kind::PUBREL, id, Reason::Success);
            }
            (came, awaited) if came == awaited => {
                self.in_flight.by_id.remove(&id);
                // This can wait for the next save: at worst a PUBREL is sent again.
                let received = self.state.released.remove(&id).flatten();
                // A lone node logs this connection's own ack before that save.
                if let Some(message) =
                    received.filter(|_| origin.tag.is_none() || self.client.session.broker.is_clustered())
                {
                    self.state
                        .completed
                        .push(message, COMPLETED_WINDOWS * usize::from(self.shared.settings.max_inflight));
                }
                if came == kind::PUBREC {
                    self.state.unanswered.remove(&id);
                }
                self.settle(origin, Settlement::Ack);
            }
            _ => return Err(Reason::ProtocolError.because(format_args!("the wrong answer to the delivery {id}"))),
        }
        Ok(())
    }
}
