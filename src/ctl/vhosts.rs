//! Commands about vhosts and their limits.

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::{Value, json};

use super::failure::{Exit, Failure};
use super::input::{Name, json_object};
use super::{Context, list, node};

const COLUMNS: [&str; 8] = [
    "name",
    "description",
    "tags",
    "default_queue_type",
    "tracing",
    "protected_from_deletion",
    "cluster_state",
    "metadata",
];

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
    /// Replace a virtual host's tags
    SetVhostTags {
        #[command(flatten)]
        name: Name,
        tags: Vec<String>,
    },
    /// Have the node refuse to delete a virtual host
    EnableVhostDeletionProtection(Name),
    /// Let a virtual host be deleted again
    DisableVhostDeletionProtection(Name),
    /// Check that a virtual host runs, as each does while the app runs
    RestartVhost,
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
    #[arg(short, long)]
    description: Option<String>,
    /// With commas between them
    #[arg(long)]
    tags: Option<String>,
    /// For durable queues that are declared without x-queue-type
    #[arg(long, value_parser = ["classic", "quorum", "stream"])]
    default_queue_type: Option<String>,
    /// Whether the node refuses to delete it
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    protected_from_deletion: Option<bool>,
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
            client.send(Method::GET, &["vhosts", &vhost.name]).await.map_err(no_vhost(&vhost.name))?;
            put(context, vhost).await?;
        }
        Command::DeleteVhost { name } => {
            output.banner(format_args!("Deleting vhost \"{name}\" ..."))?;
            let deleted = client.send(Method::DELETE, &["vhosts", &name]).await.map_err(no_vhost(&name));
            deleted.map_err(|failure| match failure.exit {
                // It is protected.
                Exit::Exists => Exit::DAMAGED.because(failure.reason),
                _ => failure,
            })?;
        }
        Command::SetVhostTags { name: Name { name }, tags } => {
            output.banner(format_args!("Setting tags for virtual host \"{name}\" to [{}] ...", tags.join(", ")))?;
            client.send(Method::GET, &["vhosts", &name]).await.map_err(no_vhost(&name))?;
            client.put(&["vhosts", &name], json!({"tags": tags})).await?;
        }
        Command::EnableVhostDeletionProtection(Name { name }) => {
            output.banner(format_args!("Protecting virtual host \"{name}\" from removal ..."))?;
            client.send(Method::POST, &["vhosts", &name, "deletion", "protection"]).await.map_err(no_vhost(&name))?;
        }
        Command::DisableVhostDeletionProtection(Name { name }) => {
            output.banner(format_args!("Removing deletion protection from virtual host \"{name}\" ..."))?;
            client.send(Method::DELETE, &["vhosts", &name, "deletion", "protection"]).await.map_err(no_vhost(&name))?;
        }
        Command::RestartVhost => {
            let node = node::name(client).await?;
            output.banner(format_args!("Trying to restart vhost '{vhost}' on node '{node}' ..."))?;
            client.send(Method::GET, &["vhosts", vhost]).await.map_err(no_vhost(vhost))?;
            let message = format!("Vhost '{vhost}' is already running on node '{node}'");
            return output.conclude(&json!({"result": "ok", "message": message}), &message);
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

fn no_vhost(name: &str) -> impl FnOnce(Failure) -> Failure {
    move |failure| failure.if_missing_say(Exit::NotFound, format_args!("Virtual host '{name}'"))
}

async fn put(context: &Context, vhost: Vhost) -> Result<(), Failure> {
    let settings = json!({
        "description": vhost.description,
        "tags": vhost.tags,
        "default_queue_type": vhost.default_queue_type,
        "protected_from_deletion": vhost.protected_from_deletion,
    });
    context.client.put(&["vhosts", &vhost.name], settings).await
}

async fn replace_limits(context: &Context, limits: impl IntoIterator<Item = (String, Value)>) -> Result<(), Failure> {
    let all = ["max-connections", "max-queues"].map(|name| (name.into(), json!(null))).into_iter().chain(limits);
    context.client.patch(&["vhost-limits", &context.vhost], all.collect()).await
}
