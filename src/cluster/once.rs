//! Makes a proposal apply once, however often it is sent.
//!
//! A proposer numbers its proposals, and each names the lowest number that it still waits for. So only the outcomes from
//! that number on are kept, and anything below it is a repeat or has been given up.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub const KEY: &str = "proposals";
/// For each node. A proposal from before its last restart may still be on its way.
const KEPT_PROPOSERS: usize = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct ProposalId {
    node: String,
    proposer: u64,
    number: u64,
    lowest_open: u64,
}

/// Numbers one node's proposals, from when it takes part in its cluster until it stops.
pub struct Proposer {
    id: u64,
    /// The last number, and those that are still waited for.
    numbers: Mutex<(u64, BTreeSet<u64>)>,
}

/// Dropping it gives the proposal up.
pub struct OpenProposal<'a> {
    proposer: &'a Proposer,
    pub id: ProposalId,
}

impl Proposer {
    pub fn new(id: u64) -> Self {
        Self { id, numbers: Mutex::default() }
    }

    pub fn open(&self, node: &str) -> OpenProposal<'_> {
        let (last, open) = &mut *self.numbers.lock();
        *last += 1;
        let lowest_open = open.first().copied().unwrap_or(*last);
        open.insert(*last);
        OpenProposal {
            proposer: self,
            id: ProposalId { node: node.into(), proposer: self.id, number: *last, lowest_open },
        }
    }
}

impl Drop for OpenProposal<'_> {
    fn drop(&mut self) {
        self.proposer.numbers.lock().1.remove(&self.id.number);
    }
}

/// Part of the replicated state. By node, with the latest proposer last.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outcomes(BTreeMap<String, Vec<ProposerOutcomes>>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct ProposerOutcomes {
    proposer: u64,
    lowest_open: u64,
    by_number: BTreeMap<u64, Result<(), String>>,
}

impl Outcomes {
    /// `None` if the proposal is still to be applied.
    pub fn of(&self, id: &ProposalId) -> Option<Result<(), String>> {
        let known = self.0.get(&id.node)?.iter().find(|known| known.proposer == id.proposer)?;
        if id.number < known.lowest_open {
            return Some(Err("its proposer has given it up".into()));
        }
        known.by_number.get(&id.number).cloned()
    }

    pub fn insert(&mut self, id: ProposalId, outcome: Result<(), String>) {
        let proposers = self.0.entry(id.node).or_default();
        let found = proposers.extract_if(.., |known| known.proposer == id.proposer).last();
        let mut known = found.unwrap_or(ProposerOutcomes { proposer: id.proposer, ..ProposerOutcomes::default() });
        known.lowest_open = known.lowest_open.max(id.lowest_open);
        known.by_number = known.by_number.split_off(&known.lowest_open);
        known.by_number.insert(id.number, outcome);
        proposers.push(known);
        proposers.drain(..proposers.len().saturating_sub(KEPT_PROPOSERS));
    }

    pub fn forget(&mut self, node: &str) {
        self.0.remove(node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proposal_applies_at_most_once_and_always_while_it_is_waited_for() {
        for seed in 0..200 {
            let (mut random, proposer) = (fastrand::Rng::with_seed(seed), Proposer::new(7));
            let (mut outcomes, mut open, mut sent, mut applied) =
                (Outcomes::default(), vec![], vec![], BTreeSet::new());
            for _ in 0..200 {
                match random.u8(..4) {
                    0 => sent.push(open.push_mut(proposer.open("a")).id.clone()),
                    1 if !open.is_empty() => drop(open.remove(random.usize(..open.len()))),
                    _ => {
                        let Some(id) = random.choice(&sent) else { continue };
                        let is_open = open.iter().any(|one| one.id.number == id.number);
                        match outcomes.of(id) {
                            None => {
                                assert!(applied.insert(id.number), "seed {seed}: applied twice");
                                outcomes.insert(id.clone(), Ok(()));
                            }
                            Some(outcome) if is_open => {
                                assert!(outcome.is_ok() && applied.contains(&id.number), "seed {seed}")
                            }
                            Some(_) => {}
                        }
                    }
                }
            }
        }
    }
}
