//! The daemon.

use std::process::ExitCode;

use clap::Parser;
use leveret::config::{Config, Flags};
use leveret::text::Printable;

fn main() -> ExitCode {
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
