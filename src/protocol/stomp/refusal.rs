//! What an `ERROR` frame says, in RabbitMQ's words, and the reading of headers that may lead to one.

use std::fmt::Display;
use std::str::FromStr;

use super::frame::{Frame, FrameError};
use crate::exception::Exception;

#[derive(Debug, thiserror::Error)]
#[error("{message}: {}", detail.trim_end())]
pub struct Refusal {
    pub message: String,
    pub detail: String,
    /// As in RabbitMQ, a connection outlives a frame that merely makes no sense.
    pub closes: bool,
}

impl Refusal {
    pub fn new(message: &str, detail: impl Display) -> Self {
        Self { message: message.into(), detail: detail.to_string(), closes: false }
    }

    pub fn closing(message: &str, detail: impl Display) -> Self {
        Self { closes: true, ..Self::new(message, detail) }
    }

    pub fn invalid_header(name: &str, why: impl Display) -> Self {
        Self::new("Invalid header", format_args!("'{name}' {why}\n"))
    }
}

impl From<Exception> for Refusal {
    fn from(exception: Exception) -> Self {
        Self::closing(&exception.code.name().to_lowercase(), exception)
    }
}

impl From<FrameError> for Refusal {
    fn from(error: FrameError) -> Self {
        Self::closing("Bad frame", error)
    }
}

impl Frame {
    pub(super) fn name(&self) -> impl Display {
        self.command.escape_ascii()
    }

    pub(super) fn text(&self, name: &str) -> Result<Option<&str>, Refusal> {
        let text = self.get(name).map(|value| str::from_utf8(value)).transpose();
        text.map_err(|_| Refusal::invalid_header(name, "is not UTF-8"))
    }

    /// For `destination` and `transaction`.
    pub(super) fn required(&self, name: &str) -> Result<&str, Refusal> {
        self.text(name)?.ok_or_else(|| {
            Refusal::new(
                &format!("Missing {name}"),
                format_args!("\"{}\" must include a '{name}' header\n", self.name()),
            )
        })
    }

    /// A number, or `true` or `false` in either case.
    pub(super) fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let parsed = self.text(name)?.map(|text| text.trim().to_ascii_lowercase().parse()).transpose();
        parsed.map_err(|why| Refusal::invalid_header(name, format_args!("cannot be read: {why}")))
    }
}
