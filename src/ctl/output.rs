//! Standard output, in the formats that scripts written for rabbitmqctl read.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, IsTerminal, Write};

use serde_json::{Map, Value, json};
use unicode_width::UnicodeWidthStr;

use super::failure::{Exit, Failure};
use crate::text::{Printable, steers};

#[derive(Clone, clap::Args)]
pub struct Style {
    /// Print no banner
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Print no banner and no table header
    #[arg(short, long, global = true)]
    silent: bool,
    /// Print no header
    #[arg(long, global = true)]
    no_table_headers: bool,
    /// The output's format
    #[arg(long, global = true, value_enum, ignore_case = true, default_value_t = Formatter::Table)]
    formatter: Formatter,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Formatter {
    Table,
    PrettyTable,
    Json,
    Csv,
    Erlang,
}

/// `Table` is any that a person reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Table,
    Json,
    Csv,
}

pub struct Output {
    pub format: Format,
    formatter: Formatter,
    banners: bool,
    silent: bool,
    pub headers: bool,
}

impl Output {
    pub fn new(Style { quiet, silent, no_table_headers, formatter }: Style) -> Self {
        let format = match formatter {
            Formatter::Json => Format::Json,
            Formatter::Csv => Format::Csv,
            Formatter::Table | Formatter::PrettyTable | Formatter::Erlang => Format::Table,
        };
        let table = format == Format::Table;
        Self {
            format,
            formatter,
            silent,
            banners: table && !quiet && !silent,
            headers: !(no_table_headers || (table && silent)),
        }
    }

    pub fn banner(&self, text: impl Display) -> Result<(), Failure> {
        if self.banners { print(|out| writeln!(out, "{}", Printable(text))) } else { Ok(()) }
    }

    /// Ends a command that has nothing to show.
    pub fn done(&self) -> Result<(), Failure> {
        if self.format == Format::Json { print(|out| writeln!(out, "{}", json!({"result": "ok"}))) } else { Ok(()) }
    }

    /// One object, and the prose that stands for it when a person is reading.
    pub fn report(&self, object: &Value, prose: &str) -> Result<(), Failure> {
        match self.format {
            Format::Table if self.formatter == Formatter::Erlang => print(|out| writeln!(out, "{}", Property(object))),
            Format::Table => print(|out| write!(out, "{prose}")),
            Format::Json => print(|out| writeln!(out, "{object}")),
            Format::Csv => {
                let fields = object.as_object().into_iter().flatten();
                let (columns, row): (Vec<_>, _) = fields.map(|(name, value)| (name.clone(), value.clone())).unzip();
                self.table(&columns, [row].into_iter())
            }
        }
    }

    /// The result of a check that has passed, which `--silent` leaves to the exit code.
    pub fn conclude(&self, object: &Value, line: &str) -> Result<(), Failure> {
        self.report(object, &if self.silent { String::new() } else { format!("{}\n", Printable(line)) })
    }

    /// Text, which in JSON is a list of its lines.
    pub fn lines<'a>(&self, lines: impl IntoIterator<Item = &'a str>) -> Result<(), Failure> {
        match self.format {
            Format::Json => print(|out| writeln!(out, "{}", Value::from_iter(lines))),
            Format::Csv => print(|out| write_csv(out, lines.into_iter().map(|line| vec![line.into()]))),
            Format::Table => print(|out| lines.into_iter().try_for_each(|line| writeln!(out, "{}", Printable(line)))),
        }
    }

    pub fn table(&self, columns: &[String], rows: impl ExactSizeIterator<Item = Vec<Value>>) -> Result<(), Failure> {
        let header = (self.headers && rows.len() > 0).then(|| columns.iter().cloned().map(Value::String).collect());
        print(|out| match self.format {
            Format::Table if self.formatter == Formatter::Erlang => write_erlang(out, columns, rows),
            Format::Table if self.formatter == Formatter::PrettyTable => {
                write_boxed(out, header.into_iter().chain(rows))
            }
            Format::Table if io::stdout().is_terminal() => write_aligned(out, header.into_iter().chain(rows)),
            Format::Table => write_tabs(out, header.into_iter().chain(rows)),
            Format::Csv => write_csv(out, header.into_iter().chain(rows)),
            Format::Json => write_json(out, columns, rows),
        })
    }
}

pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    printed(write(&mut out).and_then(|()| out.flush()))
}

/// Those of a list in a reply. Anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn printed(outcome: io::Result<()>) -> Result<(), Failure> {
    match outcome {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.map_err(|error| Exit::Output.because(format!("cannot write the output: {error}"))),
    }
}

fn write_tabs(out: &mut dyn Write, mut rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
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

fn write_aligned(out: &mut dyn Write, rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    padded(rows).iter().try_for_each(|row| writeln!(out, "{}", row.join("  ").trim_end()))
}

fn write_boxed(out: &mut dyn Write, rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    let rows = padded(rows);
    let Some(first) = rows.first() else { return Ok(()) };
    let dashes = Vec::from_iter(first.iter().map(|cell| "─".repeat(cell.width() + 2)));
    let lines = Vec::from_iter(rows.iter().map(|row| format!("│ {} │\n", row.join(" │ "))));
    let between = format!("├{}┤\n", dashes.join("┼"));
    writeln!(out, "┌{}┐\n{}└{}┘", dashes.join("┬"), lines.join(&between), dashes.join("┴"))
}

fn write_erlang(out: &mut dyn Write, columns: &[String], rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    let rows = rows.map(|row| Property(&columns.iter().zip(row).collect()).to_string());
    writeln!(out, "[{}]", Vec::from_iter(rows).join(",\n "))
}

/// A value as Erlang reads it, where an object is a list of `{name, Value}` and a string is a binary.
struct Property<'a>(&'a Value);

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

fn write_csv(out: &mut dyn Write, mut rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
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

fn write_json(out: &mut dyn Write, columns: &[String], rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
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
