//! The message in its two formats, and the types that those are made of. Nothing here does I/O.

pub mod amqp10;
pub mod chunk;
mod content;
mod convert;
mod deaths;
mod entry;
mod fields;
mod format;
pub(crate) mod json;
pub mod mqtt_headers;
mod outgoing;
mod properties;
mod stamp;
mod strings;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod time;

pub use content::{Body, LARGE_BODY, Message};
pub use convert::id_bytes;
pub use deaths::DeathRecord;
pub use entry::{Entries, Entry, MAX_COUNT};
pub use fields::HeaderValue;
pub use format::Format;
pub use outgoing::Converted;
pub use properties::Properties;
pub use stamp::Stamp;
pub(crate) use strings::{Parsed, long, put_long, put_short, short};
pub use table::{MAX_NESTING, RawTable, RawValue, Table, Value};
pub use time::{Clock, Millis, StoredTime};
