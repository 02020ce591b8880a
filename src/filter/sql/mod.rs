//! SQL filters: the part of AMQP Filter Expressions 1.0 that RabbitMQ has.

mod expression;
mod lexer;
mod like;
mod parser;

use super::operand::Operand;
use crate::message::amqp10::Head;
use expression::Expression;

const MAX_CHARACTERS: usize = 4096;
/// Each level of nesting takes a token, so this also bounds the recursion of parsing and of evaluating.
const MAX_TOKENS: usize = 200;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SqlError {
    #[error("the SQL filter has more than {MAX_CHARACTERS} characters")]
    TooLong,
    #[error("the SQL filter has more than {MAX_TOKENS} tokens")]
    TooManyTokens,
    #[error("the SQL filter is invalid: {0}")]
    Invalid(String),
}

#[derive(Debug)]
pub struct Sql {
    expression: Expression,
    weight: usize,
}

impl Sql {
    pub fn parse(text: &str) -> Result<Self, SqlError> {
        if text.chars().nth(MAX_CHARACTERS).is_some() {
            return Err(SqlError::TooLong);
        }
        let tokens = lexer::tokens(text).take(MAX_TOKENS + 1);
        let tokens = tokens.collect::<Result<Vec<_>, _>>().map_err(SqlError::Invalid)?;
        if tokens.len() > MAX_TOKENS {
            return Err(SqlError::TooManyTokens);
        }
        // A token may look a field up or compare it, and `LIKE` takes a few steps for each 64 characters of its pattern.
        let weight = tokens.len() + text.len() / 16;
        Ok(Self { expression: parser::parse(&tokens).map_err(SqlError::Invalid)?, weight })
    }

    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    /// Unknown is no match. `now` is in milliseconds since 1970.
    pub fn matches(&self, head: &Head<'_>, now: u64) -> bool {
        self.expression.evaluate(head, now) == Operand::Bool(true)
    }
}
