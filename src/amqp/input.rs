//! Bytes from the socket. They are read into a buffer of the thread and decoded there, so a connection keeps only
//! what it could not use at once: the start of a frame, or the rest of a read while it is paused.

use super::connection::Connection;
use crate::wire::{FRAME_OVERHEAD, Frame};

pub trait Receiver {
    /// Takes the whole frames at the start of `input`, or those before a pause. Returns their size.
    fn receive(&mut self, input: &[u8]) -> usize;
    fn is_paused(&self) -> bool;
}

impl Receiver for Connection {
    fn receive(&mut self, input: &[u8]) -> usize {
        Connection::receive(self, input)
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
        // Only the frame that straddles two reads is copied: first enough to know its size, then the rest of it.
        while !self.kept.is_empty() && !fresh.is_empty() && !connection.is_paused() {
            let size = Frame::expected_size(&self.kept).unwrap_or(FRAME_OVERHEAD);
            let missing;
            (missing, fresh) = fresh.split_at(size.saturating_sub(self.kept.len()).clamp(1, fresh.len()));
            self.kept.extend_from_slice(missing);
            self.retry(connection);
        }
        if self.kept.is_empty() {
            fresh = &fresh[connection.receive(fresh)..];
        }
        self.kept.extend_from_slice(fresh);
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::wire::FrameKind;

    /// Pauses before one frame in five.
    struct Fitful {
        random: Rng,
        paused: bool,
        received: Vec<u8>,
    }

    impl Receiver for Fitful {
        fn receive(&mut self, input: &[u8]) -> usize {
            let mut taken = 0;
            self.paused = false;
            while let Some(frame) = Frame::decode(&input[taken..], 100).unwrap() {
                self.paused = self.random.u8(..5) == 0;
                if self.paused {
                    break;
                }
                frame.encode(&mut self.received);
                taken += frame.size();
            }
            taken
        }

        fn is_paused(&self) -> bool {
            self.paused
        }
    }

    #[test]
    fn the_frames_are_the_same_however_the_reads_are_cut() {
        for seed in 0..500 {
            let (mut random, mut sent, mut input) = (Rng::with_seed(seed), Vec::new(), Input::default());
            for channel in 0..40 {
                let payload = &vec![channel as u8; [0, 1, 7, 100][random.usize(..4)]];
                Frame { kind: FrameKind::Body, channel, payload }.encode(&mut sent);
            }
            let (mut receiver, mut rest) =
                (Fitful { random: random.fork(), paused: false, received: Vec::new() }, &sent[..]);
            while !rest.is_empty() || receiver.paused {
                if receiver.paused {
                    input.retry(&mut receiver);
                } else {
                    let read;
                    (read, rest) = rest.split_at(random.usize(1..[2, 12, 400][seed as usize % 3]).min(rest.len()));
                    input.feed(read, &mut receiver);
                }
            }
            assert_eq!(receiver.received, sent, "seed {seed}");
            assert_eq!(input.kept.capacity(), 0, "seed {seed}: an idle connection holds a buffer");
        }
    }
}
