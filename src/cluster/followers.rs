//! Sends huge bodies to a group's followers ahead of their entries, so that its other queues need not wait for them.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::layout::GroupId;
use super::member::Member;
use super::proxy::Followers;

struct OfGroup {
    member: Weak<Member>,
    group: GroupId,
}

pub fn of_group(member: &Arc<Member>, group: GroupId) -> Box<dyn Followers> {
    Box::new(OfGroup { member: Arc::downgrade(member), group })
}

impl Followers for OfGroup {
    fn send_ahead(&self, bodies: &[&Bytes]) -> BoxFuture<'static, Box<dyn Send>> {
        let (mut links, mut needed) = (Vec::new(), 0);
        if let Some(member) = self.member.upgrade() {
            let state = member.state.lock();
            let nodes = state.layout.members(self.group);
            let with_room = nodes.iter().filter(|node| !state.lacks_room(self.group, node.id));
            links.extend(with_room.filter_map(|node| state.link(node.id)).cloned());
            needed = nodes.len() / 2;
        }
        let (mut kept, mut arrivals) = (Vec::new(), FuturesUnordered::new());
        for link in links {
            let sent = Vec::from_iter(bodies.iter().map(|body| link.send_ahead(body)));
            arrivals.push(join_all(sent.iter().map(|one| one.arrived.clone())));
            kept.extend(sent);
        }
        // An entry takes its bodies along to a follower that has not been sent them.
        async move {
            while needed > 0
                && let Some(arrived) = arrivals.next().await
            {
                needed -= usize::from(!arrived.contains(&false));
            }
            Box::new(kept) as Box<dyn Send>
        }
        .boxed()
    }
}
