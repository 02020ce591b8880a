//! Commands that close connections.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Context;
use super::failure::{Exit, Failure};
use super::users::{User, no_user};
use crate::text::Printable;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Close a connection, and tell its client why
    #[command(name = "close_connection")]
    One {
        /// As `list_connections pid` or `list_connections name` prints it
        #[arg(value_parser = NonEmpty::new())]
        pid: String,
        reason: String,
    },
    /// Close a virtual host's connections
    #[command(name = "close_all_connections")]
    All {
        reason: String,
        /// Of every virtual host
        #[arg(long)]
        global: bool,
        /// Close no more than this many, oldest first; 0 for all
        #[arg(long, default_value_t = 0)]
        limit: usize,
        /// Pause between one and the next
        #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
        per_connection_delay: u32,
    },
    /// Close a user's connections
    #[command(name = "close_all_user_connections")]
    OfUser {
        #[command(flatten)]
        user: User,
        reason: String,
    },
}

#[derive(Deserialize)]
struct Connection {
    pid: String,
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, vhost, .. } = context;
    match command {
        Command::One { pid, reason } => {
            output.banner(format_args!("Closing connection {pid}, reason: {reason}..."))?;
            close(context, &["connections", &pid], &reason).await?;
            output.done()
        }
        Command::OfUser { user: User { user }, reason } => {
            output.banner(format_args!("Closing connections of user {user}, reason: {reason}..."))?;
            client.send(Method::GET, &["users", &user]).await.map_err(no_user(&user))?;
            close(context, &["connections", "username", &user], &reason).await?;
            output.done()
        }
        Command::All { reason, global, limit, per_connection_delay } => {
            let (place, path) = match global {
                true => ("every vhost".into(), vec!["connections"]),
                false => (format!("vhost {vhost}"), vec!["vhosts", vhost, "connections"]),
            };
            output.banner(format_args!("Closing all connections in {place}, reason: {reason}..."))?;
            let (all, mut closed): (Vec<Connection>, usize) = (client.get(&path).await?, 0);
            for Connection { pid } in all.iter().take(if limit == 0 { usize::MAX } else { limit }) {
                if closed > 0 && per_connection_delay > 0 {
                    tokio::time::sleep(Duration::from_millis(per_connection_delay.into())).await;
                }
                match close(context, &["connections", pid], &reason).await {
                    Ok(()) => closed += 1,
                    // It has left by itself meanwhile.
                    Err(Failure { exit: Exit::NotFound, .. }) => {}
                    Err(failure) => return Err(failure),
                }
            }
            output.report(&json!({"result": "ok", "closed": closed}), &format!("Closed {closed} connections\n"))
        }
    }
}

async fn close(context: &Context, path: &[&str], reason: &str) -> Result<(), Failure> {
    let reason = Printable(reason).to_string();
    context.client.call(Method::DELETE, path, &[("x-reason", &reason)], Value::Null).await.map(drop)
}
