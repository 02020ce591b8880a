//! Counters and rates.

mod drops;
pub mod history;
mod traffic;

pub use drops::{DropReason, Drops};
pub use traffic::{Churn, ClientTraffic, Meter, Reading, Readings, SIZE_BOUNDS, Sizes, Stat, Tally, Traffic};
