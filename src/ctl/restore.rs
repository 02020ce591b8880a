//! `restore`: checks a backup, and sends it to a node.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::body::Body;
use bytesize::ByteSize;
use hyper::Method;
use hyper::body::Incoming;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;

use super::definitions::list_faults;
use super::failure::{Exit, Failure};
use super::output::items;
use super::progress::Progress;
use super::{Context, node, streaming};
use crate::backup::{Fault, Reader, chunks};

const REDRAW: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Restore {
    file: PathBuf,
    /// Check the file against the node, and change nothing
    #[arg(long = "dry-run")]
    dry_run: bool,
    /// Leave out the queues that have had messages on this node, instead of refusing
    #[arg(long = "skip-used")]
    skip_used: bool,
    /// Restore only this queue of the --vhost; may be repeated
    #[arg(long = "queue", value_name = "QUEUE")]
    pub queues: Vec<String>,
    /// Also give a node in use the backup's users, passwords, permissions, limits and shovels
    #[arg(long = "with-access", conflicts_with = "queues")]
    with_access: bool,
}

impl Restore {
    fn query(&self, vhost: Option<&str>) -> String {
        let Self { dry_run, skip_used, with_access, .. } = self;
        let names = self.queues.iter().map(|name| ("queue", name.as_str())).chain(vhost.map(|name| ("vhost", name)));
        let names = names.map(|(key, name)| format!("&{key}={}", utf8_percent_encode(name, NON_ALPHANUMERIC)));
        format!("dry_run={dry_run}&skip_used={skip_used}&with_access={with_access}{}", String::from_iter(names))
    }
}

pub async fn run(context: &Context, options: &Restore, vhost: Option<&str>) -> Result<(), Failure> {
    let (path, dry_run) = (&options.file, options.dry_run);
    let Context { client, output, timeout: limit, .. } = context;
    let verb = if dry_run { "Checking" } else { "Restoring" };
    output.banner(format_args!("{verb} definitions and messages from \"{}\" ...", path.display()))?;
    let (file, size) =
        check(path).map_err(|fault| Exit::DAMAGED.because(format!("cannot restore {}: {fault}", path.display())))?;
    // A node that refuses the login does not wait for a body.
    timeout(*limit, node::name(client)).await.map_err(|_| streaming::silent(*limit))??;
    let reply = send(context, file, size, &options.query(vhost)).await.map_err(list_faults)?;
    let result = streaming::follow(reply, verb, *limit).await.map_err(list_faults)?;
    streaming::show(output, &result, &["vhost", "name", "restored", "skipped"], dry_run)?;
    match items(&result["queues"]).filter_map(|queue| queue["kept"].as_u64()).fold(0, u64::saturating_add) {
        0 => Ok(()),
        kept => output.banner(format_args!("Also kept for a rewind: {kept}")),
    }
}

/// The node checks it too, but only as it is sent. Returns the file and its size.
fn check(path: &Path) -> Result<(File, u64), Fault> {
    let (file, mut progress) = (File::open(path)?, Progress::new("Checking"));
    let mut reader = Reader::new(chunks(&file));
    while reader.frame()?.is_some() {
        progress.show(reader.decoder.messages, reader.decoder.total);
    }
    drop(reader);
    (&file).rewind()?;
    let size = file.metadata()?.len();
    Ok((file, size))
}

async fn send(context: &Context, file: File, size: u64, query: &str) -> Result<Incoming, Failure> {
    let (sent, mut progress) = (Arc::new(AtomicU64::new(0)), Progress::new("Sending"));
    let counter = sent.clone();
    let chunks =
        chunks(file).map(move |chunk| chunk.inspect(|chunk| _ = counter.fetch_add(chunk.len() as u64, Relaxed)));
    let body = Body::from_stream(futures_util::stream::iter(chunks));
    let mut reply = pin!(context.client.open(Method::POST, &["restore"], query, &[], body));
    let (mut seen, mut since) = (0, Instant::now());
    while since.elapsed() < context.timeout {
        if let Ok(reply) = timeout(REDRAW, &mut reply).await {
            return reply;
        } else if sent.load(Relaxed) > seen {
            (seen, since) = (sent.load(Relaxed), Instant::now());
        }
        progress.draw(format_args!("{} of {}", ByteSize(seen), ByteSize(size)));
    }
    Err(streaming::silent(context.timeout))
}
