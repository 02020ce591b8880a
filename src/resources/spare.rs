//! A buffer that a thread keeps between uses. An idle connection holds none, and a busy one should not allocate one for
//! every read and write.

use std::cell::Cell;
use std::ops::RangeInclusive;

/// Smaller buffers are cheap to allocate.
const SMALLEST: usize = 4 << 10;

/// For a thread-local variable.
pub struct SpareBuffer {
    buffer: Cell<Vec<u8>>,
    sizes: RangeInclusive<usize>,
}

impl SpareBuffer {
    pub const fn new(largest: usize) -> Self {
        Self { buffer: Cell::new(Vec::new()), sizes: SMALLEST..=largest }
    }

    /// Makes room for `bytes` more. A buffer that has no memory yet gets the spare's.
    #[inline]
    pub fn reserve(&self, buffer: &mut Vec<u8>, bytes: usize) {
        if buffer.capacity() == 0 && self.sizes.contains(&bytes) {
            *buffer = self.buffer.take();
        }
        buffer.reserve(bytes);
    }

    #[inline]
    pub fn give_back(&self, mut buffer: Vec<u8>) {
        if self.sizes.contains(&buffer.capacity()) {
            buffer.clear();
            self.buffer.set(buffer);
        }
    }
}
