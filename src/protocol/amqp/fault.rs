//! Why the broker closes a channel or a connection.

use crate::exception::{Exception, ReplyCode};
use crate::wire::{Frame, FrameKind, Method, MethodError, MethodId};

/// An exception, and the method that caused it.
pub struct Fault {
    pub exception: Exception,
    pub method: MethodId,
}

impl Fault {
    pub fn new(exception: Exception, method: MethodId) -> Self {
        Self { exception, method }
    }

    pub fn misplaced(frame: &Frame<'_>) -> Self {
        let text = match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, channel) => format!("a heartbeat on channel {channel}"),
            (_, 0) => "content on channel 0".into(),
            _ => "expected method frame, got non method frame instead".into(),
        };
        ReplyCode::UnexpectedFrame.because(text).into()
    }

    #[inline]
    pub fn expect_method<'a>(frame: &Frame<'a>) -> Result<Method<'a>, Self> {
        if frame.kind == FrameKind::Method { Ok(Method::decode(frame.payload)?) } else { Err(Self::misplaced(frame)) }
    }

    /// The method that closes `channel` for this reason, or the connection if that is 0. Its text is kept in `text`.
    pub fn close_method<'a>(&self, channel: u16, text: &'a mut String) -> Method<'a> {
        *text = self.exception.to_string();
        if text.len() > 255 {
            text.truncate(text.floor_char_boundary(252));
            text.push_str("...");
        }
        let (code, text, MethodId(class, method)) = (self.exception.code as u16, text.as_bytes(), self.method);
        match channel {
            0 => Method::ConnectionClose { code, text, class, method },
            _ => Method::ChannelClose { code, text, class, method },
        }
    }
}

/// For what no method has caused.
impl From<Exception> for Fault {
    fn from(exception: Exception) -> Self {
        Self::new(exception, MethodId::default())
    }
}

impl From<MethodError> for Fault {
    fn from(error: MethodError) -> Self {
        let (MethodError::Unknown(method) | MethodError::Malformed(method, _)) = error;
        Self::new(ReplyCode::FrameError.because(error), method)
    }
}
