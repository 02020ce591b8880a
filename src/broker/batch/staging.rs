//! Adds messages to a batch: finds the route, encodes each message once, and lists it in its queues' parcels.

use std::ops::Range;
use std::sync::Arc;

use super::{Batch, LARGE_BATCH, NO_HOP, Staged, parcel_for};
use crate::auth::Topics;
use crate::broker::exchange::Exchange;
use crate::broker::queue::Queue;
use crate::broker::vhost::Hop;
use crate::broker::{Envelope, Vhost};
use crate::message::{Entries, Entry, LARGE_BODY, Message};

/// A body under [`LARGE_BODY`] is shared too if it has this size, and its copies would come to [`LARGE_BATCH`].
pub const SHARABLE_BODY: usize = 4 << 10;

/// The last message's way, which the next one usually takes too.
#[derive(Default)]
pub struct Route {
    pub exchange: Option<Arc<Exchange>>,
    /// The routing keys that the publisher may use there, if not all.
    pub topics: Option<Topics>,
    key: Vec<u8>,
    reusable: bool,
    /// Whether the messages have been counted as coming in already, before they were delayed.
    resumed: bool,
    /// The hop at which it starts, and those that follow.
    first: usize,
    onward: Range<usize>,
    /// Where it ends: each parcel, and the hop that leads there.
    parcels: Vec<(usize, u32)>,
}

impl Route {
    /// Whether this message goes where the last one went.
    #[inline]
    pub fn serves(&self, envelope: &Envelope<'_>) -> bool {
        self.reusable && envelope.has_one_key() && is_same(&self.key, envelope.message.routing_key)
    }

    #[inline]
    pub fn starts_at(&self, name: &[u8]) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| is_same(exchange.spec.name.as_bytes(), name))
    }

    pub fn start_at(&mut self, exchange: Option<Arc<Exchange>>) {
        (self.exchange, self.reusable) = (exchange, false);
    }

    pub fn resume_at(&mut self, exchange: Arc<Exchange>) {
        self.resumed = true;
        self.start_at(Some(exchange));
    }
}

/// An empty name points at no memory, and glibc's `memcmp` for AVX-512 then takes a quarter of a small message's time.
#[inline]
fn is_same(kept: &[u8], given: &[u8]) -> bool {
    if kept.is_empty() { given.is_empty() } else { kept == given }
}

impl Batch {
    /// A batch that stays open for long calls this, so that it sees changes to bindings and permissions.
    pub fn forget_route(&mut self) {
        self.route.start_at(None);
    }

    /// Routes from the route's exchange to those queues that are `wanted`, and returns how many there were.
    #[inline]
    pub fn publish(&mut self, vhost: &Vhost, envelope: &Envelope<'_>, wanted: impl Fn(&Queue) -> bool) -> usize {
        let number = self.published;
        if !self.route.serves(envelope) && !self.find_route(vhost, envelope, wanted) {
            return 0;
        }
        let (reached, index) = (self.route.parcels.len(), self.messages.len() as u32);
        self.count_routed(1);
        if reached > 0 {
            let (_, size) = self.stage(number, &envelope.message, reached);
            self.add_to_parcels(index..index + 1, size);
        }
        reached
    }

    /// Whether the last message has reached a queue, by a way that one with another body would take too.
    #[inline]
    pub fn can_publish_alike(&self) -> bool {
        self.route.reusable
            && self.messages.last().is_some_and(|last| last.number + 1 == self.published && last.large_body.is_none())
    }

    /// Publishes the last message again with each of these bodies, which are under [`SHARABLE_BODY`]. Returns how many
    /// queues each has reached.
    #[inline]
    pub fn publish_alike<'b>(&mut self, bodies: impl Iterator<Item = &'b [u8]>) -> usize {
        let Some(model) = self.messages.last().map(|last| last.bytes.clone()) else { return 0 };
        let (first, start, reached) = (self.messages.len(), self.encoded.len(), self.route.parcels.len());
        self.messages.reserve((self.encoded.capacity() - start).min(LARGE_BODY * 2) / model.len());
        for (body, number) in bodies.zip(self.published..) {
            let at = self.encoded.len();
            Entry::encode_like(model.clone(), body, &mut self.encoded);
            self.messages.push(Staged { number, bytes: at..self.encoded.len(), large_body: None });
        }
        let (count, size) = (self.messages.len() - first, self.encoded.len() - start);
        self.size += size + count * (size_of::<Staged>() + 8 * reached);
        self.count_routed(count as u32);
        self.add_to_parcels(first as u32..self.messages.len() as u32, size);
        reached
    }

    #[inline]
    fn count_routed(&mut self, messages: u32) {
        let (Self { route, hops, .. }, count) = (&mut *self, u64::from(messages));
        let first = &mut hops[route.first];
        first.entered += if route.resumed { 0 } else { count };
        first.routed += count * route.parcels.len() as u64;
        first.unroutable += if route.parcels.is_empty() { count } else { 0 };
        hops[route.onward.clone()].iter_mut().for_each(|hop| hop.entered += count);
        self.published += messages;
    }

    /// Gives the staged messages with these indexes, and this size together, to the queues at the route's end.
    #[inline]
    fn add_to_parcels(&mut self, indexes: Range<u32>, size: usize) {
        for &(parcel, hop) in &self.route.parcels {
            let parcel = &mut self.parcels[parcel];
            parcel.messages.extend(indexes.clone().map(|index| (index, hop)));
            parcel.bytes += size;
        }
    }

    /// Adds a message for one queue, past all exchanges.
    pub(in crate::broker) fn put(&mut self, queue: &Arc<Queue>, message: &Message<'_>) {
        let (index, size) = self.stage(self.published, message, 1);
        let parcel = parcel_for(queue, &mut self.parcels, &mut self.parcel_of);
        self.parcels[parcel].messages.push((index, NO_HOP));
        self.parcels[parcel].bytes += size;
        self.published += 1;
    }

    /// Adds a chunk for a stream, and returns its number. It counts as one message of the batch.
    pub fn put_chunk(&mut self, stream: &Arc<Queue>, chunk: &Entries) -> u32 {
        let (number, start, [bytes, large_body]) = (self.published, self.encoded.len(), chunk.parts());
        self.encoded.extend_from_slice(bytes);
        let parcel = parcel_for(stream, &mut self.parcels, &mut self.parcel_of);
        self.parcels[parcel].messages.push((self.messages.len() as u32, NO_HOP));
        self.parcels[parcel].bytes += bytes.len();
        self.messages.push(Staged {
            number,
            bytes: start..self.encoded.len(),
            large_body: chunk.large_body().cloned(),
        });
        self.size += size_of::<Staged>() + chunk.size();
        self.large_bodies += large_body.len();
        self.published += 1;
        number
    }

    /// Returns the message's index, and its size without a large body.
    #[inline]
    fn stage(&mut self, number: u32, message: &Message<'_>, queues: usize) -> (u32, usize) {
        let (index, start) = (self.messages.len() as u32, self.encoded.len());
        let body = message.body.bytes();
        // A caller may add one message to its queues one by one.
        let last_body = self.messages.last().and_then(|last| last.large_body.as_deref());
        let is_repeat = last_body.is_some_and(|last| std::ptr::eq(last, body));
        let least = if body.len() * queues >= LARGE_BATCH { SHARABLE_BODY } else { LARGE_BODY };
        let large_body = if is_repeat || queues > 1 && body.len() >= least {
            Entry::encode_apart(message, &mut self.encoded);
            self.shares_bodies = true;
            Some(self.parcels[0].queue.store.share(message.body.to_bytes()))
        } else {
            Entry::encode(message, &mut self.encoded)
        };
        let (size, large) =
            (self.encoded.len() - start, if large_body.is_some() && !is_repeat { body.len() } else { 0 });
        self.size += size_of::<Staged>() + size + large + 8 * queues;
        self.large_bodies += large;
        self.has_persistent |= message.persistent;
        self.messages.push(Staged { number, bytes: start..start + size, large_body });
        (index, size)
    }

    /// Returns false if there is no exchange to start at.
    fn find_route(&mut self, vhost: &Vhost, envelope: &Envelope<'_>, wanted: impl Fn(&Queue) -> bool) -> bool {
        let Self { route, parcels, parcel_of, hops, published: number, failed, .. } = self;
        route.parcels.clear();
        let Some(exchange) = &route.exchange else { return false };
        let before = hops.len();
        if hops.get(route.first).is_none_or(|first| !Arc::ptr_eq(&first.exchange, exchange)) {
            route.first = hops.len();
            hops.push(Hop::new(exchange.clone(), None));
        }
        route.onward.start = hops.len();
        let follows_key = vhost.route((hops, route.first), envelope, &mut |queue, hop| {
            // Each of thousands of CC keys may reach every queue again.
            let parcel = wanted(queue).then(|| parcel_for(queue, parcels, parcel_of));
            let new = parcel.filter(|&one| parcels[one].reached_by.replace(*number) != Some(*number));
            route.parcels.extend(new.map(|parcel| (parcel, hop as u32)));
        });
        route.onward.end = hops.len();
        if follows_key.is_err() {
            route.parcels.clear();
            failed.push(*number);
        }
        route.reusable = follows_key.unwrap_or(false) && envelope.has_one_key();
        envelope.message.routing_key.clone_into(&mut route.key);
        self.size += size_of_val(&hops[before..]);
        true
    }

    /// The queues that the last message reached.
    pub fn last_reached(&self) -> impl Iterator<Item = &str> {
        self.route.parcels.iter().map(|&(parcel, _)| self.parcels[parcel].queue.spec.name.as_str())
    }
}
