//! What goes wrong for a client, in RabbitMQ's words: programs match on them.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplyCode {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl ReplyCode {
    pub fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        }
    }

    /// Whether only the channel closes, and not the whole connection.
    pub fn is_soft(self) -> bool {
        (400..500).contains(&(self as u16))
    }

    #[cold]
    pub fn because(self, text: impl Display) -> Exception {
        Exception { code: self, text: text.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[error("{} - {text}", code.name())]
pub struct Exception {
    pub code: ReplyCode,
    pub text: String,
}

/// A queue or an exchange, as errors name it.
#[derive(Clone, Copy, Debug)]
pub struct Resource<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub vhost: &'a str,
}

impl<'a> Resource<'a> {
    pub fn queue(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "queue", name, vhost }
    }

    pub fn exchange(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "exchange", name, vhost }
    }

    /// The default exchange has no name, so permissions call it `amq.default`.
    #[inline]
    pub fn as_permissions_name_it(self) -> Self {
        if self.name.is_empty() && self.kind == "exchange" { Self { name: "amq.default", ..self } } else { self }
    }

    pub fn not_found(self) -> Exception {
        ReplyCode::NotFound.because(format_args!("no {self}"))
    }

    pub fn locked(self) -> Exception {
        ReplyCode::ResourceLocked.because(format_args!(
            "cannot obtain exclusive access to locked {self}. It could be originally declared on another connection \
             or the exclusive property value does not match that of the original declaration."
        ))
    }

    pub fn invalid_argument(self, key: &str, why: impl Display) -> Exception {
        ReplyCode::PreconditionFailed.because(format_args!("invalid arg '{key}' for {self}: {why}"))
    }
}

impl Display for Resource<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}
