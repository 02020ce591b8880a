//! The regular expressions of permissions, policies and list filters, with the meaning that RabbitMQ's PCRE gives them.
//!
//! Work is bounded in steps and not in time, so a pattern and a name give the same answer on every node.

mod budget;
mod error;
mod literal;
mod matcher;
mod pcre;
mod syntax;
#[cfg(test)]
mod tests;

pub use budget::Budget;
pub use error::{BadPattern, FirstFailure, PatternError};
pub use matcher::Pattern;
pub use syntax::Variables;
