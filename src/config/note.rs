//! What the log is to say of a setting that does not stop the start.

use std::fmt::Display;

#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub text: String,
    /// Whether the node does less than was asked for.
    pub is_warning: bool,
}

impl Note {
    pub(super) fn meaningless(what: impl Display) -> Self {
        Self { text: format!("{what} has no meaning here"), is_warning: false }
    }

    pub(super) fn warning(text: String) -> Self {
        Self { text, is_warning: true }
    }
}
