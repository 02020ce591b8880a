//! Commands about federation links. An upstream is defined with `set_parameter federation-upstream`.

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::Value;

use super::failure::{Exit, Failure};
use super::{Context, list};

const COLUMNS: [&str; 15] = [
    "id",
    "vhost",
    "type",
    "exchange",
    "queue",
    "upstream",
    "upstream_exchange",
    "upstream_queue",
    "status",
    "node",
    "uri",
    "forwarded",
    "pending",
    "last_changed",
    "error",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how every federation link is doing
    #[command(name = "federation_status")]
    Status {
        /// Only those that have failed
        #[arg(long = "only-down")]
        only_down: bool,
    },
    /// Have a federation link connect anew
    #[command(name = "restart_federation_link")]
    Restart {
        /// As federation_status shows it
        #[arg(value_parser = NonEmpty::new())]
        id: String,
    },
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, .. } = context;
    match command {
        Command::Status { only_down } => {
            output.banner("Listing federation links ...")?;
            let path = if only_down { &["federation-links", "state", "down"][..] } else { &["federation-links"] };
            let cell = |link: &Value, column: &str| {
                link.get(if column == "last_changed" { "timestamp" } else { column })
                    .cloned()
                    .unwrap_or_else(|| "".into())
            };
            list::table(context, path, &COLUMNS, cell).await
        }
        Command::Restart { id } => {
            output.banner(format_args!("Restarting federation link {id} ..."))?;
            let links: Vec<Value> = client.get(&["federation-links"]).await?;
            let found = links.iter().find(|link| link["id"] == *id);
            let link = found.ok_or_else(|| Exit::Unavailable.because("Link with the given ID was not found".into()))?;
            let [vhost, node] = ["vhost", "node"].map(|field| link[field].as_str().unwrap_or_default());
            client.send(Method::DELETE, &["federation-links", "vhost", vhost, &id, node, "restart"]).await?;
            output.done()
        }
    }
}
