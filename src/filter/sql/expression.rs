//! A parsed expression, and its value for a message. Null stands for unknown.

use std::cmp::Ordering;

use super::like::Like;
use crate::filter::field::Field;
use crate::filter::operand::{Literal, Operand};
use crate::message::amqp10::Head;

#[derive(Debug)]
pub enum Expression {
    Literal(Literal),
    Field(Field),
    /// `UTC()`.
    Now,
    Not(Box<Self>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
    Compare(Comparison, Box<[Self; 2]>),
    Calculate(Arithmetic, Box<[Self; 2]>),
    IsNull(Field),
    In(Box<Self>, Vec<Self>),
    Like(Box<Self>, Box<Like>),
}

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Expression {
    pub fn evaluate<'a>(&'a self, head: &Head<'a>, now: u64) -> Operand<&'a [u8]> {
        let value = |expression: &'a Self| expression.evaluate(head, now);
        // Either side settles it by being `decisive`, whatever the other is.
        let connect = |[left, right]: &'a [Self; 2], decisive: bool| match value(left).truth() {
            Some(left) if left == decisive => Some(decisive),
            left => value(right).truth().filter(|&right| right == decisive || left.is_some()),
        };
        let truth = match self {
            Self::Literal(literal) => return literal.borrowed(),
            Self::Field(field) => return field.read(head),
            Self::Now => return Operand::Integer(now.into()),
            Self::Calculate(operator, sides) => return operator.apply(value(&sides[0]), value(&sides[1])),
            Self::Not(inner) => value(inner).truth().map(|truth| !truth),
            Self::And(sides) => connect(sides, false),
            Self::Or(sides) => connect(sides, true),
            Self::Compare(comparison, sides) => comparison.apply(value(&sides[0]), value(&sides[1])),
            Self::IsNull(field) => Some(field.read(head) == Operand::Null),
            Self::In(sought, list) => match value(sought) {
                Operand::Null => None,
                sought => Some(list.iter().any(|item| value(item).equals(sought))),
            },
            Self::Like(text, pattern) => match value(text) {
                Operand::Bytes(text) => pattern.matches(text),
                _ => None,
            },
        };
        truth.map_or(Operand::Null, Operand::Bool)
    }
}

impl Comparison {
    /// Values of different types are unequal, and neither is the greater.
    fn apply<'a>(self, left: Operand<&'a [u8]>, right: Operand<&'a [u8]>) -> Option<bool> {
        (left != Operand::Null && right != Operand::Null).then(|| match self {
            Self::Equal => left.equals(right),
            Self::NotEqual => !left.equals(right),
            Self::Less => left.order(right).is_some_and(Ordering::is_lt),
            Self::LessOrEqual => left.order(right).is_some_and(Ordering::is_le),
            Self::Greater => left.order(right).is_some_and(Ordering::is_gt),
            Self::GreaterOrEqual => left.order(right).is_some_and(Ordering::is_ge),
        })
    }
}

impl Arithmetic {
    /// Integers stay exact for as long as they fit in 128 bits. What has no finite result is unknown.
    fn apply<'a>(self, left: Operand<&'a [u8]>, right: Operand<&'a [u8]>) -> Operand<&'a [u8]> {
        if let (Operand::Integer(left), Operand::Integer(right)) = (left, right)
            && let Some(exact) = self.of_integers(left, right)
        {
            return Operand::Integer(exact);
        }
        let floats = left.as_float().zip(right.as_float());
        let result = floats.and_then(|(left, right)| self.of_floats(left, right));
        result.filter(|result| result.is_finite()).map_or(Operand::Null, Operand::Float)
    }

    fn of_integers(self, left: i128, right: i128) -> Option<i128> {
        match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            // As in RabbitMQ, 7 / 2 is 3.5.
            Self::Divide => None,
            Self::Remainder => (right != 0).then(|| left.wrapping_rem(right)),
        }
    }

    fn of_floats(self, left: f64, right: f64) -> Option<f64> {
        match self {
            Self::Add => Some(left + right),
            Self::Subtract => Some(left - right),
            Self::Multiply => Some(left * right),
            Self::Divide => Some(left / right),
            Self::Remainder => None,
        }
    }
}
