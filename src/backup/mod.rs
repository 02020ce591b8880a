//! The backup file: a magic, a version, and then frames. The first lists the contents, and the last marks the end.
//!
//! | Bytes | Field of a frame, little-endian |
//! | --- | --- |
//! | 4, 4, 4 | Kind; the queue's index in the contents, or a body's number; size of the payload |
//! | 4 | CRC-32 of the payload |
//! | 4 | CRC-32 of the header so far, starting from that of the frame before |
//!
//! The checksums form a chain, so a frame that is missing, repeated or out of place fails like a damaged one.

mod decode;
mod encode;
mod file;
mod format;

pub use decode::{Decoder, Fault};
pub use encode::Encoder;
pub use file::{Reader, chunks};
pub use format::{Contents, Frame, Listed, Missing, Sharing};
