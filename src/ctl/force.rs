//! `force_new_cluster`: what a cluster of this node alone would keep and lose.

use serde_json::{Value, json};

use super::Context;
use super::failure::Failure;
use super::formats::Cell;

const PATH: &[&str] = &["node", "cluster", "force-new"];

pub async fn run(Context { client, output, .. }: &Context, node: Cell<'_>, yes: bool) -> Result<(), Failure> {
    let (mut report, ending): (Value, _) = if yes {
        output.banner(format_args!("Making node {node} a cluster of its own ..."))?;
        (client.post(PATH, json!({})).await?, "This node is now a cluster of one. New nodes can join it.")
    } else {
        output.banner(format_args!("Previewing a cluster of node {node} alone ..."))?;
        (
            client.get(PATH).await?,
            "Nothing has been changed. If those nodes are gone for good, run this again with --yes.",
        )
    };
    report["forced"] = yes.into();
    output.report(&report, &format!("{}{ending}\n", describe(&report)))
}

fn describe(report: &Value) -> String {
    let all = |field: &str| report[field].as_array().into_iter().flatten();
    let member = |node: &Value| {
        format!("  {}{}\n", Cell(&node["name"]), if node["running"] == true { ", which is running" } else { "" })
    };
    let queues = |fate: &str| all("queues").filter(|queue| queue["fate"] == fate).map(describe_queue).collect();
    let sections: [(_, String); _] = [
        ("Turned away until they are reset", all("turned_away").map(member).collect()),
        ("Kept, with the messages that this node has", queues("kept")),
        ("Kept, but without their messages", queues("emptied")),
        ("Deleted, since they are not durable", queues("deleted")),
    ];
    let sections = sections.iter().filter(|(_, lines)| !lines.is_empty());
    let mut text = String::from_iter(sections.map(|(title, lines)| format!("{title}:\n{lines}\n")));
    if report["unapplied_entries"] != 0 {
        let count = &report["unapplied_entries"];
        text += &format!("Log entries that are kept too, and whose messages are not counted above: {count}.\n");
    }
    text + "Whatever the other nodes have confirmed without this one is lost, and cannot be counted from here.\n"
}

fn describe_queue(queue: &Value) -> String {
    let (kept, known, nodes) = (&queue["messages_kept"], &queue["messages_last_known"], Cell(&queue["nodes"]));
    let figures = match (queue["fate"] == "kept", known.as_u64()) {
        (true, Some(known)) if Some(known) > kept.as_u64() => format!("{kept}, of {known} last known"),
        (true, _) => kept.to_string(),
        (false, Some(known)) => format!("{known} last known on {nodes}"),
        (false, None) => format!("an unknown number on {nodes}"),
    };
    format!("  queue '{}' in vhost '{}': {figures}\n", Cell(&queue["name"]), Cell(&queue["vhost"]))
}
