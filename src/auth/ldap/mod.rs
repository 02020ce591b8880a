//! Users and their rights from an LDAP directory.

mod backend;
mod ber;
mod connection;
mod directory;
mod evaluate;
mod facts;
mod names;
mod query;
mod rules;
#[cfg(test)]
mod tests;

pub use backend::{Bind, Ldap, Lookup, Settings};
pub use connection::{Identity, Server, Transport};
pub use directory::Pooling;
pub use names::Template;
pub use query::{Query, TagQueries};
pub use rules::{Groups, Policy, Rule};
