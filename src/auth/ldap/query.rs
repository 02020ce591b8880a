//! RabbitMQ's language of queries, which is written in Erlang terms.

use std::str::FromStr;

use super::connection::Scope;
use super::names::{Template, check_variable};
use crate::flavor::terms::{self, Term, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    Constant(bool),
    Exists(Template),
    InGroup {
        group: Template,
        attribute: String,
        member: Template,
    },
    InNestedGroup {
        group: Template,
        attribute: String,
        scope: Scope,
    },
    /// The first case whose variable has its value decides.
    For(Vec<Case>),
    Not(Box<Query>),
    And(Vec<Query>),
    Or(Vec<Query>),
    Equals(Text, Text),
    /// A text, and a regular expression.
    Match(Text, Text),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub variable: String,
    pub value: String,
    pub query: Query,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Text {
    String(Template),
    /// It may have several values, or none.
    Attribute {
        dn: Template,
        name: String,
    },
}

/// Each tag, with the query that gives it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TagQueries(pub Vec<(String, Query)>);

impl Query {
    pub fn has_nested_groups(&self) -> bool {
        match self {
            Self::InNestedGroup { .. } => true,
            Self::For(cases) => cases.iter().any(|case| case.query.has_nested_groups()),
            Self::Not(query) => query.has_nested_groups(),
            Self::And(all) | Self::Or(all) => all.iter().any(Self::has_nested_groups),
            _ => false,
        }
    }
}

impl FromStr for Query {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        query(&term(source)?)
    }
}

impl FromStr for TagQueries {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let tag = |term: &Term| match tuple(term) {
            [tag, rule] => Ok((word(tag)?.to_owned(), query(rule)?)),
            _ => Err("expected {Tag, Query}".to_owned()),
        };
        each(&term(source)?, tag).map(Self)
    }
}

fn term(source: &str) -> Result<Term, String> {
    let source = source.trim();
    terms::parse(source.strip_suffix('.').unwrap_or(source))
}

/// Anything else has no parts.
fn tuple(term: &Term) -> &[Term] {
    if let Value::Tuple(parts) = &term.value { parts } else { &[] }
}

/// A tuple's leading atom, and its other parts.
fn call(term: &Term) -> Option<(&str, &[Term])> {
    let (name, arguments) = tuple(term).split_first()?;
    Some((name.atom()?, arguments))
}

fn each<T>(term: &Term, read: impl Fn(&Term) -> Result<T, String>) -> Result<Vec<T>, String> {
    let Value::List(items) = &term.value else { return Err("expected a list".into()) };
    items.iter().map(read).collect()
}

fn word(term: &Term) -> Result<&str, String> {
    match &term.value {
        Value::Atom(text) | Value::Text(text) => Ok(text),
        _ => Err("expected a string or an atom".into()),
    }
}

fn query(term: &Term) -> Result<Query, String> {
    let (name, arguments) = call(term).ok_or("expected a query, such as {constant, true}")?;
    let attribute = |rest: &[Term]| rest.first().map_or(Ok("member"), word).map(String::from);
    Ok(match (name, arguments) {
        ("constant", [flag]) => Query::Constant(word(flag)?.parse().map_err(|_| "a constant is true or false")?),
        ("exists", [dn]) => Query::Exists(word(dn)?.parse()?),
        ("in_group", [group, rest @ ..]) if rest.len() <= 1 => Query::InGroup {
            group: word(group)?.parse()?,
            attribute: attribute(rest)?,
            member: Template::of_variable("user_dn"),
        },
        ("in_group_nested", [group, rest @ ..]) if rest.len() <= 2 => Query::InNestedGroup {
            group: word(group)?.parse()?,
            attribute: attribute(rest)?,
            scope: rest.get(1).map_or(Ok(Scope::Subtree), scope)?,
        },
        ("for", [cases]) => Query::For(each(cases, case)?),
        ("not", [inner]) => Query::Not(query(inner)?.into()),
        ("and", [all]) => Query::And(each(all, query)?),
        ("or", [any]) => Query::Or(each(any, query)?),
        ("equals", [left, right]) => Query::Equals(text(left)?, text(right)?),
        ("match", [subject, pattern]) => {
            let pattern = text(pattern)?;
            if let Text::String(pattern) = &pattern {
                pattern.check_pattern()?;
            }
            Query::Match(text(subject)?, pattern)
        }
        _ => {
            return Err(format!("there is no query '{name}' with {} arguments that is true or false", arguments.len()));
        }
    })
}

fn scope(term: &Term) -> Result<Scope, String> {
    match word(term)? {
        "subtree" => Ok(Scope::Subtree),
        "singlelevel" | "single_level" | "onelevel" | "one_level" => Ok(Scope::OneLevel),
        _ => Err("a scope is subtree or single_level".into()),
    }
}

fn case(term: &Term) -> Result<Case, String> {
    let Some((variable, [value, rule])) = call(term) else { return Err("expected {Variable, Value, Query}".into()) };
    check_variable(variable)?;
    Ok(Case { variable: variable.into(), value: word(value)?.into(), query: query(rule)? })
}

fn text(term: &Term) -> Result<Text, String> {
    match (&term.value, call(term)) {
        (Value::Text(text), _) => text.parse().map(Text::String),
        (_, Some(("string", [text]))) => word(text)?.parse().map(Text::String),
        (_, Some(("attribute", [dn, name]))) => {
            Ok(Text::Attribute { dn: word(dn)?.parse()?, name: word(name)?.into() })
        }
        _ => Err("expected a string, {string, Text} or {attribute, DN, Name}".into()),
    }
}
