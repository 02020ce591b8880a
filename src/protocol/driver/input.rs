//! Bytes from the socket. They are read into a buffer of the thread and decoded there, so a connection keeps only
//! what it could not use at once: the start of a frame, or the rest of a read while it is paused.

/// Why a connection takes no more frames for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// The client has to read its replies first.
    Output,
    /// It waits for back-pressure to end, for the disk or for other nodes.
    Broker,
}

pub trait Receiver {
    /// How much of a frame's start [`Self::receive_part`] needs to see.
    const HEADER_SIZE: usize = 0;

    /// Takes the whole frames at the start of `input`, or those before a pause. Returns their size.
    fn receive(&mut self, input: &[u8]) -> usize;

    /// Why the last [`Self::receive`] stopped early.
    fn pause(&self) -> Option<Pause>;

    /// The least size that a frame with this start can have.
    fn frame_size(start: &[u8]) -> usize {
        start.len()
    }

    /// May take some of `fresh`, which continues the unfinished frame in `kept`, and amend `kept` to match. That saves
    /// copying a large body twice. Returns how much it took.
    fn receive_part(&mut self, _kept: &mut [u8], _fresh: &[u8]) -> usize {
        0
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

    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        self.kept.capacity()
    }

    pub fn kept(&self) -> &[u8] {
        &self.kept[self.start..]
    }

    /// For a receiver that is paused.
    pub fn keep(&mut self, fresh: &[u8]) {
        self.kept.extend_from_slice(fresh);
    }

    /// Offers what is kept to the receiver. Returns whether it took any.
    pub fn retry(&mut self, receiver: &mut impl Receiver) -> bool {
        let taken = receiver.receive(self.kept());
        self.start += taken;
        if self.start == self.kept.len() {
            *self = Self::default();
        }
        taken > 0
    }

    /// The receiver must not be paused.
    pub fn feed<R: Receiver>(&mut self, mut fresh: &[u8], receiver: &mut R) {
        self.kept.drain(..std::mem::take(&mut self.start));
        fresh = &fresh[receiver.receive_part(&mut self.kept, fresh)..];
        // Only the frame that straddles two reads is copied: first enough to know its size, then the rest of it.
        while !self.kept.is_empty() && !fresh.is_empty() && receiver.pause().is_none() {
            let missing;
            (missing, fresh) =
                fresh.split_at(R::frame_size(&self.kept).saturating_sub(self.kept.len()).clamp(1, fresh.len()));
            self.kept.extend_from_slice(missing);
            self.retry(receiver);
        }
        if self.kept.is_empty() {
            fresh = &fresh[receiver.receive(fresh)..];
            let (header, payload) = fresh.split_at(R::HEADER_SIZE.min(fresh.len()));
            self.kept.extend_from_slice(header);
            fresh = &payload[receiver.receive_part(&mut self.kept, payload)..];
        }
        self.kept.extend_from_slice(fresh);
    }
}
