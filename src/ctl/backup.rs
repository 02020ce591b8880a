//! `backup`, from a running node or from a stopped one's files.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::StreamExt;
use hyper::body::Incoming;
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::client::Client;
use super::failure::{Exit, Failure};
use super::global::Global;
use super::progress::Progress;
use super::restore::{self, Restore};
use super::{Context, streaming};
use crate::backup::{Decoder, Fault, Frame};
use crate::data_dir;
use crate::ops::backup::{ByteStream, Stopped, of_stopped_node};
use crate::text::Printable;

/// Of the unfinished file, and of the scratch directory for a stopped node.
const TEMPORARY_PREFIX: &str = ".leveret-backup-";

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Write all definitions and messages to a file, from a running node or a stopped one's data directory
    Backup { file: PathBuf },
    /// Check a backup, then bring its definitions and messages back
    Restore(Restore),
}

impl Command {
    /// Whether it works on a stopped node's files. A node that is named with its host may be running there.
    pub fn reads_files(&self, args: &Global, client: &Client) -> bool {
        let has_host = args.node.as_ref().is_some_and(|node| node.address.is_some());
        matches!(self, Self::Backup { .. }) && !has_host && stopped_directory(client).is_some()
    }
}

fn stopped_directory(client: &Client) -> Option<&Path> {
    match client {
        Client::Local(directory) if data_dir::is_stopped(directory) => Some(directory),
        _ => None,
    }
}

pub async fn run(context: Context, command: Command, vhost: Option<String>) -> Result<(), Failure> {
    if vhost.is_some() && !matches!(&command, Command::Restore(options) if !options.queues.is_empty()) {
        return Err(
            Exit::Usage.because("a backup is of all vhosts, so --vhost goes only with restore's --queue".into())
        );
    }
    match command {
        Command::Backup { file } => {
            // Ending by return deletes the unfinished file.
            let listen =
                |kind| signal(kind).map_err(|error| Exit::Unavailable.because(format!("cannot start: {error}")));
            let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
            tokio::select! {
                outcome = back_up(&context, &file) => return outcome,
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            Err(Exit::Timeout.because("interrupted; no backup was written".into()))
        }
        Command::Restore(options) => restore::run(&context, &options, vhost.as_deref()).await,
    }
}

async fn back_up(Context { client, output, timeout: limit, .. }: &Context, path: &Path) -> Result<(), Failure> {
    let unwritable = |error: io::Error| Exit::Output.because(format!("cannot write {}: {error}", path.display()));
    if path == "-" || path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(unwritable(io::Error::other("a backup goes to a regular file")));
    }
    output.banner(format_args!("Backing up definitions and messages to \"{}\" ...", path.display()))?;
    let target = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(unwritable)?;
    let folder = target.parent().unwrap_or(&target);
    let mut file = NamedTempFile::with_prefix_in(TEMPORARY_PREFIX, folder).map_err(unwritable)?;
    let (mut source, mut warnings) = match stopped_directory(client) {
        Some(directory) => {
            output.banner(format_args!("No node is running, so its data is read from {}", directory.display()))?;
            Source::of_files(directory, TempDir::with_prefix_in(TEMPORARY_PREFIX, folder).map_err(unwritable)?).await?
        }
        None => {
            let reply =
                timeout(*limit, client.stream(&["backup"], "")).await.map_err(|_| streaming::silent(*limit))??;
            (Source::Node(reply), Vec::new())
        }
    };

    let failed = |fault: Fault| Exit::Unavailable.because(format!("no backup was written: {fault}"));
    let (mut decoder, mut progress, mut size) = (Decoder::default(), Progress::new("Copying"), 0);
    let (mut missing, mut kept) = (Vec::new(), 0);
    while let Some(bytes) = source.next_chunk(*limit).await? {
        file.write_all(&bytes).map_err(unwritable)?;
        size += bytes.len() as u64;
        decoder.push(&bytes);
        while let Some(frame) = decoder.frame().map_err(failed)? {
            if let Frame::Contents(contents) = frame {
                kept = contents.kept();
                missing = contents.missing;
            }
        }
        progress.show(decoder.messages, decoder.total);
    }
    decoder.finish().map_err(failed)?;
    file.as_file().sync_all().map_err(unwritable)?;
    file.persist(&target).map_err(|error| unwritable(error.into()))?;
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(unwritable)?;
    drop(progress);
    warnings.extend(missing.iter().map(ToString::to_string));
    warnings.iter().for_each(|warning| _ = writeln!(io::stderr(), "Warning: {}", Printable(warning)));
    let messages = decoder.messages.saturating_sub(kept);
    let mut report = json!({"messages": messages, "bytes": size});
    if let Source::Files { .. } = source {
        report["missing"] = json!(missing);
    }
    let mut prose = format!("Messages: {messages}, in {}\n", ByteSize(size));
    if kept > 0 {
        report["kept"] = kept.into();
        prose += &format!("Also kept for a rewind: {kept}\n");
    }
    output.report(&report, &prose)
}

/// Where a backup's bytes come from.
enum Source {
    Node(Incoming),
    Files { file: ByteStream, _scratch: TempDir },
}

impl Source {
    /// Also returns what the operator should know of such a backup.
    async fn of_files(directory: &Path, scratch: TempDir) -> Result<(Self, Vec<String>), Failure> {
        let stopped = of_stopped_node(directory.into(), scratch.path().join("data")).await;
        let failed =
            |cause| Exit::Unavailable.because(format!("no backup was written from {}: {cause}", directory.display()));
        let Stopped { file, member, is_damaged } = stopped.map_err(failed)?;
        let stale = member.map(|name| {
            format!("this is the copy of member '{name}', so it lacks what the cluster has confirmed without that node")
        });
        let damaged =
            is_damaged.then(|| "the data is damaged, and the backup has what is readable; see check_data".into());
        Ok((Self::Files { file, _scratch: scratch }, stale.into_iter().chain(damaged).collect()))
    }

    /// `None` at the end, whether or not that is the file's proper one.
    async fn next_chunk(&mut self, limit: Duration) -> Result<Option<Bytes>, Failure> {
        match self {
            Self::Node(reply) => streaming::next_chunk(reply, limit).await,
            Self::Files { file, .. } => Ok(file.next().await.and_then(Result::ok)),
        }
    }
}
