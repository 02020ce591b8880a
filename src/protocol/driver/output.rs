//! Bytes on their way to the socket. Small parts are copied into one buffer; large bodies are only pointed at.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

use crate::resources::SpareBuffer;

thread_local! {
    static SPARE: SpareBuffer = const { SpareBuffer::new(768 << 10) };
}

#[derive(Default)]
pub struct Output {
    buffer: Vec<u8>,
    /// How much of the buffer has been written.
    sent: usize,
    /// Parts of bodies, each with the place in the buffer where it belongs. An empty one ends a write.
    shared: VecDeque<(usize, Bytes)>,
    shared_bytes: usize,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len() - self.sent + self.shared_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn reserve(&mut self, bytes: usize) {
        SPARE.with(|spare| spare.reserve(&mut self.buffer, bytes));
    }

    /// Only to append to.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Appends `part` without copying it.
    pub fn share(&mut self, part: Bytes) {
        self.shared_bytes += part.len();
        self.shared.push_back((self.buffer.len(), part));
    }

    /// What follows goes in another write, and so in another WebSocket message.
    pub fn end_write(&mut self) {
        self.share(Bytes::new());
    }

    /// Appends an output of which nothing has been written.
    pub fn append(&mut self, later: Self) {
        let base = self.buffer.len();
        self.shared.extend(later.shared.into_iter().map(|(at, bytes)| (base + at, bytes)));
        self.shared_bytes += later.shared_bytes;
        self.buffer.extend_from_slice(&later.buffer);
    }

    /// What to write next, in order.
    pub fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let (mut from, mut ended) = (self.sent, false);
        let stops = self.shared.iter().map(|(at, bytes)| (*at, &bytes[..])).chain([(self.buffer.len(), &[][..])]);
        let stops = stops.take_while(move |(_, shared)| !std::mem::replace(&mut ended, shared.is_empty()));
        let parts = stops.flat_map(move |(at, shared)| [&self.buffer[std::mem::replace(&mut from, at)..at], shared]);
        parts.filter(|part| !part.is_empty()).map(IoSlice::new)
    }

    /// The socket has taken this much of the [slices](Self::slices).
    pub fn advance(&mut self, mut written: usize) {
        while let Some((at, bytes)) = self.shared.front_mut()
            && written > *at - self.sent
        {
            written -= *at - std::mem::replace(&mut self.sent, *at);
            let part = written.min(bytes.len());
            bytes.advance(part);
            (written, self.shared_bytes) = (written - part, self.shared_bytes - part);
            self.shared.pop_front_if(|(_, bytes)| bytes.is_empty());
        }
        self.sent += written;
        self.shared.pop_front_if(|(at, bytes)| bytes.is_empty() && *at == self.sent);
        if self.is_empty() {
            self.clear();
        } else if self.sent > self.buffer.len() / 2 {
            self.buffer.drain(..self.sent);
            self.shared.iter_mut().for_each(|(at, _)| *at -= self.sent);
            self.sent = 0;
        }
    }

    pub fn clear(&mut self) {
        SPARE.with(|spare| spare.give_back(std::mem::take(self).buffer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_the_same_however_the_writes_are_cut() {
        for seed in 0..500 {
            let (mut random, mut output) = (fastrand::Rng::with_seed(seed), Output::default());
            // What is left of each write.
            let mut expected = VecDeque::from([Vec::new()]);
            for step in 0..80 {
                if step < 50 && random.bool() {
                    let part: Bytes = (0..random.usize(1..300)).map(|_| random.u8(..)).collect();
                    let mut later = Output::default();
                    let target = if random.bool() { &mut output } else { &mut later };
                    match random.bool() {
                        true => target.share(part.clone()),
                        false => target.buffer().extend_from_slice(&part),
                    }
                    expected.back_mut().unwrap().extend_from_slice(&part);
                    if random.u8(..4) == 0 {
                        target.end_write();
                        expected.push_back(Vec::new());
                    }
                    output.append(later);
                }
                let slices: Vec<_> = output.slices().collect();
                assert!(slices.iter().map(|slice| &**slice).collect::<Vec<_>>().concat() == expected[0], "seed {seed}");
                // Often at or beside the end of a slice.
                let edge: usize = slices.iter().take(random.usize(..4)).map(|slice| slice.len()).sum();
                let written = [edge.saturating_sub(1), edge, edge + 1, random.usize(..200)][random.usize(..4)];
                let written = written.min(expected[0].len());
                output.advance(expected[0].drain(..written).len());
                if expected.len() > 1 && expected[0].is_empty() {
                    expected.pop_front();
                }
                assert_eq!(output.len(), expected.iter().map(Vec::len).sum::<usize>(), "seed {seed}");
            }
        }
    }
}
