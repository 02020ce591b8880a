//! Bytes from the socket. They are read into a buffer of the thread and decoded there, so a connection keeps only
//! what it could not use at once: the start of a frame, or the rest of a read while it is paused.

use super::connection::Connection;
use crate::wire::{FRAME_OVERHEAD, Frame};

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
    pub fn retry(&mut self, connection: &mut Connection) -> bool {
        let taken = connection.receive(&self.kept[self.start..]);
        self.start += taken;
        if self.start == self.kept.len() {
            *self = Self::default();
        }
        taken > 0
    }

    pub fn feed(&mut self, mut fresh: &[u8], connection: &mut Connection) {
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
