//! Definitions files, out of a node and into it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hyper::Method;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::Context;
use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::input::read_upload;
use super::output::print;
use crate::text::Printable;

const MAX_FILE_MIB: usize = 256;
/// How the API's reason starts when the fault is the file's.
const REFUSED: &str = "nothing was imported";

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Write users, vhosts, permissions, policies, queues, exchanges and bindings to a file
    ExportDefinitions(Target),
    /// Check a definitions file, then add and update what it holds
    ImportDefinitions {
        #[command(flatten)]
        from: Target,
        /// Check the file and change nothing
        #[arg(long = "dry-run")]
        dry_run: bool,
        /// What is unchanged is always skipped
        #[arg(long = "skip-if-unchanged")]
        skip_if_unchanged: bool,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The file, or - for the standard stream
    file: PathBuf,
    /// The file's format
    #[arg(long, value_parser = ["json"], ignore_case = true)]
    format: Option<String>,
}

impl Target {
    fn path(&self) -> Option<&Path> {
        Some(self.file.as_path()).filter(|&path| path != "-")
    }
}

/// Without a `vhost`, for the whole node.
pub async fn run(context: &Context, command: Command, vhost: Option<&str>) -> Result<(), Failure> {
    match command {
        Command::ExportDefinitions(to) => export(context, &to, vhost).await,
        Command::ImportDefinitions { from, dry_run, .. } => import(context, &from, vhost, dry_run).await,
    }
}

fn route(vhost: Option<&str>) -> Vec<&str> {
    ["definitions"].into_iter().chain(vhost).collect()
}

async fn export(Context { client, output, .. }: &Context, to: &Target, vhost: Option<&str>) -> Result<(), Failure> {
    let Some(path) = to.path() else {
        let document = client.send(Method::GET, &route(vhost)).await?;
        return print(|out| out.write_all(&document));
    };
    output.banner(format_args!("Exporting definitions in JSON to a file at \"{}\" ...", path.display()))?;
    write_private(path, &client.send(Method::GET, &route(vhost)).await?)
        .map_err(|error| Exit::Output.because(format!("cannot write {}: {error}", path.display())))?;
    output.done()
}

/// Replaces the file in one step, so that a failure leaves the last export whole.
fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        // A pipe or a device.
        return fs::write(path, content);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

async fn import(context: &Context, from: &Target, vhost: Option<&str>, dry_run: bool) -> Result<(), Failure> {
    let Context { client, output, .. } = context;
    let source = from.path().map_or("standard input".into(), |path| format!("a file at \"{}\"", path.display()));
    let verb = if dry_run { "Checking" } else { "Importing" };
    output.banner(format_args!("{verb} definitions in JSON from {source} ..."))?;
    let file = from
        .path()
        .map_or_else(|| read_upload(io::stdin(), MAX_FILE_MIB), |path| read_upload(File::open(path)?, MAX_FILE_MIB));
    let file = file.map_err(|error| Exit::DAMAGED.because(format!("cannot read {}: {error}", from.file.display())))?;

    let query = if dry_run { "dry_run=true" } else { "" };
    let reply = client.request(Method::POST, &route(vhost), query, &[], file.into()).await.map_err(list_faults)?;
    if reply.is_empty() {
        return output.done();
    }
    let report: Value = serde_json::from_slice(&reply)
        .map_err(|error| Exit::Unavailable.because(format!("cannot read the node's reply: {error}")))?;
    for warning in report["warnings"].as_array().into_iter().flatten() {
        let _ = writeln!(io::stderr(), "Warning: {}", Cell(warning));
    }
    let [added, updated, unchanged] = ["added", "updated", "unchanged"].map(|name| &report[name]);
    let prose = format!("Nothing was changed. An import would add {added}, update {updated} and leave {unchanged}.\n");
    output.report(&report, if dry_run { &prose } else { "" })
}

/// The node gives a summary and then a line for each fault. The summary goes last, where it is seen.
pub fn list_faults(Failure { exit, reason }: Failure) -> Failure {
    let mut lines = reason.lines();
    let summary = lines.next().unwrap_or_default().into();
    lines.for_each(|fault| _ = writeln!(io::stderr(), "{}", Printable(fault)));
    // rabbitmqctl's code for a bad file.
    if reason.starts_with(REFUSED) { Exit::DAMAGED } else { exit }.because(summary)
}
