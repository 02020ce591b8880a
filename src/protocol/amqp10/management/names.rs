//! The names in a request, and those that it may not use.

use super::reply::{Failure, Status};
use crate::broker::check_not_default;
use crate::exception::Resource;
use crate::protocol::amqp10::address::{MAX_LENGTH, has_line_end, percent_decode};

/// A percent-encoded part of a path.
pub fn decode(encoded: &str) -> Result<String, Failure> {
    let invalid = || Status::BadRequest.because(format_args!("'{encoded:.300}' is not percent-encoded UTF-8"));
    Ok(percent_decode(encoded).ok_or_else(invalid)?.into())
}

/// Every protocol must be able to name a queue or an exchange.
pub fn check(name: &str) -> Result<(), Failure> {
    if name.len() > MAX_LENGTH {
        Err(Status::BadRequest.because(format_args!("a name has at most {MAX_LENGTH} bytes, not {}", name.len())))
    } else if has_line_end(name) {
        let why = "line feed and carriage return characters not allowed";
        Err(Status::BadRequest.because(format_args!("Bad name '{name}': {why}")))
    } else {
        Ok(())
    }
}

pub fn check_exchange(name: &str) -> Result<(), Failure> {
    check_not_default(name).map_err(|refusal| Status::Forbidden.because(refusal.text))?;
    check(name)
}

pub fn check_not_reserved(of: Resource<'_>) -> Result<(), Failure> {
    if of.name.starts_with("amq.") {
        return Err(Status::Forbidden.because(format_args!("{of} starts with reserved prefix 'amq.'")));
    }
    Ok(())
}
