//! Bodies that are sent ahead of the Raft entries that have them. The other end keeps each until it is told to drop it,
//! and calls only name it meanwhile.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::mpsc;

use super::protocol::{BodyNames, Call, Outbound};
use crate::cluster::raft_types::Payload;

/// The other end keeps the body for as long as this lives.
pub struct BodyAhead {
    /// Of the call that sent it.
    pub(super) number: u64,
    pub(super) body: Bytes,
    /// Resolves to false if the link breaks first.
    pub arrived: Shared<BoxFuture<'static, bool>>,
    pub(super) outbound: mpsc::UnboundedSender<Outbound>,
}

impl Drop for BodyAhead {
    fn drop(&mut self) {
        _ = self.outbound.send(Outbound::DropBody(self.number));
    }
}

/// At the end that has dialled.
#[derive(Default)]
pub struct SentBodies(Vec<Weak<BodyAhead>>);

/// At the other end.
#[derive(Default)]
pub struct KeptBodies(pub BTreeMap<u64, Bytes>);

fn bodies_of(call: &mut Call) -> impl Iterator<Item = &mut Bytes> {
    let entries = if let Call::Append(_, request) = call { &mut request.entries[..] } else { &mut [] };
    entries.iter_mut().flat_map(|entry| match &mut entry.payload {
        Payload::Normal(proposal) => &mut proposal.bodies[..],
        Payload::Blank | Payload::Membership(_) => &mut [],
    })
}

impl SentBodies {
    pub fn add(&mut self, ahead: &Arc<BodyAhead>) {
        self.0.retain(|other| other.strong_count() > 0);
        self.0.push(Arc::downgrade(ahead));
    }

    /// A log may give an equal body in place of the one that it was given.
    pub fn find(&self, body: &Bytes) -> Option<Arc<BodyAhead>> {
        let sent = || self.0.iter().filter_map(Weak::upgrade);
        sent().find(|one| std::ptr::eq(&*one.body, &**body)).or_else(|| sent().find(|one| one.body == *body))
    }

    /// Takes the bodies that the other end has out of the call. The second result must live until the call is on its way.
    pub fn strip(&self, call: &mut Call) -> (BodyNames, Vec<Arc<BodyAhead>>) {
        let strip = |(place, body): (usize, &mut Bytes)| {
            let ahead = self.find(body)?;
            *body = Bytes::new();
            Some(((place, ahead.number), ahead))
        };
        bodies_of(call).enumerate().filter_map(strip).unzip()
    }
}

impl KeptBodies {
    pub fn restore(&self, call: &mut Call, names: BodyNames) -> io::Result<()> {
        for (place, number) in names {
            let both = bodies_of(call).nth(place).zip(self.0.get(&number));
            let (body, kept) = both.ok_or_else(|| io::Error::other("a call names a body that has not been sent"))?;
            body.clone_from(kept);
        }
        Ok(())
    }
}
