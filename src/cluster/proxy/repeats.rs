//! Sends a large body to another node once, however many of that node's queues it is published to.

use std::io;

use bytes::Bytes;

use super::{Request, RequestKind};
use crate::journal::Journal;
use crate::message::Entries;

/// Beyond either of these, both ends of a link forget the bodies that they have.
const MOST_BODIES: usize = 128;
const MOST_BYTES: usize = 32 << 20;

/// The parts of a publish that have a shared body: each part's index and, if it is sent without its body, that body's
/// index among the recent.
pub type Repeats = Vec<(usize, Option<usize>)>;

/// The shared bodies that a link has lately carried. Its two ends see the same requests, and so keep the same list.
#[derive(Default)]
pub struct RecentBodies(Vec<Bytes>);

fn published(request: &mut Request) -> &mut [Entries] {
    match &mut request.1 {
        RequestKind::Publish(parts) => parts,
        _ => &mut [],
    }
}

impl RecentBodies {
    /// Both ends do this at the same point of the link's messages.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn remember(&mut self, body: &Bytes) {
        if self.0.len() == MOST_BODIES || self.0.iter().map(Bytes::len).sum::<usize>() > MOST_BYTES {
            self.clear();
        }
        self.0.push(body.clone());
    }

    /// For the sender: takes out the bodies that the receiver has.
    pub fn strip(&mut self, request: &mut Request, is_shared: impl Fn(&Bytes) -> bool) -> Repeats {
        let mut repeats = Repeats::new();
        for (index, part) in published(request).iter_mut().enumerate() {
            let Some(body) = part.large_body().filter(|body| is_shared(body)) else { continue };
            let recent = self.0.iter().position(|recent| std::ptr::eq(&**recent, &**body));
            match recent {
                Some(_) => *part = Entries::new(Bytes::copy_from_slice(part.parts()[0]), None),
                None => self.remember(body),
            }
            repeats.push((index, recent));
        }
        repeats
    }

    /// For the receiver: puts them back, as bodies that its queues share.
    pub fn restore(&mut self, request: &mut Request, repeats: Repeats, journal: &Journal) -> io::Result<()> {
        let (parts, malformed) = (published(request), || io::Error::other("a publish lacks its shared body"));
        for (index, recent) in repeats {
            let part = parts.get_mut(index).ok_or_else(malformed)?;
            let body = match recent {
                Some(recent) => self.0.get(recent).ok_or_else(malformed)?.clone(),
                None => journal.intern(part.large_body().ok_or_else(malformed)?.clone()),
            };
            if recent.is_none() {
                self.remember(&body);
            }
            *part = Entries::from_disk_apart(Bytes::copy_from_slice(part.parts()[0]), body).ok_or_else(malformed)?;
        }
        Ok(())
    }
}
