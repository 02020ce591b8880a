//! A redeclare must ask for what is already there.

use std::fmt::Display;

use crate::exception::{Exception, ReplyCode, Resource};
use crate::message::{Table, Value};

pub fn same_flag<T: PartialEq + Display>(
    of: Resource<'_>,
    key: &str,
    received: T,
    current: T,
) -> Result<(), Exception> {
    if received == current {
        Ok(())
    } else {
        Err(differs(of, key, format_args!("'{received}'"), format_args!("'{current}'")))
    }
}

pub fn same_argument(of: Resource<'_>, key: &str, received: &Table, current: &Table) -> Result<(), Exception> {
    let describe = |value: Option<&Value>| {
        value.map_or("none".into(), |value| format!("the value '{value}' of type '{}'", value.type_name()))
    };
    match (received.get(key), current.get(key)) {
        (None, None) => Ok(()),
        (Some(received), Some(current)) if received.equivalent(current) => Ok(()),
        (Some(received), Some(current)) if received.as_integer().is_some() == current.as_integer().is_some() => {
            Err(differs(of, key, format_args!("'{received}'"), format_args!("'{current}'")))
        }
        (received, current) => Err(differs(of, key, describe(received), describe(current))),
    }
}

fn differs(of: Resource<'_>, key: &str, received: impl Display, current: impl Display) -> Exception {
    ReplyCode::PreconditionFailed
        .because(format_args!("inequivalent arg '{key}' for {of}: received {received} but current is {current}"))
}
