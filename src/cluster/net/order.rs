//! Which messages of a link must keep their order. Any other may overtake a large one.

use super::protocol::{Call, Inbound, Outbound};
use crate::cluster::layout::GroupId;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Sequence {
    Group(GroupId),
    ProxySession(u64),
    /// A queue's next session must find the consumers of its last one gone.
    SessionChanges,
    /// Both ends must see the same publishes of shared bodies in the same order.
    RecentBodies,
    BodyAhead(u64),
}

impl Outbound {
    pub fn sequences(&self) -> Vec<Sequence> {
        match self {
            Self::Heartbeat => vec![Sequence::RecentBodies],
            Self::Proxy(request, repeats) => {
                let mut all = vec![Sequence::ProxySession(request.session())];
                all.extend(request.changes_session().then_some(Sequence::SessionChanges));
                all.extend((!repeats.is_empty()).then_some(Sequence::RecentBodies));
                all
            }
            Self::Call(_, call, bodies) => {
                let bodies = bodies.iter().map(|&(_, number)| Sequence::BodyAhead(number));
                bodies.chain(call.ordered_within().map(Sequence::Group)).collect()
            }
            Self::KeepBody(number, _) | Self::DropBody(number) => vec![Sequence::BodyAhead(*number)],
            Self::WatchStatus => Vec::new(),
        }
    }
}

impl Inbound {
    pub fn sequences(&self) -> Vec<Sequence> {
        if let Self::Proxy(event) = self { vec![Sequence::ProxySession(event.session())] } else { Vec::new() }
    }
}

impl Call {
    fn ordered_within(&self) -> Option<GroupId> {
        match *self {
            Self::Append(group, _)
            | Self::TransferLeader(group, _)
            | Self::Cursors(group)
            | Self::Merge(group, _)
            | Self::Install(group, ..) => Some(group),
            _ => None,
        }
    }
}
