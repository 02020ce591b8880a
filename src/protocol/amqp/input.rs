//! Frames that straddle two reads.

use crate::wire::{FRAME_OVERHEAD, Frame, FrameKind, FrameStart};

/// This much of an unfinished body frame is passed on at once, which saves copying it twice.
const WORTH_PASSING: usize = 4096;

/// As far as its start tells.
pub fn frame_size(start: &[u8]) -> usize {
    FrameStart::decode(start).ok().flatten().map_or(0, |start| start.size) + FRAME_OVERHEAD
}

/// If `kept` is just the start of a body frame, returns what `fresh` has of its payload as a frame of its own, and
/// makes the kept frame that much shorter. One byte always stays behind, so the body is whole only once the frame has
/// ended properly.
pub fn split_body<'a>(kept: &mut [u8], fresh: &'a [u8]) -> Option<Frame<'a>> {
    let start = FrameStart::decode(kept).ok()??;
    let payload = &fresh[..start.size.saturating_sub(1).min(fresh.len())];
    if start.kind != FrameKind::Body || kept.len() != FrameStart::SIZE || payload.len() < WORTH_PASSING {
        return None;
    }
    kept.copy_from_slice(&FrameStart { size: start.size - payload.len(), ..start }.encode());
    Some(Frame { kind: start.kind, channel: start.channel, payload })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::protocol::driver::{Input, Pause, Receiver};

    /// Pauses before one frame in five.
    struct Pausing {
        random: Rng,
        paused: bool,
        received: Vec<Vec<u8>>,
    }

    impl Pausing {
        fn take(&mut self, frame: Frame<'_>) {
            self.received.resize(self.received.len().max(usize::from(frame.channel) + 1), Vec::new());
            self.received.last_mut().unwrap().extend_from_slice(frame.payload);
        }
    }

    impl Receiver for Pausing {
        const HEADER_SIZE: usize = FrameStart::SIZE;

        fn receive(&mut self, input: &[u8]) -> usize {
            let mut taken = 0;
            self.paused = false;
            while let Some(frame) = Frame::decode(&input[taken..], 20_000).unwrap() {
                self.paused = self.random.u8(..5) == 0;
                if self.paused {
                    break;
                }
                self.take(frame);
                taken += frame.size();
            }
            taken
        }

        fn pause(&self) -> Option<Pause> {
            self.paused.then_some(Pause::Broker)
        }

        fn frame_size(start: &[u8]) -> usize {
            frame_size(start)
        }

        fn receive_part(&mut self, kept: &mut [u8], fresh: &[u8]) -> usize {
            let part = if self.paused { None } else { split_body(kept, fresh) };
            part.inspect(|part| self.take(*part)).map_or(0, |part| part.payload.len())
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
                (Pausing { random: random.fork(), paused: false, received: Vec::new() }, &sent[..]);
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
            assert_eq!(input.capacity(), 0, "seed {seed}: an idle connection holds a buffer");
        }
    }
}
