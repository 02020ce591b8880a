//! The limits of a vhost or a user, by RabbitMQ's names.
//!
//! A negative number is no limit, and is listed as it was set. It is stored by its bits, as a count that nothing reaches.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::broker::Definition;
use crate::exception::{Exception, ReplyCode};

/// `None` removes a limit.
pub type Changes = BTreeMap<String, Option<i64>>;

fn limits(owner: &mut Definition) -> Vec<(&'static str, &mut Option<u64>)> {
    match owner {
        Definition::Vhost(spec) => {
            vec![("max-connections", &mut spec.max_connections), ("max-queues", &mut spec.max_queues)]
        }
        Definition::User(spec) => {
            vec![("max-connections", &mut spec.max_connections), ("max-channels", &mut spec.max_channels)]
        }
        _ => Vec::new(),
    }
}

pub fn amend(owner: &mut Definition, changes: Changes) -> Result<(), Exception> {
    let mut limits = BTreeMap::from_iter(limits(owner));
    let known = Vec::from_iter(limits.keys().copied()).join(" or ");
    for (name, value) in changes {
        let unknown = || ReplyCode::PreconditionFailed.because(format_args!("'{name}' is not a limit: use {known}"));
        **limits.get_mut(name.as_str()).ok_or_else(unknown)? = value.map(i64::cast_unsigned);
    }
    Ok(())
}

/// The changes that lift every limit of such an owner.
pub fn none(mut owner: Definition) -> impl Iterator<Item = (String, Option<i64>)> {
    Vec::from_iter(limits(&mut owner).into_iter().map(|(name, _)| (name.into(), None))).into_iter()
}

/// The limits that are set.
pub fn describe(owner: &mut Definition) -> Map<String, Value> {
    limits(owner).into_iter().filter_map(|(name, limit)| Some((name.into(), (*limit)?.cast_signed().into()))).collect()
}
