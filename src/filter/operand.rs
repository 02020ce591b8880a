//! Values as filters see them: numbers without a width, and strings of any kind as their bytes.

use std::cmp::Ordering;

use crate::message::amqp10::Value;

/// It owns its bytes in a filter, and borrows them in a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand<Bytes> {
    /// Absent, unknown, or of a type that cannot be compared.
    Null,
    Bool(bool),
    Integer(i128),
    /// Never NaN.
    Float(f64),
    Bytes(Bytes),
}

pub type Literal = Operand<Box<[u8]>>;

impl Literal {
    pub fn borrowed(&self) -> Operand<&[u8]> {
        match *self {
            Self::Null => Operand::Null,
            Self::Bool(flag) => Operand::Bool(flag),
            Self::Integer(number) => Operand::Integer(number),
            Self::Float(number) => Operand::Float(number),
            Self::Bytes(ref bytes) => Operand::Bytes(bytes),
        }
    }
}

impl<'a, Bytes: From<&'a [u8]>> From<Value<'a>> for Operand<Bytes> {
    fn from(value: Value<'a>) -> Self {
        match value {
            Value::Bool(flag) => Self::Bool(flag),
            Value::Binary(bytes) | Value::String(bytes) | Value::Symbol(bytes) => Self::Bytes(bytes.into()),
            Value::Uuid(bytes) => Self::Bytes(bytes[..].into()),
            Value::Timestamp(millis) => Self::Integer(millis.into()),
            Value::Char(code) => Self::Integer(code.into()),
            _ => match (value.as_integer(), value.as_float()) {
                (Some(number), _) => Self::Integer(number),
                (_, Some(number)) if !number.is_nan() => Self::Float(number),
                _ => Self::Null,
            },
        }
    }
}

impl Operand<&[u8]> {
    /// `None` for unknown, which is anything but a boolean.
    pub fn truth(self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(flag) } else { None }
    }

    pub fn as_float(self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    /// Null equals nothing.
    pub fn equals(self, other: Self) -> bool {
        match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => left == right,
            _ => self.order(other) == Some(Ordering::Equal),
        }
    }

    /// `None` unless both are numbers or both are strings.
    pub fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bytes(left), Self::Bytes(right)) => Some(left.cmp(right)),
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            (Self::Float(left), Self::Float(right)) => left.partial_cmp(&right),
            // A large integer may round to the float without being equal to it.
            (Self::Integer(left), Self::Float(right)) => {
                Some((left as f64).partial_cmp(&right)?.then_with(|| left.cmp(&(right as i128))))
            }
            (Self::Float(_), Self::Integer(_)) => other.order(self).map(Ordering::reverse),
            _ => None,
        }
    }
}
