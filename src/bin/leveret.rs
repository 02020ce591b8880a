//! The daemon.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use leveret::config::Flags;
use leveret::text::Printable;

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    use_one_heap();
    let Err(error) = leveret::node::main(Flags::parse()) else { return ExitCode::SUCCESS };
    // A detached node's standard error leads nowhere, and `eprintln!` would panic.
    _ = writeln!(io::stderr(), "leveret: {}", Printable(format_args!("{error:#}")));
    ExitCode::FAILURE
}

/// glibc gives each thread a heap of its own, and each heap grows to hold the whole budget for pages in its turn: with
/// 2,000 backlogs that came to 91 MiB on two cores, and more cores would take more.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "the allocator has no safe interface for its settings")]
fn use_one_heap() {
    // SAFETY: `mallopt` takes two integers, and no other thread exists yet.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}
