//! Bytes from the socket. They are read into a buffer of the thread and decoded there, so a connection keeps only
//! what it could not use at once: the start of a frame, or the rest of a read while it is paused.

use super::connection::Connection;
use crate::wire::{FRAME_OVERHEAD, Frame, FrameKind, FrameStart};

/// This much of an unfinished body frame is passed on at once, which saves copying it twice.
const WORTH_PASSING: usize = 4096;

pub trait Receiver {
    /// Takes the whole frames at the start of `input`, or those before a pause. Returns their size.
    fn receive(&mut self, input: &[u8]) -> usize;
    /// Takes a part of a body frame as if it were a frame of its own.
    fn receive_part(&mut self, part: Frame<'_>);
    fn is_paused(&self) -> bool;
}

impl Receiver for Connection {
    fn receive(&mut self, input: &[u8]) -> usize {
        Connection::receive(self, input)
    }

    fn receive_part(&mut self, part: Frame<'_>) {
        Connection::receive_part(self, part);
    }

    fn is_paused(&self) -> bool {
        Connection::is_paused(self)
    }
}

#[derive(Default)]
pub struct Input {
    kept: Vec<u8>,
    /// How much of that has been used.
    start: usize,
}

impl Input {
    pub fn new(kept: Vec<u8>) -> Self {
        Self { kept, start: 0 }
    }

    /// Offers what is kept to the connection. Returns whether it took any.
    pub fn retry(&mut self, connection: &mut impl Receiver) -> bool {
        let taken = connection.receive(&self.kept[self.start..]);
        self.start += taken;
        if self.start == self.kept.len() {
            *self = Self::default();
        }
        taken > 0
    }

    pub fn feed(&mut self, mut fresh: &[u8], connection: &mut impl Receiver) {
        self.kept.drain(..std::mem::take(&mut self.start));
        fresh = self.pass_on_body(fresh, connection);
        // Only the frame that straddles two reads is copied: first enough to know its size, then the rest of it.
        while !self.kept.is_empty() && !fresh.is_empty() && !connection.is_paused() {
            let size = FrameStart::decode(&self.kept).ok().flatten().map_or(0, |start| start.size) + FRAME_OVERHEAD;
            let missing;
            (missing, fresh) = fresh.split_at(size.saturating_sub(self.kept.len()).clamp(1, fresh.len()));
            self.kept.extend_from_slice(missing);
            self.retry(connection);
        }
        if self.kept.is_empty() {
            fresh = &fresh[connection.receive(fresh)..];
            let (start, payload) = fresh.split_at(FrameStart::SIZE.min(fresh.len()));
            self.kept.extend_from_slice(start);
            fresh = self.pass_on_body(payload, connection);
        }
        self.kept.extend_from_slice(fresh);
    }

    /// If just the start of a body frame is kept, passes on what `fresh` has of its payload, and makes the frame that
    /// much shorter. One byte always stays behind, so the body is whole only once the frame has ended properly.
    fn pass_on_body<'a>(&mut self, fresh: &'a [u8], connection: &mut impl Receiver) -> &'a [u8] {
        let Ok(Some(start)) = FrameStart::decode(&self.kept) else { return fresh };
        let (payload, rest) = fresh.split_at(start.size.saturating_sub(1).min(fresh.len()));
        let is_bare_body = start.kind == FrameKind::Body && self.kept.len() == FrameStart::SIZE;
        if !is_bare_body || payload.len() < WORTH_PASSING || connection.is_paused() {
            return fresh;
        }
        connection.receive_part(Frame { kind: start.kind, channel: start.channel, payload });
        self.kept.copy_from_slice(&FrameStart { size: start.size - payload.len(), ..start }.encode());
        rest
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Pauses before one frame in five.
    struct Fitful {
        random: Rng,
        paused: bool,
        received: Vec<Vec<u8>>,
    }

    impl Receiver for Fitful {
        fn receive(&mut self, input: &[u8]) -> usize {
            let mut taken = 0;
            self.paused = false;
            while let Some(frame) = Frame::decode(&input[taken..], 20_000).unwrap() {
                self.paused = self.random.u8(..5) == 0;
                if self.paused {
                    break;
                }
                self.receive_part(frame);
                taken += frame.size();
            }
            taken
        }

        fn receive_part(&mut self, part: Frame<'_>) {
            self.received.resize(self.received.len().max(usize::from(part.channel) + 1), Vec::new());
            self.received.last_mut().unwrap().extend_from_slice(part.payload);
        }

        fn is_paused(&self) -> bool {
            self.paused
        }
    }

    #[test]
    fn the_frames_are_the_same_however_the_reads_are_cut() {
        for seed in 0..500 {
            let (mut random, mut sent, mut input) = (Rng::with_seed(seed), Vec::new(), Input::default());
            let (longest_read, longest_payload) =
                [(2, 100), (12, 100), (400, 100), (30_000, 20_000)][seed as usize % 4];
            let payload = |_| random.u8(..).to_be_bytes().repeat([0, 1, 7, longest_payload][random.usize(..4)]);
            let payloads: Vec<_> = (0..40).map(payload).collect();
            for (channel, payload) in (0..).zip(&payloads) {
                Frame { kind: FrameKind::Body, channel, payload }.encode(&mut sent);
            }
            let (mut receiver, mut rest) =
                (Fitful { random: random.fork(), paused: false, received: Vec::new() }, &sent[..]);
            while !rest.is_empty() || receiver.paused {
                if receiver.paused {
                    input.retry(&mut receiver);
                } else {
                    let read;
                    (read, rest) = rest.split_at(random.usize(1..longest_read).min(rest.len()));
                    input.feed(read, &mut receiver);
                }
            }
            assert!(receiver.received == payloads, "seed {seed}");
            assert_eq!(input.kept.capacity(), 0, "seed {seed}: an idle connection holds a buffer");
        }
    }
}
