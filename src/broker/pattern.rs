use fancy_regex::{Regex, RegexBuilder};

use super::{Exception, ReplyCode};

/// Steps of backtracking after which a pattern counts as not matching. Only look-around and back-references use any.
const BACKTRACK_LIMIT: usize = 100_000;

/// An unanchored regular expression of a permission or a policy. Look-ahead is common in them: `^(?!amq\.)`.
#[derive(Debug)]
pub enum Pattern {
    /// `.*`, which most are, and which is not worth compiling.
    Everything,
    Regex(Box<Regex>),
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Exception> {
        if text == ".*" {
            return Ok(Self::Everything);
        }
        let invalid = |error: fancy_regex::Error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            let cause = cause.lines().last().unwrap_or_default();
            ReplyCode::PreconditionFailed.because(format_args!("'{text}' is not a regular expression: {cause}"))
        };
        Ok(Self::Regex(Box::new(RegexBuilder::new(text).backtrack_limit(BACKTRACK_LIMIT).build().map_err(invalid)?)))
    }

    #[inline]
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Regex(regex) => regex.is_match(name).unwrap_or(false),
        }
    }
}
