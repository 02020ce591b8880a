//! Users and their rights from an LDAP directory.

mod backend;
mod ber;
mod connection;
mod directory;
mod evaluate;
mod facts;
mod names;
mod query;
mod rights;
mod rules;
mod settings;
#[cfg(test)]
mod tests;

pub use backend::Ldap;
pub use connection::{Identity, Server, Transport};
pub use directory::Pooling;
pub use names::{Template, fold_user_name};
pub use query::{Query, TagQueries};
pub use rules::{Groups, Policy, Rule};
pub use settings::{Bind, Lookup, Settings};
