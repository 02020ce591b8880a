//! The message and the field table. Nothing here does I/O.

mod content;
mod entry;
mod format;
pub(crate) mod json;
mod properties;
mod stamp;
mod strings;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod time;

pub use content::{Body, LARGE_BODY, Message};
pub use entry::{Entries, Entry, MAX_COUNT};
pub use format::Format;
pub use properties::Properties;
pub use stamp::Stamp;
pub(crate) use strings::{Parsed, long, put_long, put_short, short};
pub use table::{MAX_NESTING, RawTable, RawValue, Table, Value};
pub use time::{Clock, Millis, StoredTime};
