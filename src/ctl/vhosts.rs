//! Commands about vhosts and their limits.

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::{Value, json};

use super::failure::Failure;
use super::input::json_object;
use super::{Context, list};

const COLUMNS: [&str; 5] = ["name", "description", "tags", "default_queue_type", "tracing"];

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Create a virtual host, unless it exists
    AddVhost(Vhost),
    /// Change a virtual host's description, tags or default queue type
    UpdateVhostMetadata(Vhost),
    /// Delete a virtual host with all that is in it, and close its connections
    DeleteVhost {
        #[arg(value_parser = NonEmpty::new())]
        name: String,
    },
    /// List the virtual hosts
    ListVhosts {
        #[arg(value_delimiter = ',', value_parser = COLUMNS, default_value = "name")]
        columns: Vec<String>,
    },
    /// Replace a virtual host's limits
    SetVhostLimits {
        /// Such as {"max-connections": 100, "max-queues": 500}
        definition: String,
    },
    /// Remove a virtual host's limits
    ClearVhostLimits,
    /// List a virtual host's limits
    ListVhostLimits {
        /// Of every virtual host
        #[arg(long)]
        global: bool,
    },
}

#[derive(clap::Args)]
pub struct Vhost {
    #[arg(value_parser = NonEmpty::new())]
    name: String,
    /// Any text
    #[arg(long)]
    description: Option<String>,
    /// With commas between them
    #[arg(long)]
    tags: Option<String>,
    /// For durable queues that are declared without x-queue-type
    #[arg(long, value_parser = ["classic", "quorum", "stream"])]
    default_queue_type: Option<String>,
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, vhost, .. } = context;
    match command {
        Command::AddVhost(vhost) => {
            output.banner(format_args!("Adding vhost \"{}\" ...", vhost.name))?;
            put(context, vhost).await?;
        }
        Command::UpdateVhostMetadata(vhost) => {
            output.banner(format_args!("Updating metadata of vhost \"{}\" ...", vhost.name))?;
            client.send(Method::GET, &["vhosts", &vhost.name]).await?;
            put(context, vhost).await?;
        }
        Command::DeleteVhost { name } => {
            output.banner(format_args!("Deleting vhost \"{name}\" ..."))?;
            client.send(Method::DELETE, &["vhosts", &name]).await?;
        }
        Command::ListVhosts { columns } => {
            output.banner("Listing vhosts ...")?;
            return list::fields(context, &["vhosts"], &columns).await;
        }
        Command::SetVhostLimits { definition } => {
            output.banner(format_args!("Setting vhost limits to \"{definition}\" for vhost \"{vhost}\" ..."))?;
            replace_limits(context, json_object(&definition)?).await?;
        }
        Command::ClearVhostLimits => {
            output.banner(format_args!("Clearing vhost \"{vhost}\" limits ..."))?;
            replace_limits(context, []).await?;
        }
        Command::ListVhostLimits { global: true } => {
            output.banner("Listing limits for all vhosts ...")?;
            return list::limits(context, "vhost", None).await;
        }
        Command::ListVhostLimits { global: false } => {
            output.banner(format_args!("Listing limits for vhost \"{vhost}\" ..."))?;
            return list::limits(context, "vhost", Some(vhost)).await;
        }
    }
    output.done()
}

async fn put(context: &Context, Vhost { name, description, tags, default_queue_type }: Vhost) -> Result<(), Failure> {
    let settings = json!({"description": description, "tags": tags, "default_queue_type": default_queue_type});
    context.client.put(&["vhosts", &name], settings).await
}

async fn replace_limits(context: &Context, limits: impl IntoIterator<Item = (String, Value)>) -> Result<(), Failure> {
    let all = ["max-connections", "max-queues"].map(|name| (name.into(), json!(null))).into_iter().chain(limits);
    context.client.patch(&["vhost-limits", &context.vhost], all.collect()).await
}
