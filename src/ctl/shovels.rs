//! Commands about shovels. One is defined with `set_parameter shovel`.

use hyper::Method;
use serde_json::Value;

use super::failure::{Exit, Failure};
use super::input::Name;
use super::{Context, list};

const COLUMNS: [&str; 12] = [
    "name",
    "vhost",
    "node",
    "state",
    "blocked_status",
    "forwarded",
    "pending",
    "src_uri",
    "dest_uri",
    "reason",
    "unroutable",
    "refused",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how every shovel is doing
    #[command(name = "shovel_status")]
    Status,
    /// Have a shovel connect anew
    #[command(name = "restart_shovel")]
    Restart(Name),
    /// Stop a shovel and remove its definition
    #[command(name = "delete_shovel")]
    Delete(Name),
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, vhost, .. } = context;
    let (doing, path) = match &command {
        Command::Status => {
            output.banner("Listing shovels ...")?;
            let cell = |shovel: &Value, column: &str| shovel.get(column).cloned().unwrap_or_else(|| "".into());
            return list::table(context, &["shovels"], &COLUMNS, cell).await;
        }
        Command::Restart(Name { name }) => ("Restarting", vec!["shovels", "vhost", vhost, name, "restart"]),
        Command::Delete(Name { name }) => ("Deleting", vec!["shovels", "vhost", vhost, name]),
    };
    output.banner(format_args!("{doing} shovel \"{}\" in vhost \"{vhost}\" ...", path[3]))?;
    client.send(Method::DELETE, &path).await.map_err(|failure| failure.if_missing(Exit::Unavailable))?;
    output.done()
}
