//! Why something is refused, with the reason code that MQTT 5 has for it.

use std::fmt::Display;

use rmqtt_codec::error::DecodeError;

use crate::broker::TAKEN_OVER;
use crate::exception::{Exception, ReplyCode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Success = 0,
    NoSubscribers = 0x10,
    NoSubscription = 0x11,
    Unspecified = 0x80,
    Malformed = 0x81,
    ProtocolError = 0x82,
    /// Valid, but more than this broker can do.
    Unsupported = 0x83,
    BadVersion = 0x84,
    BadClientId = 0x85,
    BadLogin = 0x86,
    NotAuthorized = 0x87,
    Unavailable = 0x88,
    ShuttingDown = 0x8B,
    BadAuthenticationMethod = 0x8C,
    KeepAliveTimeout = 0x8D,
    TakenOver = 0x8E,
    BadFilter = 0x8F,
    BadTopic = 0x90,
    UnknownPacketId = 0x92,
    BadAlias = 0x94,
    TooLarge = 0x95,
    QuotaExceeded = 0x97,
    Administrative = 0x98,
    /// The token has expired.
    MaximumConnectTime = 0xA0,
}

impl Reason {
    #[cold]
    pub fn because(self, text: impl Display) -> Fault {
        Fault { reason: self, text: text.to_string() }
    }

    /// Whether only a DISCONNECT may have this code.
    pub fn is_dismissal(self) -> bool {
        matches!(self, Self::ShuttingDown | Self::TakenOver | Self::Administrative | Self::MaximumConnectTime)
    }

    pub fn is_failure(self) -> bool {
        self as u8 >= 0x80
    }
}

#[derive(Debug)]
pub struct Fault {
    pub reason: Reason,
    pub text: String,
}

impl From<Exception> for Fault {
    fn from(Exception { code, text }: Exception) -> Self {
        let reason = match code {
            _ if text == TAKEN_OVER => Reason::TakenOver,
            ReplyCode::ConnectionForced if text.ends_with("'shutdown'") => Reason::ShuttingDown,
            ReplyCode::ConnectionForced => Reason::Administrative,
            ReplyCode::AccessRefused | ReplyCode::NotAllowed => Reason::NotAuthorized,
            ReplyCode::PreconditionFailed => Reason::Unsupported,
            _ => Reason::Unspecified,
        };
        Self { reason, text }
    }
}

impl From<DecodeError> for Fault {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::InvalidClientId => Reason::BadClientId.because("a session that is to last needs a client id"),
            other => Reason::Malformed.because(format_args!("a malformed packet: {other}")),
        }
    }
}
