//! The daemon.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::Parser;
use leveret::config::Flags;
use leveret::text::Printable;

fn main() -> ExitCode {
    use_one_heap();
    let Err(error) = leveret::node::main(Flags::parse()) else { return ExitCode::SUCCESS };
    // A detached node's standard error leads nowhere, and `eprintln!` would panic.
    _ = writeln!(io::stderr(), "leveret: {}", Printable(format_args!("{error:#}")));
    ExitCode::FAILURE
}

/// glibc gives each thread a heap of its own, and each heap grows to hold the whole budget for pages in its turn. So
/// memory would grow with the number of cores. The setting is read when a program starts, so the program starts again.
fn use_one_heap() {
    const HEAPS: &str = "MALLOC_ARENA_MAX";
    let mut arguments = std::env::args_os();
    if cfg!(target_env = "gnu")
        && std::env::var_os(HEAPS).is_none()
        && let (Ok(program), Some(name)) = (std::env::current_exe(), arguments.next())
    {
        // This returns only if it fails, and the node then merely takes more memory.
        _ = Command::new(program).arg0(name).args(arguments).env(HEAPS, "1").exec();
    }
}
