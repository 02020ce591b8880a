//! The daemon.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::Parser;
use leveret::config::{Config, Flags};
use leveret::text::Printable;

fn main() -> ExitCode {
    use_one_heap();
    let run = || {
        let config = Config::load(Flags::parse())?;
        leveret::logging::init(config.log.level);
        leveret::node::run(&config)
    };
    run().map_or_else(
        |error| {
            eprintln!("leveret: {}", Printable(format_args!("{error:#}")));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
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
