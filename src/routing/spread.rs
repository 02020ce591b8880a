//! The types that send each message along one binding: `x-consistent-hash` and `x-random`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sha2::{Digest, Sha256};

use super::{Destination, Failed, Named, Query, Router, Rule, text_argument};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::journal::Id;
use crate::message::{Properties, Table};

const HASH_HEADER: &str = "hash-header";
const HASH_PROPERTY: &str = "hash-property";

/// Rendezvous hashing: each destination draws a lot from its name and the message's key, and the best lot wins.
/// So nothing but names and weights decides, and a binding that comes or goes moves only its own keys.
///
/// Users' ordering rests on the draw. It must never change from one release to the next.
pub struct ConsistentHash<T> {
    hashed: Hashed,
    /// Each target with the seed of its lots.
    by_weight: BTreeMap<u32, BTreeMap<Id, (u64, T)>>,
}

enum Hashed {
    RoutingKey,
    Header(String),
    MessageId,
    CorrelationId,
    Timestamp,
}

impl<T> ConsistentHash<T> {
    pub fn new(of: Resource<'_>, arguments: &Table) -> Result<Self, Exception> {
        let refuse = |text: String| Err(ReplyCode::PreconditionFailed.because(text));
        let property = text_argument(of, arguments, HASH_PROPERTY)?;
        let hashed = match (text_argument(of, arguments, HASH_HEADER)?, property.as_deref()) {
            (None, None) => Hashed::RoutingKey,
            (Some(name), None) => Hashed::Header(name),
            (None, Some("message_id")) => Hashed::MessageId,
            (None, Some("correlation_id")) => Hashed::CorrelationId,
            (None, Some("timestamp")) => Hashed::Timestamp,
            (None, Some(other)) => return refuse(format!("Unsupported property: {other}")),
            (Some(_), Some(_)) => return refuse(format!("{HASH_HEADER} and {HASH_PROPERTY} are mutually exclusive")),
        };
        Ok(Self { hashed, by_weight: BTreeMap::new() })
    }
}

/// What a binding's key says.
pub fn weight(key: &str) -> Result<u32, Exception> {
    let why = match key.parse::<i128>().map(|weight| (weight, u32::try_from(weight))) {
        Ok((1.., Ok(weight))) => return Ok(weight),
        Ok((1.., Err(_))) => format!("at most {}", u32::MAX),
        Ok(_) => "greater than 0".into(),
        Err(_) => format!("an integer: <<\"{key}\">>"),
    };
    Err(ReplyCode::PreconditionFailed.because(format_args!("The binding key must be {why}")))
}

impl Hashed {
    /// Messages that lack the value all count as having the same.
    fn of(&self, query: &Query<'_>) -> u32 {
        let properties = || Properties::decode(query.properties).unwrap_or_default();
        match self {
            Self::RoutingKey => crc32fast::hash(query.key),
            Self::Header(name) => query.headers.get(name.as_bytes()).map_or(0, |value| match value.as_string() {
                Some(text) => crc32fast::hash(text),
                // Clients differ in how wide they make a number.
                None => crc32fast::hash(value.decode().to_string().as_bytes()),
            }),
            Self::MessageId => properties().message_id.map_or(0, crc32fast::hash),
            Self::CorrelationId => properties().correlation_id.map_or(0, crc32fast::hash),
            Self::Timestamp => properties().timestamp.map_or(0, |time| crc32fast::hash(&time.to_be_bytes())),
        }
    }
}

impl<T: Named> Router<T> for ConsistentHash<T> {
    fn rule(&self) -> Rule {
        Rule::Hash
    }

    fn check(&self, key: &str, _: &Table) -> Result<(), Exception> {
        weight(key).map(drop)
    }

    fn bind(&mut self, id: Id, key: &str, _: &Table, target: T) {
        let digest = Sha256::digest(match target.destination() {
            Destination::Queue(name) => format!("queue {name}"),
            Destination::Exchange(name) => format!("exchange {name}"),
        });
        let seed = u64::from_be_bytes(std::array::from_fn(|index| digest[index]));
        self.by_weight.entry(weight(key).unwrap_or(1)).or_default().insert(id, (seed, target));
    }

    fn unbind(&mut self, id: Id, key: &str) {
        let weight = weight(key).unwrap_or(1);
        if self.by_weight.get_mut(&weight).is_some_and(|targets| targets.remove(&id).is_some() && targets.is_empty()) {
            self.by_weight.remove(&weight);
        }
    }

    fn route(&self, query: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), Failed> {
        let hash = scramble(self.hashed.of(query).into());
        // Among equal weights the highest lot wins, so one logarithm does for them all.
        let finalists = self.by_weight.iter().filter_map(|(&weight, targets)| {
            let lots = targets.iter().map(|(id, (seed, target))| (scramble(hash ^ seed), (id, target)));
            let (lot, binding) = lots.max_by_key(|&(lot, _)| lot)?;
            Some(((lot as f64 / u64::MAX as f64).ln() / f64::from(weight), binding))
        });
        finalists.max_by(|one, other| one.0.total_cmp(&other.0)).inspect(|&(_, binding)| visit(binding));
        Ok(())
    }

    fn reads_every_key(&self) -> bool {
        false
    }

    fn follows_key(&self) -> bool {
        matches!(self.hashed, Hashed::RoutingKey)
    }
}

pub struct Random<T> {
    /// In order of id.
    targets: Vec<(Id, T)>,
    draws: AtomicU64,
}

impl<T> Default for Random<T> {
    fn default() -> Self {
        Self { targets: Vec::new(), draws: getrandom::u64().unwrap_or_default().into() }
    }
}

impl<T> Random<T> {
    fn draw(&self, nth: u64) -> Option<(&Id, &T)> {
        let (id, target) = &self.targets[(scramble(nth) as usize).checked_rem(self.targets.len())?];
        Some((id, target))
    }
}

impl<T: Named> Router<T> for Random<T> {
    fn rule(&self) -> Rule {
        Rule::Random
    }

    fn bind(&mut self, id: Id, _: &str, _: &Table, target: T) {
        self.targets.insert(self.targets.partition_point(|&(other, _)| other < id), (id, target));
    }

    fn unbind(&mut self, id: Id, _: &str) {
        if let Ok(index) = self.targets.binary_search_by_key(&id, |&(id, _)| id) {
            self.targets.remove(index);
        }
    }

    fn route(&self, _: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), Failed> {
        self.draw(self.draws.fetch_add(1, Relaxed)).into_iter().for_each(visit);
        Ok(())
    }

    fn rehearse(&self, _: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), String> {
        self.draw(self.draws.load(Relaxed)).into_iter().for_each(visit);
        Ok(())
    }

    fn reads_every_key(&self) -> bool {
        false
    }

    fn follows_key(&self) -> bool {
        false
    }
}

/// The SplitMix64 generator's output at this index.
fn scramble(index: u64) -> u64 {
    let bits = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
