//! Publishes that have had no positive answer, because a queue has refused them or one before them. When the client
//! sends one again, it goes only to the queues that lack it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Beyond this, one is forgotten, and its repeat is routed as a new message.
const MAX_PUBLISHES: usize = 1024;
/// The room for the names of queues. A publish whose names do not fit is repeated to every queue.
const MAX_NAMES_SIZE: usize = 64 << 10;

/// What tells a publish from others with its packet id.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Attempt {
    /// Of its topic and payload.
    pub checksum: u32,
    /// Its place among the session's publishes at QoS 2.
    pub sequence: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Unfinished {
    pub attempt: Attempt,
    /// The names of the queues that lack it. `None` if that is not known.
    pub lacking: Option<Vec<String>>,
}

/// By packet id.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UnfinishedPublishes(BTreeMap<u16, Unfinished>);

pub fn checksum(topic: &str, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    [topic.as_bytes(), payload].iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

impl UnfinishedPublishes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn find(&self, id: u16, checksum: u32) -> Option<&Unfinished> {
        self.0.get(&id).filter(|earlier| earlier.attempt.checksum == checksum)
    }

    pub fn insert(&mut self, id: u16, attempt: Attempt, lacking: Option<Vec<String>>) {
        if self.0.remove(&id).is_none() && self.0.len() >= MAX_PUBLISHES {
            self.0.pop_first();
        }
        let fits = |names: &Vec<String>| {
            let others = self.0.values().flat_map(|other| other.lacking.iter().flatten());
            names.is_empty() || others.chain(names).map(String::len).sum::<usize>() <= MAX_NAMES_SIZE
        };
        let lacking = lacking.filter(fits);
        self.0.insert(id, Unfinished { attempt, lacking });
    }

    /// Returns whether there was one.
    #[inline]
    pub fn remove(&mut self, id: u16) -> bool {
        self.0.remove(&id).is_some()
    }
}
