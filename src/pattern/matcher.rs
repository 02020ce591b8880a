//! A pattern, matched in the cheapest way that its text allows.

use std::sync::OnceLock;

use super::budget::{Budget, take_steps, without_blocking_others};
use super::error::PatternError;
use super::literal::Literals;
use super::pcre::{Code, Source};
use super::syntax::{self, Variables};

/// A pattern of at most this many bytes is compiled on a thread that serves other clients too.
const QUICK_LENGTH: usize = 256;

/// An unanchored regular expression over bytes. It is compiled at its first use, so making one under a lock is cheap.
pub struct Pattern(Matcher);

enum Matcher {
    Everything,
    Literals(Literals),
    Regex(Box<Regex>),
    TooLarge,
}

struct Regex {
    source: Source,
    compiled: OnceLock<Result<Compiled, PatternError>>,
}

enum Compiled {
    Kept(Code),
    /// Counted groups make short text into long code. Such code is compiled for each match, at this many steps.
    Dropped(usize),
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self::with_variables(text, &[])
    }

    pub fn with_variables(text: &str, variables: &Variables<'_>) -> Self {
        if text == ".*" {
            return Self(Matcher::Everything);
        }
        let Some(tokens) = syntax::tokens(text, variables) else { return Self(Matcher::TooLarge) };
        Self(Literals::new(&tokens).map_or_else(|| Regex::matcher(syntax::source(&tokens)), Matcher::Literals))
    }

    pub fn caseless(text: &str) -> Self {
        let Some(tokens) = syntax::tokens(text, &[]) else { return Self(Matcher::TooLarge) };
        Self(Regex::matcher(Source { caseless: true, ..syntax::source(&tokens) }))
    }

    /// The answer, if it takes no more than a few comparisons. So this may be called under a lock.
    #[inline]
    pub fn matches_at_once(&self, name: &str) -> Option<bool> {
        match &self.0 {
            Matcher::Everything => Some(true),
            Matcher::Literals(literals) if literals.are_few() => Some(literals.matches(name.as_bytes())),
            _ => None,
        }
    }

    #[cfg(test)]
    pub(super) fn is_literal(&self) -> bool {
        matches!(self.0, Matcher::Literals(_))
    }

    /// Compiles it.
    pub fn check(&self) -> Result<(), PatternError> {
        match &self.0 {
            Matcher::Everything | Matcher::Literals(_) => Ok(()),
            Matcher::Regex(regex) => regex.compiled().map(drop),
            Matcher::TooLarge => Err(PatternError::TooLarge),
        }
    }

    #[inline]
    pub fn matches(&self, name: &str, budget: &mut Budget) -> Result<bool, PatternError> {
        match &self.0 {
            Matcher::Everything => Ok(true),
            Matcher::Literals(literals) if literals.are_few() => Ok(literals.matches(name.as_bytes())),
            Matcher::Literals(literals) => budget.spend(name, |left| {
                take_steps(left, literals.steps(name.len()))?;
                Ok(literals.matches(name.as_bytes()))
            }),
            Matcher::Regex(regex) => regex.matches(name, budget),
            Matcher::TooLarge => Err(PatternError::TooLarge),
        }
    }
}

impl Regex {
    fn matcher(source: Source) -> Matcher {
        Matcher::Regex(Box::new(Self { source, compiled: OnceLock::new() }))
    }

    fn compiled(&self) -> Result<&Compiled, PatternError> {
        let compile = || {
            let code = Code::new(&self.source)?;
            let is_in_proportion = code.size() <= 2048 + 16 * self.source.text.len();
            Ok(if is_in_proportion { Compiled::Kept(code) } else { Compiled::Dropped(code.size() / 2) })
        };
        let compiled = match self.compiled.get() {
            None if self.source.text.len() > QUICK_LENGTH => {
                without_blocking_others(|| self.compiled.get_or_init(compile))
            }
            _ => self.compiled.get_or_init(compile),
        };
        compiled.as_ref().map_err(Clone::clone)
    }

    fn matches(&self, name: &str, budget: &mut Budget) -> Result<bool, PatternError> {
        let compiled = self.compiled()?;
        budget.spend(name, |left| match compiled {
            Compiled::Kept(code) => code.search(&self.source, name, left),
            Compiled::Dropped(steps) => {
                take_steps(left, *steps)?;
                Code::new(&self.source)?.search(&self.source, name, left)
            }
        })
    }
}
