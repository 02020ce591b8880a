//! Commands about permissions and topic permissions.

use hyper::Method;
use serde_json::{Value, json};

use super::failure::{Exit, Failure};
use super::users::{User, no_user};
use super::{Context, list};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Say, by regular expressions, what a user may configure, write and read in a virtual host
    SetPermissions {
        #[command(flatten)]
        user: User,
        configure: String,
        write: String,
        read: String,
    },
    /// Give a user the same permissions in every virtual host that exists now
    SetPermissionsGlobally {
        #[command(flatten)]
        user: User,
        configure: String,
        write: String,
        read: String,
    },
    /// Take a virtual host away from a user
    ClearPermissions(User),
    /// List who may do what in a virtual host
    ListPermissions,
    /// List what a user may do in each virtual host
    ListUserPermissions(User),
    /// Say which routing keys a user may publish and bind with on a topic exchange
    SetTopicPermissions {
        #[command(flatten)]
        user: User,
        exchange: String,
        write: String,
        read: String,
    },
    /// Remove a user's topic permissions on one exchange, or on all
    ClearTopicPermissions {
        #[command(flatten)]
        user: User,
        exchange: Option<String>,
    },
    /// List a virtual host's topic permissions
    ListTopicPermissions,
    /// List a user's topic permissions
    ListUserTopicPermissions(User),
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, vhost, .. } = context;
    match command {
        Command::SetPermissions { user: User { user }, configure, write, read } => {
            announce(context, "Setting permissions", &user).await?;
            let patterns = json!({"configure": configure, "write": write, "read": read});
            client.put(&["permissions", vhost, &user], patterns).await?;
        }
        Command::SetPermissionsGlobally { user: User { user }, configure, write, read } => {
            output.banner(format_args!("Setting permissions for user \"{user}\" in all virtual hosts ..."))?;
            client.send(Method::GET, &["users", &user]).await.map_err(no_user(&user))?;
            let patterns = json!({"configure": configure, "write": write, "read": read});
            for vhost in client.query::<Vec<Value>>(&["vhosts"], "columns=name").await? {
                client
                    .put(&["permissions", vhost["name"].as_str().unwrap_or_default(), &user], patterns.clone())
                    .await?;
            }
        }
        Command::ClearPermissions(User { user }) => {
            announce(context, "Clearing permissions", &user).await?;
            client.delete_if_there(&["permissions", vhost, &user]).await?;
        }
        Command::ListPermissions => {
            output.banner(format_args!("Listing permissions for vhost \"{vhost}\" ..."))?;
            let columns = ["user", "configure", "write", "read"];
            return list::fields(context, &["vhosts", vhost, "permissions"], &columns).await;
        }
        Command::ListUserPermissions(User { user }) => {
            output.banner(format_args!("Listing permissions for user \"{user}\" ..."))?;
            let columns = ["vhost", "configure", "write", "read"];
            return list::fields(context, &["users", &user, "permissions"], &columns).await.map_err(no_user(&user));
        }
        Command::SetTopicPermissions { user: User { user }, exchange, write, read } => {
            announce(context, &format!("Setting topic permissions on \"{exchange}\""), &user).await?;
            let patterns = json!({"exchange": exchange, "write": write, "read": read});
            client.put(&["topic-permissions", vhost, &user], patterns).await?;
        }
        Command::ClearTopicPermissions { user: User { user }, exchange } => {
            let on = exchange.as_ref().map(|exchange| format!(" on \"{exchange}\"")).unwrap_or_default();
            announce(context, &format!("Clearing topic permissions{on}"), &user).await?;
            let path = Vec::from_iter(["topic-permissions", vhost, &user].into_iter().chain(exchange.as_deref()));
            client.delete_if_there(&path).await?;
        }
        Command::ListTopicPermissions => {
            output.banner(format_args!("Listing topic permissions for vhost \"{vhost}\" ..."))?;
            let columns = ["user", "exchange", "write", "read"];
            return list::fields(context, &["vhosts", vhost, "topic-permissions"], &columns).await;
        }
        Command::ListUserTopicPermissions(User { user }) => {
            output.banner(format_args!("Listing topic permissions for user \"{user}\" ..."))?;
            let columns = ["vhost", "exchange", "write", "read"];
            return list::fields(context, &["users", &user, "topic-permissions"], &columns)
                .await
                .map_err(no_user(&user));
        }
    }
    output.done()
}

/// Also looks for the user and the vhost, since the exit code tells which one is missing and the API's status does not.
async fn announce(Context { client, output, vhost, .. }: &Context, action: &str, user: &str) -> Result<(), Failure> {
    output.banner(format_args!("{action} for user \"{user}\" in vhost \"{vhost}\" ..."))?;
    client.send(Method::GET, &["users", user]).await.map_err(no_user(user))?;
    client
        .send(Method::GET, &["vhosts", vhost])
        .await
        .map(drop)
        .map_err(|failure| failure.if_missing(Exit::Unavailable))
}
