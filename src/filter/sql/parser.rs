//! Recursive descent, with one function for each level of precedence, the lowest first.

use super::expression::{Arithmetic, Comparison, Expression};
use super::lexer::{Kind, Token};
use super::like::Like;
use crate::filter::operand::Operand;

const COMPARISONS: [(&str, Comparison); 7] = [
    ("=", Comparison::Equal),
    ("<>", Comparison::NotEqual),
    ("!=", Comparison::NotEqual),
    ("<", Comparison::Less),
    ("<=", Comparison::LessOrEqual),
    (">", Comparison::Greater),
    (">=", Comparison::GreaterOrEqual),
];
const SUMS: [(&str, Arithmetic); 2] = [("+", Arithmetic::Add), ("-", Arithmetic::Subtract)];
const PRODUCTS: [(&str, Arithmetic); 3] =
    [("*", Arithmetic::Multiply), ("/", Arithmetic::Divide), ("%", Arithmetic::Remainder)];

type Parsed = Result<Expression, String>;

pub fn parse(tokens: &[Token<'_>]) -> Parsed {
    let mut parser = Parser { rest: tokens };
    let expression = parser.disjunction()?;
    if parser.rest.is_empty() { Ok(expression) } else { Err(parser.expected("an operator or the end")) }
}

struct Parser<'a> {
    rest: &'a [Token<'a>],
}

impl<'a> Parser<'a> {
    fn disjunction(&mut self) -> Parsed {
        let mut left = self.conjunction()?;
        while self.take("OR") {
            left = Expression::Or(Box::new([left, self.conjunction()?]));
        }
        Ok(left)
    }

    fn conjunction(&mut self) -> Parsed {
        let mut left = self.negation()?;
        while self.take("AND") {
            left = Expression::And(Box::new([left, self.negation()?]));
        }
        Ok(left)
    }

    fn negation(&mut self) -> Parsed {
        if self.take("NOT") { Ok(Expression::Not(self.negation()?.into())) } else { self.predicate() }
    }

    fn predicate(&mut self) -> Parsed {
        if let [Token { kind: Kind::Field(field), .. }, Token { text: "IS", .. }, rest @ ..] = self.rest {
            self.rest = rest;
            let negated = self.take("NOT");
            self.expect("NULL")?;
            return Ok(negate_if(negated, Expression::IsNull(field.clone())));
        }
        let left = self.sum()?;
        if let Some(comparison) = self.take_one_of(&COMPARISONS) {
            return Ok(Expression::Compare(comparison, Box::new([left, self.sum()?])));
        }
        let negated = self.take("NOT");
        if self.take("LIKE") {
            Ok(negate_if(negated, Expression::Like(left.into(), self.pattern()?.into())))
        } else if self.take("IN") {
            Ok(negate_if(negated, Expression::In(left.into(), self.list()?)))
        } else if negated {
            Err(self.expected("LIKE or IN"))
        } else {
            Ok(left)
        }
    }

    fn pattern(&mut self) -> Result<Like, String> {
        let pattern = self.string()?;
        let escape = if self.take("ESCAPE") { Some(self.string()?.parse::<char>()) } else { None };
        Like::new(pattern, escape.transpose().map_err(|_| "ESCAPE takes one character")?)
    }

    fn list(&mut self) -> Result<Vec<Expression>, String> {
        self.expect("(")?;
        let mut list = vec![self.sum()?];
        while self.take(",") {
            list.push(self.sum()?);
        }
        self.expect(")").map(|()| list)
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic(&SUMS, Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.arithmetic(&PRODUCTS, Self::signed)
    }

    fn arithmetic(&mut self, operators: &[(&str, Arithmetic)], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let mut left = operand(self)?;
        while let Some(operator) = self.take_one_of(operators) {
            left = Expression::Calculate(operator, Box::new([left, operand(self)?]));
        }
        Ok(left)
    }

    /// `-x` is `0 - x`.
    fn signed(&mut self) -> Parsed {
        let Some(sign) = self.take_one_of(&SUMS) else { return self.primary() };
        Ok(Expression::Calculate(sign, Box::new([Expression::Literal(Operand::Integer(0)), self.primary()?])))
    }

    fn primary(&mut self) -> Parsed {
        if self.take("(") {
            let inner = self.disjunction()?;
            return self.expect(")").map(|()| inner);
        } else if self.take("UTC") {
            return self.expect("(").and_then(|()| self.expect(")")).map(|()| Expression::Now);
        }
        let expression = match self.rest.first().map(|token| &token.kind) {
            Some(Kind::Field(field)) => Expression::Field(field.clone()),
            Some(Kind::String(text)) => Expression::Literal(Operand::Bytes(text.as_bytes().into())),
            Some(Kind::Literal(literal)) => Expression::Literal(literal.clone()),
            Some(Kind::Symbol) | None => return Err(self.expected("a name or a value")),
        };
        self.rest = &self.rest[1..];
        Ok(expression)
    }

    fn string(&mut self) -> Result<&'a str, String> {
        let [Token { kind: Kind::String(text), .. }, rest @ ..] = self.rest else {
            return Err(self.expected("a string"));
        };
        self.rest = rest;
        Ok(text)
    }

    /// Steps over the next token if it is this symbol.
    fn take(&mut self, symbol: &str) -> bool {
        self.rest.first().is_some_and(|token| token.text == symbol) && self.rest.split_off_first().is_some()
    }

    fn take_one_of<T: Copy>(&mut self, symbols: &[(&str, T)]) -> Option<T> {
        symbols.iter().find(|(symbol, _)| self.take(symbol)).map(|&(_, meaning)| meaning)
    }

    fn expect(&mut self, symbol: &str) -> Result<(), String> {
        if self.take(symbol) { Ok(()) } else { Err(self.expected(symbol)) }
    }

    fn expected(&self, what: &str) -> String {
        format!("expected {what}, but found {}", self.rest.first().map_or("the end", |token| token.text))
    }
}

fn negate_if(negated: bool, expression: Expression) -> Expression {
    if negated { Expression::Not(expression.into()) } else { expression }
}
