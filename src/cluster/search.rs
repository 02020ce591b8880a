//! Asks the peers who they are: to find a cluster before this node serves clients, and afterwards to notice a split.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::discovery::{Dns, Introduction, Step, Survey};
use super::lifecycle::{Cluster, Search};
use super::member::{Identity, Member};
use super::net::{Call, Link};
use crate::broker::MEMBERSHIP_KEY;

const RETRY: Duration = Duration::from_millis(250);
/// How often a node that waits says why.
const REMINDER: Duration = Duration::from_secs(60);
const SPLIT_CHECK: Duration = Duration::from_secs(2);
/// Of the addresses of a DNS name, no more are asked.
const MAX_ADDRESSES: usize = 256;

type Answer = (String, io::Result<Introduction>);

async fn resolve(Dns { name, .. }: &Dns) -> io::Result<BTreeSet<SocketAddr>> {
    Ok(tokio::net::lookup_host(name).await?.take(MAX_ADDRESSES).collect())
}

/// Takes in the nodes that have answered, and returns what is wrong with the others.
fn record(survey: &mut Survey, answers: Vec<Answer>, own: u64) -> Vec<String> {
    let mut gaps = Vec::new();
    for (address, answer) in answers {
        match answer {
            Ok(node) if node.process == own || survey.others.iter().any(|(_, one)| one.process == node.process) => {}
            Ok(node) => survey.others.push((address, node)),
            Err(error) => gaps.push(format!("no answer from {address} ({error})")),
        }
    }
    gaps
}

impl Cluster {
    pub(super) fn introduction(&self) -> io::Result<Introduction> {
        let (cluster, member) =
            (self.broker.metadata::<Identity>(MEMBERSHIP_KEY)?.map(|own| own.cluster), self.member());
        let runs_alone = || self.incarnation.try_lock().is_ok_and(|incarnation| incarnation.is_some());
        Ok(Introduction {
            name: self.broker.node_name.clone(),
            process: self.process,
            version: self.settings.version,
            ram: self.settings.ram,
            running: if cluster.is_some() { member.is_some() } else { runs_alone() },
            cluster,
            superseded: self.hello(member.as_deref()).superseded,
            has_peers: self.settings.discovery.has_peers(),
            has_data: cluster.is_none() && self.has_data(),
            founder: self.search.lock().as_ref().and_then(|search| search.founder),
        })
    }

    async fn ask(&self, address: &str) -> io::Result<Introduction> {
        let (_, reader, writer) = self.dial(address).await?;
        let (link, carry) = Link::new((reader, writer), drop, |_| false);
        tokio::select! {
            introduction = link.call(Call::Introduce) => introduction,
            broken = carry => Err(broken),
        }
    }

    async fn ask_all(&self, addresses: impl IntoIterator<Item = String>) -> Vec<Answer> {
        let ask = |address: String| async move {
            let answer = self.ask(&address).await;
            (address, answer)
        };
        join_all(addresses.into_iter().map(ask)).await
    }

    async fn survey(&self) -> Survey {
        let (discovery, mut survey) = (&self.settings.discovery, Survey::default());
        survey.gaps = record(&mut survey, self.ask_all(discovery.peers.clone()).await, self.process);
        let Some(dns @ Dns { name, target_size }) = &discovery.dns else { return survey };
        match resolve(dns).await {
            Ok(addresses) => {
                let (v4, v6): (Vec<_>, Vec<_>) = addresses.into_iter().partition(SocketAddr::is_ipv4);
                let texts = |addresses: Vec<SocketAddr>| Vec::from_iter(addresses.iter().map(SocketAddr::to_string));
                let (v4, v6) = tokio::join!(self.ask_all(texts(v4)), self.ask_all(texts(v6)));
                let families = [v4, v6].into_iter().filter(|answers| !answers.is_empty());
                let gaps = Vec::from_iter(families.map(|answers| record(&mut survey, answers, self.process)));
                // A name may have both kinds of address for nodes that listen on one.
                survey.gaps.extend(gaps.into_iter().min_by_key(Vec::len).unwrap_or_default());
            }
            Err(error) => survey.gaps.push(format!("cannot look {name} up ({error})")),
        }
        let found = survey.others.len() + 1;
        if found < *target_size {
            survey.gaps.push(format!("{found} of the {target_size} nodes of cluster.target_size found by {name}"));
        }
        survey
    }

    /// Whether this node must [find its peers](Self::find_peers) before it serves clients.
    pub fn needs_peers(&self) -> bool {
        self.settings.discovery.has_peers() && !self.broker.is_clustered()
    }

    /// Why this node is still waiting for its peers, if it is.
    pub fn waiting(&self) -> Option<String> {
        self.search.lock().as_ref().map(|search| search.reason.clone())
    }

    /// Resolves once this node has joined its peers' cluster or [is to found it](Self::found_for_peers), or after `stop`.
    pub fn find_peers(self: &Arc<Self>, stop: CancellationToken) -> impl Future<Output = ()> + Send + use<> {
        *self.search.lock() = Some(Search { reason: "they have not been asked yet".into(), founder: None });
        self.clone().search_until(stop)
    }

    /// The node serves clients, or has been stopped.
    pub fn end_search(&self) {
        *self.search.lock() = None;
    }

    async fn search_until(self: Arc<Self>, stop: CancellationToken) {
        let (began, mut logged) = (Instant::now(), (String::new(), Instant::now()));
        for attempt in 0.. {
            let reason = match self.try_peers(attempt, &stop).await {
                Err(reason) if !stop.is_cancelled() => reason.to_string(),
                _ => return,
            };
            if reason != logged.0 || logged.1.elapsed() >= REMINDER {
                tracing::warn!(reason, "waiting for the peers, and serving no client meanwhile");
                logged = (reason.clone(), Instant::now());
            }
            self.search.lock().iter_mut().for_each(|search| search.reason.clone_from(&reason));
            stop.run_until_cancelled(sleep(if began.elapsed() < REMINDER { RETRY } else { 4 * RETRY })).await;
        }
    }

    async fn try_peers(self: &Arc<Self>, attempt: usize, stop: &CancellationToken) -> io::Result<()> {
        // By an earlier attempt, or by `join_cluster`.
        if self.broker.is_clustered() {
            return match self.member().is_some_and(|member| member.returned.is_cancelled()) {
                true => Ok(()),
                false => Err(io::Error::other("this node has joined, but has not caught up yet")),
            };
        }
        let survey = stop.run_until_cancelled(self.survey()).await.ok_or(io::ErrorKind::Interrupted)?;
        let (step, founder) = survey.next_step(&self.introduction()?);
        self.search.lock().iter_mut().for_each(|search| search.founder = founder);
        match step {
            Step::Found => Ok(()),
            Step::Wait(reason) => Err(io::Error::other(reason)),
            Step::Join(addresses) => {
                // Each in turn, since one may be cut off from its majority.
                let address = &addresses[attempt % addresses.len()];
                self.search.lock().iter_mut().for_each(|search| search.reason = format!("joining {address}"));
                let joined = self.join_until(address, self.settings.ram, stop).await;
                joined.map(drop).map_err(|error| io::Error::other(format!("cannot join {address}: {error}")))
            }
        }
    }

    /// Keeps looking at the peers' addresses, and at those of members out of reach, for a node that serves apart.
    pub(super) async fn watch_for_split(self: Arc<Self>, member: Arc<Member>) {
        // The addresses that have led to a member, with its name. They are not asked again while it is in reach.
        let mut known = BTreeSet::new();
        loop {
            sleep(SPLIT_CHECK).await;
            let mut addresses: BTreeSet<_> = {
                let state = member.state.lock();
                let lost = state.layout.nodes.iter().filter(|node| !member.can_reach(&state, node.id));
                let in_reach =
                    |name: &String| state.layout.node(name).is_some_and(|one| member.can_reach(&state, one.id));
                known.retain(|(_, name)| in_reach(name));
                lost.map(|node| node.address.clone()).collect()
            };
            addresses.extend(self.settings.discovery.peers.iter().cloned());
            if let Some(dns) = &self.settings.discovery.dns {
                addresses.extend(resolve(dns).await.unwrap_or_default().iter().map(SocketAddr::to_string));
            }
            addresses.retain(|address| known.iter().all(|(known, _)| known != address));

            let (answers, mut survey) = (self.ask_all(addresses).await, Survey::default());
            for (address, answer) in &answers {
                let is_member = |node: &&Introduction| node.cluster == Some(member.identity.cluster);
                known.extend(answer.iter().filter(is_member).map(|node| (address.clone(), node.name.clone())));
            }
            record(&mut survey, answers, self.process);
            let Ok(own) = self.introduction() else { continue };
            let (apart, before) = (survey.apart_from(&own), &mut member.state.lock().apart);
            for (node, address) in apart.iter().filter(|one| !before.contains(one)) {
                tracing::error!(node, address, "the cluster is split: a peer serves clients apart from it");
            }
            *before = apart;
        }
    }
}
