//! Pages on disk. A page may refer to a shared body, which is itself stored as a page.

mod read;
pub mod shared;
mod write;

pub use read::{Reader, read_all};
pub use write::{Unwritten, Writer, remove_segment};
