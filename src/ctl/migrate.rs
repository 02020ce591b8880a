//! Has the node take over another broker's definitions and messages.

use std::io::{self, Write};
use std::path::PathBuf;

use hyper::Method;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::definitions::list_faults;
use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::{Context, remote, streaming};
use crate::endpoint::Url;

const PASSWORD: &str = "LEVERET_SOURCE_PASSWORD";

#[derive(clap::Args)]
pub struct Options {
    /// The source's management API, such as http://admin@rabbit:15672. The password is $LEVERET_SOURCE_PASSWORD, or is asked for
    #[arg(value_name = "URL")]
    source: String,
    /// Only these virtual hosts, and the users who have permissions in them
    #[arg(value_name = "VHOST")]
    vhosts: Vec<String>,
    /// Check the definitions and count the messages, and change nothing
    #[arg(long = "dry-run")]
    dry_run: bool,
    /// Federate the queues, so that clients can move one by one, and show who is still at the source
    #[arg(long)]
    live: bool,
    /// End a live migration: move the rest, and remove its links
    #[arg(long)]
    finish: bool,
    /// Also give a node in use the source's users, passwords, permissions, limits and shovels
    #[arg(long = "with-access")]
    with_access: bool,
    /// Succeed even though retained MQTT messages may stay at the source
    #[arg(long = "ignore-retained")]
    ignore_retained: bool,
    /// Where the source speaks AMQP [default: the URL's host, and the port that the source names]
    #[arg(long = "amqp-uri", value_name = "URI")]
    amqp_uri: Option<String>,
    /// For an https:// source, trust the authorities in this PEM file on the node
    #[arg(long = "source-ca-file", value_name = "FILE")]
    source_ca_file: Option<PathBuf>,
}

/// Beside the table of queues, which is the output.
fn show_clients(clients: &[Value]) {
    let mut lines = vec![format!("Clients that are still connected to the source: {}", clients.len())];
    lines.extend(clients.iter().map(|client| {
        let cells = ["vhost", "user", "address", "protocol", "name"].map(|field| Cell(&client[field]).to_string());
        format!("  {}", cells.join("\t"))
    }));
    _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

pub async fn run(context: Context, mut options: Options, vhost: Option<String>) -> Result<(), Failure> {
    let Context { client, output, timeout: limit, .. } = &context;
    let url = Url::parse(&options.source).ok_or_else(|| {
        Exit::Usage.because("the source is http://USER@HOST[:PORT] or https://USER@HOST[:PORT]".into())
    })?;
    let user = url.user.as_deref().unwrap_or("guest");
    let password = remote::password(&url, user, "the source", PASSWORD)?;
    options.vhosts.extend(vhost);
    let Options { source, vhosts, dry_run, live, finish, with_access, ignore_retained, amqp_uri, source_ca_file } =
        options;
    let ca_file = source_ca_file.map(|file| std::path::absolute(&file).unwrap_or(file).display().to_string());
    let order = json!({
        "url": source, "username": user, "password": password, "amqp_uri": amqp_uri, "ca_file": ca_file,
        "vhosts": vhosts, "dry_run": dry_run, "with_access": with_access, "ignore_retained": ignore_retained,
        "live": live, "finish": finish,
    });
    let stays_live = live && !finish;
    let verb = if dry_run {
        "Counting"
    } else if stays_live {
        "Federating"
    } else {
        "Moving"
    };
    output.banner(format_args!("{verb} definitions and messages from {} ...", url.host))?;
    let start = client.open(Method::POST, &["migrate"], "", &[], order.to_string().into());
    let reply = timeout(*limit, start).await.map_err(|_| streaming::silent(*limit))??;
    let result = streaming::follow(reply, verb, *limit).await.map_err(list_faults)?;
    streaming::show(output, &result, &["vhost", "name", "found", "moved", "left", "note"], dry_run)?;
    if let Some(clients) = result["clients"].as_array() {
        show_clients(clients);
    }

    let queues = || result["queues"].as_array().into_iter().flatten();
    let left: u64 = queues().filter_map(|queue| queue["left"].as_u64()).sum();
    let unfinished = queues().filter(|queue| queue["done"] != true).count();
    match queues().filter(|queue| queue["failed"] == true).count() {
        0 if dry_run || stays_live || unfinished == 0 => Ok(()),
        0 => Err(Exit::Timeout.because(format!(
            "the source is not shown to be empty (queues: {unfinished}, at least {left} left); \
             see the notes, stop its clients, and run again"
        ))),
        failed => Err(Exit::Unavailable
            .because(format!("not every queue is done (failures: {failed}); see the notes, and run again"))),
    }
}
