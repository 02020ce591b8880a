//! Who a client is, and what it may do.

mod permission;
mod user;

pub use permission::{Access, Grant, PermissionSpec, TopicPermissionSpec};
pub use user::{Hashing, Password, UserSpec};
