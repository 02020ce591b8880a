//! How rabbitmqctl writes a table and its cells, in each of its formats.

use std::fmt::{self, Display};
use std::io::{self, Write};

use serde_json::{Map, Value, json};
use unicode_width::UnicodeWidthStr;

use crate::text::{Printable, steers};

pub fn write_tabs(out: &mut dyn Write, mut rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    rows.try_for_each(|row| {
        let cells: Vec<_> = row.iter().map(|value| Cell(value).to_string()).collect();
        writeln!(out, "{}", cells.join("\t"))
    })
}

/// The cells as text, each padded to the width of its column.
fn padded(rows: impl Iterator<Item = Vec<Value>>) -> Vec<Vec<String>> {
    let mut rows: Vec<Vec<_>> = rows.map(|row| row.iter().map(|value| Cell(value).to_string()).collect()).collect();
    for column in 0..rows.first().map_or(0, Vec::len) {
        let width = rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        for cell in rows.iter_mut().map(|row| &mut row[column]) {
            *cell += &" ".repeat(width - cell.width());
        }
    }
    rows
}

pub fn write_aligned(out: &mut dyn Write, rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    padded(rows).iter().try_for_each(|row| writeln!(out, "{}", row.join("  ").trim_end()))
}

pub fn write_boxed(out: &mut dyn Write, rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    let rows = padded(rows);
    let Some(first) = rows.first() else { return Ok(()) };
    let dashes = Vec::from_iter(first.iter().map(|cell| "─".repeat(cell.width() + 2)));
    let lines = Vec::from_iter(rows.iter().map(|row| format!("│ {} │\n", row.join(" │ "))));
    let between = format!("├{}┤\n", dashes.join("┼"));
    writeln!(out, "┌{}┐\n{}└{}┘", dashes.join("┬"), lines.join(&between), dashes.join("┴"))
}

pub fn write_erlang(out: &mut dyn Write, columns: &[String], rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    let rows = rows.map(|row| Property(&columns.iter().zip(row).collect()).to_string());
    writeln!(out, "[{}]", Vec::from_iter(rows).join(",\n "))
}

/// A value as Erlang reads it, where an object is a list of `{name, Value}` and a string is a binary.
pub struct Property<'a>(pub &'a Value);

impl Display for Property<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str, quote: char| {
            let escaped = text.chars().map(|c| match c {
                _ if c == quote || c == '\\' => format!("\\{c}"),
                _ if steers(c) || c.is_control() => format!("\\x{{{:x}}}", u32::from(c)),
                _ => c.into(),
            });
            format!("{quote}{}{quote}", String::from_iter(escaped))
        };
        let atom = |name: &str| match name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            true => name.to_owned(),
            false => quoted(name, '\''),
        };
        let parts: Vec<_> = match self.0 {
            Value::Null => return f.write_str("undefined"),
            Value::String(text) => {
                return write!(f, "<<{}{}>>", quoted(text, '"'), if text.is_ascii() { "" } else { "/utf8" });
            }
            Value::Array(items) => items.iter().map(|item| Property(item).to_string()).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(name, value)| format!("{{{},{}}}", atom(name), Property(value))).collect()
            }
            scalar => return scalar.fmt(f),
        };
        write!(f, "[{}]", parts.join(","))
    }
}

pub fn write_csv(out: &mut dyn Write, mut rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    rows.try_for_each(|row| {
        let cells = row.iter().map(|value| {
            // A spreadsheet would run such a name as a formula.
            let guard =
                if value.as_str().is_some_and(|text| text.starts_with(['=', '+', '-', '@'])) { "'" } else { "" };
            format!("\"{guard}{}\"", Cell(value).to_string().replace('"', "\"\""))
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join(","))
    })
}

pub fn write_json(out: &mut dyn Write, columns: &[String], rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    writeln!(out, "[")?;
    for (index, row) in rows.enumerate() {
        let typed = |(column, value): (&String, _)| match column.as_str() {
            "arguments" | "client_properties" => (column.clone(), with_typed_fields(value)),
            _ => (column.clone(), value),
        };
        let object: Map<_, _> = columns.iter().zip(row).map(typed).collect();
        writeln!(out, "{}{}", if index == 0 { "" } else { "," }, Value::Object(object))?;
    }
    writeln!(out, "]")
}

/// In rabbitmqctl's JSON a field table is a list of `[name, type, value]`.
fn with_typed_fields(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let typed = fields.into_iter().map(|(name, value)| {
        let kind = match &value {
            Value::Null => "void",
            Value::Bool(_) => "bool",
            Value::Number(number) if number.is_f64() => "double",
            Value::Number(_) => "long",
            Value::String(_) => "longstr",
            Value::Array(_) => "array",
            Value::Object(_) => "table",
        };
        json!([name, kind, with_typed_fields(value)])
    });
    typed.collect()
}

/// A value as one cell of a table.
pub struct Cell<'a>(pub &'a Value);

impl Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Null => Ok(()),
            Value::String(text) => Printable(text).fmt(f),
            // Tags.
            Value::Array(items) if items.iter().all(Value::is_string) => {
                write!(f, "[{}]", Printable(Vec::from_iter(items.iter().filter_map(Value::as_str)).join(", ")))
            }
            other => Printable(erlang_term(other)).fmt(f),
        }
    }
}

/// rabbitmqctl shows arguments as `[{"x-max-length",5}]`.
fn erlang_term(value: &Value) -> String {
    let items: Vec<_> = match value {
        Value::Array(items) => items.iter().map(erlang_term).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| format!("{{{},{}}}", json!(name), erlang_term(value))).collect()
        }
        scalar => return scalar.to_string(),
    };
    format!("[{}]", items.join(","))
}
