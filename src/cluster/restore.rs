//! Fills queues from a backup, through any node.
//!
//! 1. The restore commits a mark on each queue's placement. No node serves a marked queue.
//! 2. It asks the nodes that have the queues whether any has had a message, and gives up if so.
//! 3. It has the queues emptied under new placement ids, and sends their records to their nodes or groups.
//! 4. It commits the removal of all marks at once.
//!
//! If it fails, or its node is lost or starts again, the queues are emptied before the marks go. So a queue is served
//! with all of its messages or with none.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::command::Command;
use super::layout::{Placement, Site};
use super::lifecycle::{Cluster, refusal};
use super::member::{Member, State, random};
use super::net::Call;
use super::propose::{Failure, MAJORITY_TIMEOUT, RETRY};
use super::proxy::PlacementId;
use super::raft_types::Proposal;
use super::restore_steps::RestoreStep;
use crate::broker::{Change, Definition, Queue};
use crate::journal::{Id, Record};

/// For a node or a group to answer. It outlasts an election on slow disks.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// Records are sent once they come to this much.
const CHUNK: usize = 512 * 1024;
const DECLARES_AT_ONCE: usize = 32;

/// A restore under way. Dropping it before it is complete aborts it.
pub struct ClusterRestore {
    member: Arc<Member>,
    id: u64,
    queues: Vec<Arc<Queue>>,
    /// By the queue's id, once they have been emptied.
    places: BTreeMap<Id, (Site, PlacementId)>,
    /// The records and shared bodies that have yet to be sent, and their size.
    unsent: BTreeMap<Site, (Vec<u8>, Vec<Bytes>)>,
    unsent_size: usize,
    has_ended: bool,
}

impl Cluster {
    /// Whether each queue has ever had a message, by its id. Those that nobody answers for are left out.
    pub async fn find_used(&self, queues: &[Arc<Queue>]) -> io::Result<BTreeMap<Id, bool>> {
        Ok(self.running()?.find_used(queues).await)
    }

    pub async fn begin_restore(&self) -> io::Result<ClusterRestore> {
        let member = self.running()?;
        // A node's return aborts the restores that have gone through it.
        timeout(ANSWER_TIMEOUT, member.returned.cancelled())
            .await
            .map_err(|_| io::Error::other(Failure::NoMajority))?;
        let (queues, places, unsent) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        Ok(ClusterRestore { member, id: random(), queues, places, unsent, unsent_size: 0, has_ended: false })
    }
}

impl ClusterRestore {
    async fn step(&self, step: RestoreStep) -> io::Result<()> {
        self.member.propose(&Command::Restore(self.id, step)).await.map_err(io::Error::other)
    }

    /// For the queues and delayed exchanges that are missing.
    pub async fn declare(&self, definitions: Vec<Definition>) -> io::Result<()> {
        let declare =
            |one| self.step(RestoreStep::Declare { change: Change::Declare(one).into(), origin: self.member.origin() });
        stream::iter(definitions).map(declare).buffer_unordered(DECLARES_AT_ONCE).try_collect().await
    }

    /// Stops the queues. Fails if one has had a message.
    pub async fn hold(&mut self, queues: Vec<Arc<Queue>>) -> io::Result<()> {
        self.queues = queues;
        let creation_ids = self.placements()?.iter().map(|placement| placement.creation_id).collect();
        self.step(RestoreStep::Hold { node: self.member.name().into(), queues: creation_ids }).await?;
        // A move that has begun goes on, and no other begins.
        let is_moving =
            |state: &State, queue: &Queue| state.placements.of(queue).is_some_and(|one| one.placement.moving.is_some());
        if !self
            .member
            .wait_until(ANSWER_TIMEOUT, |state| !self.queues.iter().any(|queue| is_moving(state, queue)))
            .await
        {
            return Err(refusal("a queue is still moving to other nodes"));
        }
        let used = self.member.find_used(&self.queues).await;
        self.queues.iter().try_for_each(|queue| match used.get(&queue.id) {
            Some(false) => Ok(()),
            Some(true) => Err(refusal(format!("{} has had a message meanwhile", queue.resource()))),
            None => Err(refusal(format!("{} is down, or has no leader", queue.resource()))),
        })
    }

    fn placements(&self) -> io::Result<Vec<Placement>> {
        let state = self.member.state.lock();
        let placement = |queue: &Arc<Queue>| match state.placements.of(queue) {
            Some(placed) => Ok(placed.placement.clone()),
            None => Err(refusal(format!("{} has been deleted meanwhile", queue.resource()))),
        };
        self.queues.iter().map(placement).collect()
    }

    /// Comes after the policies have been set, and before the first record.
    pub async fn empty(&mut self) -> io::Result<()> {
        self.step(RestoreStep::Empty { origin: self.member.origin() }).await?;
        for (queue, placement) in self.queues.iter().zip(self.placements()?) {
            if !placement.is_marked_by(self.id) {
                return Err(refusal(format!("{} is no longer held for this restore", queue.resource())));
            }
            self.places.insert(queue.id, (placement.site, placement.placement_id));
        }
        Ok(())
    }

    /// If `is_shared`, the record's large body is stored once for all the queues that have it.
    pub async fn add(&mut self, queue: &Queue, record: &Record, is_shared: bool) -> io::Result<()> {
        let (site, placement_id) = self.places.get(&queue.id).ok_or_else(|| refusal("a queue is not held"))?;
        let (records, bodies) = self.unsent.entry(site.clone()).or_default();
        match record.large_body().filter(|_| is_shared) {
            Some(body) => {
                record.encode_apart(*placement_id, bodies.len(), records);
                bodies.push(body.clone());
            }
            None => record.encode_as(*placement_id, records),
        }
        self.unsent_size += record.size();
        if self.unsent_size >= CHUNK { self.flush().await } else { Ok(()) }
    }

    /// Returns once the records are on their node's disk, or on those of a majority of their replicas.
    pub async fn flush(&mut self) -> io::Result<()> {
        let (member, unsent) = (&self.member, std::mem::take(&mut self.unsent));
        self.unsent_size = 0;
        let send = |(site, (records, bodies)): (Site, (Vec<u8>, Vec<Bytes>))| async move {
            let proposal = Proposal { after: *member.definitions.borrow(), bytes: records.into(), bodies };
            let call = || Call::Fill(site.clone(), proposal.clone());
            member.ask_site(&site, call, || member.fill(&site, proposal.clone())).await
        };
        try_join_all(unsent.into_iter().map(send)).await.map(drop)
    }

    /// Comes after the last flush. If it fails, the queues may yet get all of their messages.
    pub async fn complete(&mut self) -> io::Result<()> {
        self.step(RestoreStep::Complete { queues: self.queues.len() }).await?;
        self.has_ended = true;
        Ok(())
    }

    /// Returns once the queues are served again, unless no majority answers.
    pub async fn abort(mut self) {
        self.has_ended = self.step(RestoreStep::Abort).await.is_ok();
    }
}

impl Drop for ClusterRestore {
    fn drop(&mut self) {
        if !self.has_ended {
            let abort = Command::Restore(self.id, RestoreStep::Abort);
            self.member
                .spawn(async move |member| while matches!(member.commit(&abort).await, Err(Failure::NoMajority)) {});
        }
    }
}

impl Member {
    async fn find_used(&self, queues: &[Arc<Queue>]) -> BTreeMap<Id, bool> {
        let (mut used, mut by_site) = (BTreeMap::new(), BTreeMap::<Site, BTreeMap<PlacementId, Id>>::new());
        for queue in queues {
            match self.state.lock().placements.of(queue).map(|placed| &placed.placement) {
                Some(placement) if placement.is_being_filled() => _ = used.insert(queue.id, false),
                Some(Placement { site, placement_id, .. }) => {
                    _ = by_site.entry(site.clone()).or_default().insert(*placement_id, queue.id)
                }
                None => {}
            }
        }
        let after = *self.definitions.borrow();
        let ask = |(site, ids): (Site, BTreeMap<PlacementId, Id>)| async move {
            let asked = || BTreeSet::from_iter(ids.keys().copied());
            let call = || Call::FindUsed(site.clone(), after, asked());
            let answers = self.ask_site(&site, call, || self.used_here(&site, after, asked())).await;
            Vec::from_iter(answers.into_iter().flatten().filter_map(|(id, is_used)| Some((*ids.get(&id)?, is_used))))
        };
        used.extend(join_all(by_site.into_iter().map(ask)).await.into_iter().flatten());
        used
    }

    /// Has the node that serves `site` answer, which may be this one. It tries again for as long as that may help.
    async fn ask_site<T: DeserializeOwned, F: Future<Output = io::Result<T>>>(
        &self,
        site: &Site,
        call: impl Fn() -> Call,
        here: impl Fn() -> F,
    ) -> io::Result<T> {
        let mut failure = refusal("a queue's node does not answer");
        let attempts = async {
            loop {
                let (server, link) = {
                    let state = self.state.lock();
                    let server = self.server(&state, site);
                    (server, server.and_then(|node| state.link(node)).cloned())
                };
                let answer = match (link, site) {
                    (Some(link), _) => link.call(call()).await,
                    _ if server == Some(self.identity.id) => here().await,
                    (None, Site::Node(home)) => return Err(refusal(format!("node '{home}' is down"))),
                    (None, Site::Group(_)) => Err(refusal("a queue has no leader that a majority follows")),
                };
                match answer {
                    Ok(answer) => return Ok(answer),
                    Err(error) => failure = error,
                }
                sleep(RETRY).await;
            }
        };
        let answer = self.stop.run_until_cancelled(self.broker.timeout(MAJORITY_TIMEOUT, attempts)).await;
        answer.ok_or_else(|| refusal("the node is stopping"))?.unwrap_or(Err(failure))
    }

    /// For the node that serves `site`. Records can be applied twice, so it may be asked again.
    pub async fn fill(&self, site: &Site, proposal: Proposal) -> io::Result<()> {
        if let Site::Group(group) = site {
            return self.append_copy(*group, proposal).await;
        }
        self.await_definitions(proposal.after).await?;
        let journal = &self.broker.journal;
        journal.claim(proposal.size()).ok_or(io::ErrorKind::StorageFull)?;
        let bodies = proposal.bodies.into_iter().map(|body| journal.intern(body)).collect();
        let queues = self.queues.apply(&Proposal { bodies, ..proposal })?;
        let queues = BTreeMap::from_iter(queues.into_iter().map(|queue| (queue.id, queue)));
        Queue::materialise_all(queues.values(), journal.mark()).ok_or(io::ErrorKind::StorageFull)?;
        journal.room_unless_full().await;
        self.broker.synced(journal.end()).await.map_err(io::Error::other)
    }

    /// For the node that serves `site`, once it has applied so many definitions.
    pub async fn used_here(
        &self,
        site: &Site,
        after: u64,
        ids: BTreeSet<PlacementId>,
    ) -> io::Result<Vec<(PlacementId, bool)>> {
        // Every earlier publish is applied by then, and whoever serves the queues next knows of their marks.
        self.fill(site, Proposal { after, ..Proposal::default() }).await?;
        Ok(ids.into_iter().filter_map(|id| Some((id, self.queues.get(id)?.is_used()))).collect())
    }
}
