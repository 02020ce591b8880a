//! The daemon.

use std::io::{self, Write};
use std::process::ExitCode;

use leveret::config::Flags;
use leveret::text::Printable;

fn main() -> ExitCode {
    let Err(error) = leveret::node::main(Flags::of_process()) else { return ExitCode::SUCCESS };
    // A detached node's standard error leads nowhere, and `eprintln!` would panic.
    _ = writeln!(io::stderr(), "leveret: {}", Printable(format_args!("{error:#}")));
    ExitCode::FAILURE
}
