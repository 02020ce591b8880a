//! Messages that no client publishes: the broker itself brings them into a queue, from another or from another broker.
//!
//! On a lone node a move between queues is one atomic record. In a cluster the two ends may be in different logs, so
//! the source keeps a message until it is safe at the other end.

mod arrival;
pub(super) mod dead_letters;
mod death;
pub(super) mod delayed;
pub(super) mod overdue;
mod redrive;

pub use redrive::{Redrive, Redriven};
