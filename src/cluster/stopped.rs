//! What a stopped member holds, for a backup. It talks to no other node.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::group::LOG_PREFIX;
use super::layout::{GroupId, Layout, Site};
use super::lifecycle::refusal;
use super::member::{Identity, LAYOUT_KEY, Member, State, random};
use super::placements::Placed;
use super::raft::Log;
use crate::broker::{Broker, MEMBERSHIP_KEY, Stored};
use crate::flavor::CookieSource;
use crate::journal::Id;
use crate::trust::{Cookie, Trust};

/// The name of the member that has stored this. `None` for a lone node.
pub fn member_name(stored: &Stored) -> io::Result<Option<String>> {
    let Some(identity) = stored.metadata::<Identity>(MEMBERSHIP_KEY)? else { return Ok(None) };
    if identity.ram {
        return Err(refusal("it is a RAM node's, which keeps nothing; choose a disc node"));
    }
    let layout: Layout = stored.metadata(LAYOUT_KEY)?.ok_or_else(|| refusal("the cluster's layout is missing"))?;
    let own = layout.nodes.into_iter().find(|node| node.first_id == identity.first_id);
    own.map(|node| Some(node.name)).ok_or_else(|| refusal("its cluster has forgotten it, and has deleted its queues"))
}

/// Applies all that the member has logged. Returns the queues that it has no copy of, each with the reason.
pub async fn catch_up_alone(broker: &Arc<Broker>) -> io::Result<BTreeMap<Id, String>> {
    let identity = broker.metadata(MEMBERSHIP_KEY)?.ok_or_else(|| refusal("this node is not in a cluster"))?;
    // It dials nobody, so any cookie does.
    let cookie = Cookie::of(&CookieSource::Text(random().to_string()))?;
    let trust = Arc::new(Trust::new(&cookie).map_err(io::Error::other)?);
    let member = Member::new(broker, trust, identity, String::new(), random())?;
    {
        // A queue that is served runs its rules, which would drop the unacknowledged messages beyond its limit.
        let placements = &mut member.state.lock().placements;
        let queues = Vec::from_iter(placements.all().map(|placed| placed.queue.clone()));
        queues.iter().for_each(|queue| placements.fence(queue, member.incarnation));
    }
    member.apply_logs().await?;
    member.shut_down().await;

    let mut has_log = BTreeMap::new();
    let groups = Vec::from_iter(member.state.lock().layout.groups.keys().copied());
    for group in groups {
        let log = Log::open(broker, format!("{LOG_PREFIX}{group}"), true).await;
        has_log.insert(group, log.is_ok_and(|log| log.applied().count() > 0));
    }
    let state = member.state.lock();
    let lack = |placed: &Placed| Some((placed.queue.id, member.why_lacking(&state, placed, &has_log)?));
    Ok(state.placements.all().filter_map(lack).collect())
}

impl Member {
    fn why_lacking(&self, state: &State, placed: &Placed, has_log: &BTreeMap<GroupId, bool>) -> Option<String> {
        if placed.placement.is_being_filled() {
            return Some("a restore had not finished filling it".into());
        }
        let nodes = match &placed.placement.site {
            Site::Node(home) if home == self.name() => return None,
            Site::Node(home) => vec![home.as_str()],
            Site::Group(group) if state.layout.is_member(*group, self.name()) => {
                return (has_log.get(group) != Some(&true)).then(|| "this member had yet to get its replica".into());
            }
            Site::Group(group) => state.layout.members(*group).iter().map(|node| node.name.as_str()).collect(),
        };
        Some(format!("it is on {}", nodes.join(", ")))
    }
}
