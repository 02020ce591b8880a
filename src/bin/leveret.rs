//! The daemon.

use std::process::ExitCode;

use clap::Parser;
use leveret::config::{Config, Flags};

fn main() -> ExitCode {
    let run = || {
        let config = Config::load(Flags::parse())?;
        leveret::logging::init(config.log.level);
        leveret::node::run(&config)
    };
    run().map_or_else(
        |error| {
            eprintln!("leveret: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
