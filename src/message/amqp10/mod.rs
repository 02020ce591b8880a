//! AMQP 1.0's type system, and the sections of its messages.
//!
//! A peer's bytes are checked once, by [`Value::decode`] or [`Sections::decode`]. Values borrow from them, and a list
//! or a map is read only as it is iterated, so no count reserves memory.

mod address;
mod encoding;
mod head;
mod sections;
mod value;
mod writer;

pub use address::{exchange_address, key_of_address, queue_address, queue_of_address};
pub use encoding::{DecodeError, MAX_EMPTY_ELEMENTS, MAX_HEAD, MAX_NESTING, MAX_VALUES};
pub use head::{CC, DEATHS, Facts, Head, Header, Properties, section};
pub use sections::{BodyKind, Sections, data_sections};
pub use value::{Array, Described, Items, List, Map, Value};
pub use writer::Writer;
