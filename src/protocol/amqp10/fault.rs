//! An error, and how much it ends.

use std::fmt::Display;

use super::properties::OwnMap;
use crate::exception::{Exception, ReplyCode};
use crate::wire::amqp10::condition::*;
use crate::wire::amqp10::{Error, Malformed, Symbol};

/// A longer description is cut, so that its frame fits any client's limit.
const MAX_DESCRIPTION: usize = 400;
/// The same beside a delivery's tag.
const MAX_DESCRIPTION_WITH_TAG: usize = 340;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Link,
    Session,
    Connection,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{condition}: {description}")]
pub struct Fault {
    pub scope: Scope,
    pub condition: &'static str,
    description: String,
    info: Option<OwnMap>,
}

impl Scope {
    #[cold]
    pub fn fault(self, condition: &'static str, description: impl Display) -> Fault {
        let mut description = description.to_string();
        description.truncate(description.floor_char_boundary(MAX_DESCRIPTION));
        Fault { scope: self, condition, description, info: None }
    }
}

impl Fault {
    pub fn error(&self) -> Error<'_> {
        let info = self.info.as_ref().and_then(OwnMap::get);
        Error { condition: Symbol(self.condition), description: Some(&self.description), info }
    }

    /// Names the delivery that has caused it.
    pub fn of_delivery(mut self, tag: &[u8]) -> Self {
        self.description.truncate(self.description.floor_char_boundary(MAX_DESCRIPTION_WITH_TAG));
        self.info = Some(OwnMap::new(|entries| _ = entries.symbol("delivery-tag").binary(tag)));
        self
    }
}

impl From<Exception> for Fault {
    fn from(Exception { code, text }: Exception) -> Self {
        let (scope, condition) = match code {
            ReplyCode::AccessRefused => (Scope::Session, UNAUTHORIZED_ACCESS),
            ReplyCode::NotFound => (Scope::Link, NOT_FOUND),
            ReplyCode::ResourceLocked => (Scope::Link, RESOURCE_LOCKED),
            ReplyCode::PreconditionFailed => (Scope::Link, PRECONDITION_FAILED),
            // Once a connection is open, only a limit gives this.
            ReplyCode::NotAllowed => (Scope::Link, RESOURCE_LIMIT_EXCEEDED),
            ReplyCode::NotImplemented => (Scope::Link, NOT_IMPLEMENTED),
            ReplyCode::InternalError => (Scope::Link, INTERNAL_ERROR),
            ReplyCode::FrameError => (Scope::Link, DECODE_ERROR),
            ReplyCode::CommandInvalid | ReplyCode::ChannelError | ReplyCode::UnexpectedFrame => {
                (Scope::Link, INVALID_FIELD)
            }
            ReplyCode::ConnectionForced => (Scope::Connection, CONNECTION_FORCED),
        };
        scope.fault(condition, text)
    }
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Self {
        Scope::Connection.fault(malformed.condition(), malformed)
    }
}
