//! The log: one line per event on standard error.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, FormatFields};
use tracing_subscriber::prelude::*;

use crate::text::Printable;

/// Starts the process's log. Call it once.
pub fn init(level: LevelFilter) {
    let mut lines = fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        // A failed write would be reported with `eprintln!`, which panics once standard error is gone.
        .log_internal_errors(false)
        .fmt_fields(fields());
    // Left alone, the layer uses colour unless `NO_COLOR` is set.
    if !io::stderr().is_terminal() {
        lines.set_ansi(false);
    }
    let filter = Targets::new().with_target("leveret", level).with_default(level.min(LevelFilter::WARN));
    tracing_subscriber::registry().with(filter).with(lines).init();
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
