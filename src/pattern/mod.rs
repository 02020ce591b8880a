//! The regular expressions of permissions, policies and list filters, with the meaning that RabbitMQ's PCRE gives them.
//!
//! Work is bounded in steps and not in time, so a pattern and a name give the same answer on every node.

mod literal;
mod pcre;
mod syntax;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::exception::{Exception, ReplyCode};
use literal::Literals;
use pcre::{Code, Source};
pub use syntax::Variables;

/// For one pattern on one name.
const MAX_STEPS: u64 = 100_000;
/// How many of a budget's steps may be taken on a thread that serves other clients too.
const QUICK_STEPS: u64 = 2_000;
/// A pattern of at most this many bytes is compiled on such a thread too.
const QUICK_LENGTH: usize = 256;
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

/// The steps that several matches share, such as those of one name against all of a vhost's policies.
pub struct Budget {
    left: u64,
    allowance: u64,
    spent: u64,
}

impl Budget {
    /// Each match adds `allowance` to `steps`, so cheap matches go on after costly ones have used the rest.
    pub fn new(steps: u64, allowance: u64) -> Self {
        Self { left: steps, allowance, spent: 0 }
    }

    /// The first answer that `visit` gives. Once the quick steps are spent, the thread is given up once for all the rest.
    #[inline]
    pub fn find_map<T, R>(
        mut self,
        mut items: impl Iterator<Item = T>,
        mut visit: impl FnMut(T, &mut Self) -> Option<R>,
    ) -> Option<R> {
        loop {
            if let Some(found) = visit(items.next()?, &mut self) {
                return Some(found);
            } else if self.spent >= QUICK_STEPS {
                return without_blocking_others(|| items.find_map(|item| visit(item, &mut self)));
            }
        }
    }

    /// `search` takes its steps from the number that it is given. It is run again if it turns out not to be quick.
    fn spend(&mut self, search: impl Fn(&mut u64) -> Result<bool, PatternError>) -> Result<bool, PatternError> {
        self.left += self.allowance;
        let most = self.left.min(MAX_STEPS);
        let attempt = |limit: u64| {
            let mut left = limit;
            (search(&mut left), limit - left)
        };
        let quick = most.min(QUICK_STEPS.saturating_sub(self.spent));
        let (outcome, steps) = match (quick > 0).then(|| attempt(quick)) {
            None | Some((Err(PatternError::TooCostly), _)) => without_blocking_others(|| attempt(most)),
            Some(done) => done,
        };
        self.left -= steps;
        self.spent += steps;
        outcome
    }
}

fn take_steps(left: &mut u64, steps: usize) -> Result<(), PatternError> {
    let rest = left.checked_sub(steps as u64);
    *left = rest.unwrap_or(0);
    rest.map(drop).ok_or(PatternError::TooCostly)
}

/// Hands this thread's other tasks to another thread first.
fn without_blocking_others<T>(work: impl FnOnce() -> T) -> T {
    let has_threads = Handle::try_current().is_ok_and(|now| now.runtime_flavor() == RuntimeFlavor::MultiThread);
    if has_threads { tokio::task::block_in_place(work) } else { work() }
}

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
            Matcher::Literals(literals) => budget.spend(|left| {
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
        budget.spend(|left| match compiled {
            Compiled::Kept(code) => code.search(&self.source, name, left),
            Compiled::Dropped(steps) => {
                take_steps(left, *steps)?;
                Code::new(&self.source)?.search(&self.source, name, left)
            }
        })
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
