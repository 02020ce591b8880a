//! The log: one line per event, as text or JSON, on the console, in a file, or both.

mod file;
mod writer;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Context;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use crate::text::Printable;
use file::{LogFile, Reopener};
use writer::Writer;

pub const DEFAULT_LEVEL: LevelFilter = LevelFilter::INFO;

pub struct Settings {
    pub level: LevelFilter,
    pub format: Format,
    pub file: Option<PathBuf>,
    pub console: Console,
    pub max_size: u64,
    pub max_files: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Console {
    /// Standard error, unless there is a file.
    Auto,
    Stdout,
    Stderr,
}

/// Reads a level's name, or RabbitMQ's name for the nearest one.
pub fn level(name: &str) -> Result<LevelFilter, String> {
    match name.to_ascii_lowercase().as_str() {
        "off" | "none" => Ok(LevelFilter::OFF),
        "error" | "critical" | "alert" | "emergency" => Ok(LevelFilter::ERROR),
        "warn" | "warning" => Ok(LevelFilter::WARN),
        "info" | "notice" => Ok(LevelFilter::INFO),
        "debug" => Ok(LevelFilter::DEBUG),
        "trace" => Ok(LevelFilter::TRACE),
        _ => Err("expected off, error, warn, info, debug or trace".into()),
    }
}

/// The process's log. Dropping it waits for the last lines to be written.
pub struct Log {
    filter: reload::Handle<Targets, Registry>,
    reopener: Option<Reopener>,
    writer: Writer,
}

impl Log {
    /// Call it once.
    pub fn start(settings: &Settings) -> anyhow::Result<Self> {
        let open = |path: &PathBuf| {
            let file = LogFile::open(path, settings.max_size, settings.max_files);
            file.with_context(|| format!("cannot write the log to {}", path.display()))
        };
        let file = settings.file.as_ref().map(open).transpose()?;
        let (to_file, reopener) = (file.is_some(), file.as_ref().map(|file| file.reopener.clone()));
        let (console, is_terminal): (Option<Box<dyn Write + Send>>, _) = match settings.console {
            Console::Auto if to_file => (None, false),
            Console::Auto | Console::Stderr => (Some(Box::new(io::stderr())), io::stderr().is_terminal()),
            Console::Stdout => (Some(Box::new(io::stdout())), io::stdout().is_terminal()),
        };
        let file = file.map(|file| Box::new(file) as Box<dyn Write + Send>);
        let writer = Writer::start(file.into_iter().chain(console).collect());
        let (for_layer, for_panics) = (writer.clone(), writer.clone());
        let mut lines = fmt::layer()
            .with_writer(move || for_layer.clone())
            .with_target(false)
            // An error would be reported with `eprintln!`, which panics once standard error is gone.
            .log_internal_errors(false);
        // Left alone, the layer uses colour unless `NO_COLOR` is set.
        if to_file || !is_terminal {
            lines.set_ansi(false);
        }
        let lines = match settings.format {
            Format::Text => lines.fmt_fields(fields()).boxed(),
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        let (layer, filter) = reload::Layer::new(targets(settings.level));
        tracing_subscriber::registry().with(layer).with(lines).try_init()?;
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            // Nobody may be reading standard error.
            if to_file {
                tracing::error!("{panic}");
            }
            // An abort follows.
            for_panics.wait();
            usual(panic);
        }));
        Ok(Self { filter, reopener, writer })
    }

    pub fn set_level(&self, level: LevelFilter) -> anyhow::Result<()> {
        Ok(self.filter.reload(targets(level))?)
    }

    /// For a tool such as logrotate, once it has moved the file away.
    pub fn reopen(&self) -> io::Result<()> {
        self.reopener.as_ref().map_or(Ok(()), Reopener::reopen)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.writer.wait();
    }
}

fn targets(level: LevelFilter) -> Targets {
    // openraft warns of every call to a node that is down, which the cluster says once.
    let raft = if level >= LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    Targets::new()
        .with_target("leveret", level)
        .with_target("openraft", raft)
        .with_default(level.min(LevelFilter::WARN))
}

/// Escapes every field here, so that no call site can forget to.
fn fields() -> impl for<'w> FormatFields<'w> {
    fmt::format::debug_fn(|line, field, value| {
        if field.name() != "message" {
            write!(line, "{field}=")?;
        }
        write!(line, "{}", Printable(format_args!("{value:?}")))
    })
    .delimited(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_a_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let log = fmt::fmt().with_writer(file.reopen().unwrap()).with_ansi(false).fmt_fields(fields()).finish();
        let name = "q\nERROR \x1b[31m";
        tracing::subscriber::with_default(log, || {
            let _span = tracing::info_span!("connection", user = %name).entered();
            tracing::info!(queue = %name, "declared {name}");
        });
        let written = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(written.lines().count(), 1, "{written}");
        assert_eq!(written.matches(r"q\nERROR \u{1b}[31m").count(), 3, "{written}");
    }
}
