//! `--detached`: the program starts itself again in the background, and stays until that node serves or fails.
//!
//! The node says that it serves with one byte on its standard output, and why it failed on its standard error.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, bail};

use crate::config::Flags;

pub fn spawn() -> anyhow::Result<()> {
    let start = || {
        Command::new(std::env::current_exe()?)
            // The name decides which settings it reads.
            .arg0(crate::flavor::program_name())
            .arg(Flags::IN_BACKGROUND)
            .args(std::env::args_os().skip(1))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    };
    let mut node = start().context("cannot start a process in the background")?;
    if node.stdout.take().is_some_and(|mut pipe| pipe.read_exact(&mut [0]).is_ok()) {
        return Ok(());
    }
    let ended = node.wait_with_output()?;
    match String::from_utf8_lossy(&ended.stderr).trim_start_matches("leveret: ").trim_end() {
        "" => bail!("the node ended before it served, with {}", ended.status),
        reason => bail!("{reason}"),
    }
}

/// So that neither Ctrl-C nor the end of the login reaches the node.
pub fn leave_terminal() -> anyhow::Result<()> {
    rustix::process::setsid().map(drop).context("cannot leave the terminal")
}

pub fn release_parent() {
    // This fails only if the parent has stopped waiting.
    _ = writeln!(io::stdout());
}
