//! Why a pattern cannot be compiled or matched.

use std::sync::OnceLock;

use crate::exception::{Exception, ReplyCode};

/// How much of a pattern an error quotes.
const QUOTED: usize = 200;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PatternError {
    #[error("is not a regular expression: {0}")]
    Invalid(String),
    #[error("is too large as a regular expression")]
    TooLarge,
    #[error("takes too many steps or too much memory to match")]
    TooCostly,
}

/// A pattern that cannot be compiled, and why.
#[derive(Debug, thiserror::Error)]
#[error("'{quoted}' {cause}")]
pub struct BadPattern {
    quoted: String,
    pub cause: PatternError,
}

impl BadPattern {
    pub fn new(text: &str, cause: PatternError) -> Self {
        let start = &text[..text.floor_char_boundary(QUOTED)];
        Self { quoted: format!("{start}{}", if start.len() < text.len() { "..." } else { "" }), cause }
    }
}

impl From<BadPattern> for Exception {
    fn from(bad: BadPattern) -> Self {
        ReplyCode::PreconditionFailed.because(bad)
    }
}

/// The first failure of a stored definition's patterns on this node. It is logged once, and kept for the operator.
#[derive(Default)]
pub struct FirstFailure(OnceLock<Box<str>>);

impl FirstFailure {
    #[cold]
    pub fn note(&self, describe: impl FnOnce() -> String) {
        self.0.get_or_init(|| {
            let text = describe();
            tracing::error!("{text}");
            text.into()
        });
    }

    pub fn get(&self) -> Option<String> {
        self.0.get().map(|text| text.to_string())
    }
}
