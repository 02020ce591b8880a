//! A shovel's destination in AMQP 1.0. `accepted` is a confirm, and any other outcome a nack.

use std::ops::RangeInclusive;

use anyhow::Result;

use super::session::{CHANNEL, HANDLE, Session};
use crate::wire::amqp10::{Attach, Disposition, LinkTarget, Performative, Source, State, Target, TransferStart};

pub struct Sender {
    pub session: Session,
    /// How many messages it has begun to send.
    count: u64,
    /// The last of them, and how much of it the broker's window has let through.
    payload: Vec<u8>,
    sent: usize,
}

impl Sender {
    pub fn new(session: Session) -> Self {
        Self { session, count: 0, payload: Vec::new(), sent: 0 }
    }

    pub async fn attach(&mut self, name: &str, address: &str) -> Result<()> {
        let attach = Attach {
            name,
            handle: HANDLE,
            snd_settle_mode: Some(Attach::UNSETTLED),
            source: Some(Source::default()),
            target: Some(LinkTarget::Node(Target { address: Some(address), ..Target::default() })),
            initial_delivery_count: Some(0),
            ..Attach::default()
        };
        self.session.attach(attach).await.map(drop)
    }

    /// Sends what it can of the last message. Returns whether another may follow.
    pub fn make_room(&mut self) -> bool {
        let delivery_id = (self.count as u32).wrapping_sub(1);
        let start = TransferStart { channel: CHANNEL, handle: HANDLE, delivery_id, settled: false };
        self.sent += self.session.send_transfers(start, &self.payload[self.sent..]);
        self.sent == self.payload.len() && self.session.flow.has_credit() && self.session.flow.has_window()
    }

    /// The caller makes room before and after.
    pub fn send(&mut self, head: &[u8], body: &[u8]) {
        (self.payload, self.sent, self.count) = ([head, body].concat(), 0, self.count + 1);
        self.session.flow.delivery_count = self.count as u32;
    }

    /// The numbers of messages, counted from 1, and whether they were accepted.
    pub fn take_outcome(&mut self) -> Result<Option<(RangeInclusive<u64>, bool)>> {
        // A delivery's id is the low half of its number, less one.
        let number = |id: u32| self.count.saturating_sub((self.count as u32).wrapping_sub(id).wrapping_sub(1).into());
        self.session.take_frames(|performative, _| {
            let Performative::Disposition(Disposition { first, last, state, settled: true, .. }) = performative else {
                return Ok(None);
            };
            let (first, last) = (number(first), number(last.unwrap_or(first)));
            Ok(Some((first..=last.max(first), matches!(state, Some(State::Accepted)))))
        })
    }
}
