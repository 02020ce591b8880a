//! Standard output: which format a command prints, and whether with banners and headers.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};

use serde_json::{Value, json};

use super::failure::{Exit, Failure};
use super::formats::{Property, write_aligned, write_boxed, write_csv, write_erlang, write_json, write_tabs};
use crate::text::Printable;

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
