//! Counts the messages that come from each exchange.

use std::sync::{Arc, Weak};

use crate::journal::Id;
use crate::message::Millis;
use crate::metrics::{Meter, Reading};

/// Stands for an exchange for as long as that exists.
pub struct Sender {
    pub id: Id,
    pub name: String,
}

/// How many messages each exchange has passed to one queue or exchange, in order of id.
#[derive(Default)]
pub struct Incoming(Vec<(Id, Weak<Sender>, Meter)>);

impl Incoming {
    #[inline]
    pub fn add(&mut self, now: Millis, source: &Arc<Sender>, count: u64) {
        let index = self.0.binary_search_by_key(&source.id, |(id, ..)| *id).unwrap_or_else(|_| {
            self.0.retain(|(_, exchange, _)| exchange.strong_count() > 0);
            let index = self.0.partition_point(|(id, ..)| *id < source.id);
            self.0.reserve_exact(1);
            self.0.insert(index, (source.id, Arc::downgrade(source), Meter::default()));
            index
        });
        self.0[index].2.add(now, count as i64);
    }

    pub fn read(&self, now: Millis) -> Vec<(String, Reading)> {
        self.0.iter().filter_map(|(_, source, meter)| Some((source.upgrade()?.name.clone(), meter.read(now)))).collect()
    }
}
