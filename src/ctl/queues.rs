//! Commands that act on one queue.

use bytes::Bytes;
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::{Map, Value, json};

use super::failure::{Exit, Failure};
use super::input::name_and_value;
use super::losses::{self, DryRun};
use super::{Context, list, node};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Remove a queue's messages, except those that consumers hold
    PurgeQueue {
        #[arg(value_parser = NonEmpty::new())]
        queue: String,
    },
    /// Delete a queue and its messages
    DeleteQueue {
        #[arg(value_parser = NonEmpty::new())]
        queue: String,
        /// Only if no message waits in it
        #[arg(short = 'e', long = "if-empty")]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(short = 'u', long = "if-unused")]
        if_unused: bool,
        /// No queue is protected here
        #[arg(long)]
        force: bool,
    },
    /// Change a queue's arguments, and keep its messages
    AlterQueue {
        #[arg(value_parser = NonEmpty::new())]
        queue: String,
        /// Such as x-max-length=1000
        #[arg(value_name = "ARGUMENT=VALUE", value_parser = name_and_value, required_unless_present = "unset")]
        arguments: Vec<(String, String)>,
        /// Take this argument away; may be repeated
        #[arg(long, value_name = "ARGUMENT")]
        unset: Vec<String>,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Show a replicated queue's leader, and how far behind each replica is
    #[command(visible_alias = "stream_status")]
    QuorumStatus {
        #[arg(value_parser = NonEmpty::new())]
        queue: String,
    },
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, vhost, .. } = context;
    match command {
        Command::QuorumStatus { queue } => quorum_status(context, &queue).await,
        Command::AlterQueue { queue, arguments, unset, dry_run } => {
            let mut changes = Map::new();
            let unset = unset.into_iter().map(|name| (name, Value::Null));
            for (name, value) in arguments.into_iter().map(typed).chain(unset) {
                if changes.insert(name.clone(), value).is_some() {
                    return Err(Exit::Usage.because(format!("'{name}' is given twice")));
                }
            }
            output.banner(format_args!("Altering queue '{queue}' in vhost '{vhost}' ..."))?;
            let body = json!({"arguments": changes});
            losses::change(context, (Method::PATCH, &["queues", vhost, &queue], body), dry_run).await
        }
        Command::PurgeQueue { queue } => {
            output.banner(format_args!("Purging queue '{queue}' in vhost '{vhost}' ..."))?;
            client.send(Method::DELETE, &["queues", vhost, &queue, "contents"]).await?;
            output.done()
        }
        Command::DeleteQueue { queue, if_empty, if_unused, .. } => {
            let conditions = [(if_empty, "if queue is empty "), (if_unused, "if queue is unused ")];
            let conditions = Vec::from_iter(conditions.into_iter().filter_map(|(on, text)| on.then_some(text)));
            output
                .banner(format_args!("Deleting queue '{queue}' on vhost '{vhost}' {}...", conditions.join("and ")))?;
            let path = ["queues", vhost, &queue];
            let before: Value = client.get(&path).await.map_err(|failure| failure.if_missing(Exit::Usage))?;
            let query = format!("if-empty={if_empty}&if-unused={if_unused}");
            client.request(Method::DELETE, &path, &query, &[], Bytes::new()).await?;
            let [ready, delayed, dead] =
                ["messages_ready", "messages_delayed", "messages_dlx"].map(|field| before[field].as_u64().unwrap_or(0));
            let others = [(delayed, "delayed messages"), (dead, "pending dead letters")];
            let others =
                others.iter().filter(|(count, _)| *count > 0).map(|(count, kind)| format!(" and {count} {kind}"));
            let prose =
                format!("Queue was successfully deleted with {ready} ready messages{}\n", String::from_iter(others));
            output.report(&json!({"result": "ok", "messages": ready + delayed + dead}), &prose)
        }
    }
}

/// What looks like a number or a boolean is one, unless the argument takes a name.
fn typed((name, text): (String, String)) -> (String, Value) {
    let takes_name = ["-exchange", "-routing-key", "-header"].iter().any(|end| name.ends_with(end));
    let scalar = serde_json::from_str(&text).ok().filter(|value: &Value| value.is_number() || value.is_boolean());
    (name, scalar.filter(|_| !takes_name).unwrap_or(text.into()))
}

/// The columns are named as `rabbitmq-queues quorum_status` names those that it has too.
async fn quorum_status(context: &Context, name: &str) -> Result<(), Failure> {
    let Context { client, output, vhost, .. } = context;
    output.banner(format_args!("Status of quorum queue {name} on node {} ...", node::name(client).await?))?;
    let queue: Value = client.query(&["queues", vhost, name], "disable_stats=true").await?;
    if queue["members"][0].is_null() {
        return Err(Exit::Unavailable.because(format!("queue '{name}' is not replicated")));
    }
    show_replicas(context, &queue)
}

pub fn show_replicas(context: &Context, queue: &Value) -> Result<(), Failure> {
    let replicas = match (queue["replicas"].as_array(), &queue["members"][0]) {
        (Some(replicas), _) => replicas.clone(),
        (None, node) => vec![json!({"node": node, "online": queue["state"] == "running", "voter": true, "lag": 0})],
    };
    let cell = |replica: &Value, column: &str| match column {
        "Node Name" => replica["node"].clone(),
        "Raft State" if replica["online"] == false => "noproc".into(),
        "Raft State" => if replica["node"] == queue["leader"] { "leader" } else { "follower" }.into(),
        "Membership" => if replica["voter"] == true { "voter" } else { "promotable" }.into(),
        "Term" => queue["term"].clone(),
        _ => replica["lag"].clone(),
    };
    list::rows(context, &replicas, &["Node Name", "Raft State", "Membership", "Term", "Lag"], cell)
}
