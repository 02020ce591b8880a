//! What the rates and depths were, for a week. It is all on disk, and only what has changed is written.

mod file;
mod row;
mod series;
mod store;

pub use row::{COUNTED, Levels, Row, Subject};
pub use series::Series;
pub use store::{History, STEP};
