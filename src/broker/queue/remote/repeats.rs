//! Sends a large body to another node once, however many of that node's queues it is published to.

use std::io;

use bytes::Bytes;

use super::{Request, RequestKind};
use crate::journal::Journal;
use crate::message::Entries;

/// Beyond either of these, both ends of a link forget the bodies that they have.
const MOST_BODIES: usize = 128;
const MOST_BYTES: usize = 32 << 20;

/// The parts of a publish that were sent without their bodies: each part's index, and its body's among the recent.
pub type Repeats = Vec<(usize, usize)>;

/// The large bodies that a link has lately carried. Its two ends see the same requests, and so keep the same list.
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
    pub fn strip(&mut self, request: &mut Request) -> Repeats {
        let mut repeats = Repeats::new();
        for (index, part) in published(request).iter_mut().enumerate() {
            let Some(body) = part.large_body() else { continue };
            match self.0.iter().position(|recent| std::ptr::eq(&**recent, &**body)) {
                Some(recent) => {
                    *part = Entries::new(Bytes::copy_from_slice(part.parts()[0]), None);
                    repeats.push((index, recent));
                }
                None => self.remember(body),
            }
        }
        repeats
    }

    /// For the receiver: puts them back, as bodies that its queues share.
    pub fn restore(&mut self, request: &mut Request, repeats: Repeats, journal: &Journal) -> io::Result<()> {
        let mut repeats = repeats.into_iter().peekable();
        for (index, part) in published(request).iter_mut().enumerate() {
            if let Some((_, recent)) = repeats.next_if(|&(repeat, _)| repeat == index) {
                let whole = self.0.get_mut(recent).and_then(|body| {
                    *body = journal.share(std::mem::take(body));
                    Entries::from_disk_apart(Bytes::copy_from_slice(part.parts()[0]), body.clone())
                });
                *part = whole.ok_or_else(|| io::Error::other("a publish repeats a body that it has not sent"))?;
            } else if let Some(body) = part.large_body() {
                self.remember(body);
            }
        }
        Ok(())
    }
}
