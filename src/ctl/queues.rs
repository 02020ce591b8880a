//! Commands that act on one queue.

use bytes::Bytes;
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::{Value, json};

use super::Context;
use super::failure::{Exit, Failure};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Remove a queue's ready messages
    PurgeQueue {
        #[arg(value_parser = NonEmpty::new())]
        queue: String,
    },
    /// Delete a queue and its messages
    DeleteQueue {
        #[arg(value_parser = NonEmpty::new())]
        queue: String,
        /// Only if it has no ready messages
        #[arg(short = 'e', long = "if-empty")]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(short = 'u', long = "if-unused")]
        if_unused: bool,
    },
}

pub async fn run(Context { client, output, vhost, .. }: &Context, command: Command) -> Result<(), Failure> {
    match command {
        Command::PurgeQueue { queue } => {
            output.banner(format_args!("Purging queue '{queue}' in vhost '{vhost}' ..."))?;
            client.send(Method::DELETE, &["queues", vhost, &queue, "contents"]).await?;
            output.done()
        }
        Command::DeleteQueue { queue, if_empty, if_unused } => {
            let conditions = [(if_empty, "if queue is empty "), (if_unused, "if queue is unused ")];
            let conditions = Vec::from_iter(conditions.into_iter().filter_map(|(on, text)| on.then_some(text)));
            output
                .banner(format_args!("Deleting queue '{queue}' on vhost '{vhost}' {}...", conditions.join("and ")))?;
            let path = ["queues", vhost, &queue];
            let before: Value = client.get(&path).await.map_err(|failure| failure.if_missing(Exit::Usage))?;
            let ready = &before["messages_ready"];
            let query = format!("if-empty={if_empty}&if-unused={if_unused}");
            client.request(Method::DELETE, &path, &query, &[], Bytes::new()).await?;
            let prose = format!("Queue was successfully deleted with {ready} ready messages\n");
            output.report(&json!({"result": "ok", "messages": ready}), &prose)
        }
    }
}
