//! Notices clients that open a connection or a channel for each message.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::auth::BackendKind;
use crate::events::Actor;
use crate::message::Millis;
use crate::metrics::{Readings, Stat};

/// In milliseconds. Counts are of the current slot and the one before it.
const SLOT: u64 = 30_000;
const LONGEST_LIFE: u64 = 10_000;
/// A request and its reply.
const MOST_MESSAGES: i64 = 2;
const MOST_CLIENTS: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Opened {
    Connection,
    Channel,
}

/// The connections of one user from one host to one vhost.
#[derive(Clone)]
pub struct Churner {
    pub vhost: String,
    pub user: String,
    pub backend: BackendKind,
    pub last: Arc<Actor>,
    slot: u64,
    /// By what was opened, for each slot.
    counts: [[u64; 2]; 2],
}

impl Churner {
    pub(super) fn new(vhost: &str, (user, backend): (&str, BackendKind), last: Arc<Actor>) -> Self {
        Self { vhost: vhost.into(), user: user.into(), backend, last, slot: 0, counts: Default::default() }
    }

    fn advance(&mut self, now: Millis) {
        match (now.0 / SLOT).saturating_sub(std::mem::replace(&mut self.slot, now.0 / SLOT)) {
            0 => {}
            1 => self.counts = [[0; 2], self.counts[0]],
            _ => self.counts = Default::default(),
        }
    }

    /// Within the last minute, at most.
    pub fn connections(&self) -> u64 {
        self.counts.iter().map(|slot| slot[Opened::Connection as usize]).sum()
    }

    pub fn channels(&self) -> u64 {
        self.counts.iter().map(|slot| slot[Opened::Channel as usize]).sum()
    }
}

#[derive(Default)]
pub struct ShortLived(Mutex<BTreeMap<(IpAddr, String, String), Churner>>);

impl ShortLived {
    pub(super) fn is_one(opened_at: Millis, traffic: &Readings, now: Millis) -> bool {
        let messages = traffic[Stat::Publish].total + traffic.deliver_get().total;
        now < opened_at.plus(LONGEST_LIFE) && (1..=MOST_MESSAGES).contains(&messages)
    }

    pub(super) fn count(&self, opened: Opened, host: IpAddr, client: Churner, now: Millis) {
        let (all, key) = (&mut *self.0.lock(), (host, client.vhost.clone(), client.user.clone()));
        if all.len() >= MOST_CLIENTS && !all.contains_key(&key) {
            // The half that has done it least makes room.
            let mut counts = Vec::from_iter(all.iter_mut().map(|(key, one)| {
                one.advance(now);
                (one.channels(), key.clone())
            }));
            counts.sort_unstable();
            counts.iter().take(MOST_CLIENTS / 2).for_each(|(_, key)| drop(all.remove(key)));
        }
        let known = all.entry(key).or_insert_with(|| client.clone());
        known.advance(now);
        known.counts[0][opened as usize] += 1;
        known.last = client.last;
    }

    pub fn all(&self) -> Vec<Churner> {
        let (all, now) = (&mut *self.0.lock(), Millis::now());
        all.values_mut().for_each(|one| one.advance(now));
        all.retain(|_, one| one.connections() + one.channels() > 0);
        all.values().cloned().collect()
    }
}
