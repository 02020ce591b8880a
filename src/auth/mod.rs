//! Who a client is, and what it may do.

mod answers;
mod attempts;
mod backend;
mod chain;
mod guarded;
pub mod http;
pub mod ldap;
pub mod oauth2;
mod permission;
mod principal;
mod question;
mod throttle;
mod user;

pub use answers::CacheLimits;
pub use attempts::{AttemptCounts, Attempts};
pub use backend::{Account, Backend, BackendKind, CallLimits, Credentials, Proof, Question, Refusal, Rights};
pub use chain::{Attempt, Chain, Entrance, Refusals, Step};
pub use guarded::{Extent, Trouble};
pub use permission::{Access, Grant, PermissionSpec, TopicPermissionSpec, Topics};
pub use principal::Principal;
pub use question::OwnedQuestion;
pub use throttle::{LoginThrottle, ThrottleLimits};
pub use user::{Hashing, Password, UserSpec};
