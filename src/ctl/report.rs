//! `report`: the output of the other commands, one after another, as for a request for help.

use clap::Parser;
use serde_json::Value;

use super::failure::{Exit, Failure};
use super::node::{self, Unit};
use super::output::Format;
use super::{Context, cluster, diagnostics, list, permissions, policies};

/// No list of parameters is among them, since a shovel's holds passwords.
const OF_VHOST: [&str; 4] = [
    "list_queues name type state durable auto_delete exclusive arguments policy messages_ready messages_unacknowledged \
     message_bytes consumers memory node",
    "list_exchanges name type durable auto_delete internal arguments policy",
    "list_bindings",
    "list_consumers",
];
const OF_NODE: [&str; 2] = [
    "list_connections pid name user vhost state protocol channels ssl timeout frame_max client_properties connected_at",
    "list_channels pid connection number user vhost confirm consumer_count messages_unacknowledged prefetch_count",
];

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Listing {
    #[command(subcommand)]
    command: list::Command,
}

pub async fn run(mut context: Context) -> Result<(), Failure> {
    if context.output.format != Format::Table {
        return Err(Exit::Usage.because("report is text; ask each command for JSON or CSV".into()));
    }
    context
        .output
        .banner(format_args!("Reporting server status of node {} ...", node::name(&context.client).await?))?;
    node::status(&context, Unit::default()).await?;
    cluster::status(&context).await?;
    diagnostics::run(&context, diagnostics::Command::Environment).await?;
    show(&context, &OF_NODE).await?;
    for vhost in context.client.query::<Vec<Value>>(&["vhosts"], "columns=name").await? {
        context.vhost = vhost["name"].as_str().unwrap_or_default().into();
        show(&context, &OF_VHOST).await?;
        permissions::run(&context, permissions::Command::ListPermissions).await?;
        policies::run(&context, policies::Command::ListPolicies).await?;
        policies::run(&context, policies::Command::ListOperatorPolicies).await?;
    }
    Ok(())
}

async fn show(context: &Context, listings: &[&str]) -> Result<(), Failure> {
    for words in listings {
        let listing =
            Listing::try_parse_from(words.split(' ')).map_err(|error| Exit::Usage.because(error.to_string()))?;
        list::run(context, listing.command).await?;
    }
    Ok(())
}
