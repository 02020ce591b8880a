//! How a message's headers differ from those that a binding wants.

use std::collections::BTreeMap;

use super::near::{Difference, Kind, cost, folded, likeness};
use crate::message::{Table, Value};
use crate::routing::demands;

/// Among how many of a message's headers a misspelt name is looked for.
const MOST_NAMES: usize = 64;
/// In characters.
const LONGEST_QUOTE: usize = 60;

pub struct Headers<'a>(BTreeMap<&'a [u8], Header<'a>>);

struct Header<'a> {
    name: String,
    value: &'a Value,
    /// Both of those, folded.
    letters: [Vec<char>; 2],
}

impl<'a> Header<'a> {
    fn new(name: &[u8], value: &'a Value) -> Self {
        let name = String::from_utf8_lossy(name).into_owned();
        Self { letters: [folded(&name), folded(&value.to_string())], name, value }
    }

    fn meets(&self, wanted: &Value) -> bool {
        *wanted == Value::Void || self.value.equivalent(wanted)
    }

    fn difference(&self, wanted: &Value) -> Option<Difference> {
        if self.meets(wanted) {
            return None;
        }
        let (Self { name, value, .. }, types) = (self, [self.value, wanted].map(type_of));
        let start = format!("header '{name}' is {}", quoted(value));
        Some(match likeness(&self.letters[1], &folded(&wanted.to_string())) {
            Some(Kind::LetterCase) if types[0] != types[1] => {
                Kind::OtherType.described(format!("{start}, which is {}, and the binding wants {}", types[0], types[1]))
            }
            Some(Kind::LetterCase) if types == [TEXT; 2] => {
                Kind::LetterCase.described(format!("{start}, which differs in letter case from {}", quoted(wanted)))
            }
            Some(_) if types == [TEXT; 2] => {
                Kind::Typo.described(format!("{start}, which may be a typo for {}", quoted(wanted)))
            }
            _ => Kind::OtherValue.described(format!("{start}, not {}", quoted(wanted))),
        })
    }
}

impl<'a> Headers<'a> {
    pub fn new(table: &'a Table) -> Self {
        Self(table.iter().map(|(name, value)| (name, Header::new(name, value))).collect())
    }

    /// Of a binding that has not matched.
    pub fn differences(&self, arguments: &Table) -> Vec<Difference> {
        let (wants_all, fields) = demands(arguments);
        let each = fields.map(|(name, wanted)| self.differences_in(name, wanted));
        if wants_all {
            return each.flatten().collect();
        }
        // Had such a field counted, the binding would have matched.
        let met = arguments.iter().filter(|&(name, _)| name != b"x-match");
        let met = met.filter_map(|(name, wanted)| self.0.get(name).filter(|header| header.meets(wanted)));
        let ignored = met.map(|Header { name, .. }| {
            vec![Kind::IgnoredHeader.described(format!("header '{name}' counts only if x-match is any-with-x"))]
        });
        ignored.chain(each).min_by_key(|differences| cost(differences)).unwrap_or_default()
    }

    fn differences_in(&self, name: &[u8], wanted: &Value) -> Vec<Difference> {
        if let Some(header) = self.0.get(name) {
            return Vec::from_iter(header.difference(wanted));
        }
        let name = String::from_utf8_lossy(name);
        let letters = folded(&name);
        let mut alike =
            self.0.values().take(MOST_NAMES).filter_map(|one| Some((one, likeness(&one.letters[0], &letters)?)));
        vec![match alike.find(|(header, _)| header.meets(wanted)) {
            Some((Header { name: given, .. }, kind @ Kind::LetterCase)) => {
                kind.described(format!("headers '{given}' and '{name}' differ in letter case"))
            }
            Some((Header { name: given, .. }, kind)) => {
                kind.described(format!("header '{given}' may be a typo for '{name}'"))
            }
            None => Kind::MissingHeader.described(format!("header '{name}' is missing")),
        }]
    }
}

const TEXT: &str = "text";

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::String(_) => TEXT,
        Value::Bytes(_) => "bytes",
        Value::Bool(_) => "a boolean",
        Value::F32(_) | Value::F64(_) => "a float",
        Value::Decimal { .. } => "a decimal",
        Value::Timestamp(_) => "a timestamp",
        Value::Array(_) => "an array",
        Value::Table(_) => "a table",
        Value::Void => "void",
        _ => "an integer",
    }
}

fn quoted(value: &Value) -> String {
    let Some(bytes) = value.as_bytes() else { return value.to_string() };
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * LONGEST_QUOTE + 1)]);
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("'{}...'", &text[..end]),
        None => format!("'{text}'"),
    }
}
