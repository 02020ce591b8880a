//! The codec of RabbitMQ's stream protocol. A frame is its size, a key, a version and then [fields](Field).

mod chunk;
mod field;
mod frame;
mod request;
#[cfg(test)]
mod tests;

pub use chunk::{ChunkHeader, Published};
pub use field::{Field, Pairs, Start, Trailing};
pub use frame::{Code, Frame, Malformed, key, put_frame, put_response};
pub use request::{Request, VERSIONS};
