//! Commands about users, their passwords and their limits.

use std::io::{self, BufRead, IsTerminal, Read};

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::{Value, json};

use super::failure::{Exit, Failure};
use super::input::json_object;
use super::{Context, list};
use crate::auth::{Hashing, Password};

/// As much as a client can send when it logs in.
const MAX_PASSWORD: u64 = 64 * 1024;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Create a user, who has no permissions yet
    AddUser {
        #[command(flatten)]
        login: Login,
        /// The password is a salted SHA-256 hash in base64, as in a definitions file
        #[arg(long = "pre-hashed-password")]
        pre_hashed_password: bool,
    },
    /// Delete a user and their permissions, and close their connections
    DeleteUser(User),
    /// Give a user a new password
    ChangePassword(Login),
    /// Stop a user from logging in with a password
    ClearPassword(User),
    /// Check a user's password
    AuthenticateUser(Login),
    /// Replace a user's tags
    SetUserTags {
        #[command(flatten)]
        user: User,
        tags: Vec<String>,
    },
    /// List the users and their tags
    ListUsers,
    /// Set some of a user's limits
    SetUserLimits {
        #[command(flatten)]
        user: User,
        /// Such as {"max-connections": 10, "max-channels": 100}
        definition: String,
    },
    /// Remove one of a user's limits, or all
    ClearUserLimits {
        #[command(flatten)]
        user: User,
        #[arg(value_parser = ["max-connections", "max-channels", "all"])]
        limit: String,
    },
    /// List a user's limits
    ListUserLimits {
        /// Of this user
        #[arg(long, default_value = "guest", value_parser = NonEmpty::new())]
        user: String,
        /// Of every user
        #[arg(long, conflicts_with = "user")]
        global: bool,
    },
}

#[derive(clap::Args)]
pub struct User {
    #[arg(value_parser = NonEmpty::new())]
    pub user: String,
}

#[derive(clap::Args)]
pub struct Login {
    #[arg(value_parser = NonEmpty::new())]
    user: String,
    /// Asked for, or read from standard input, if left out
    password: Option<String>,
}

impl Command {
    /// Comes before the timeout starts, since a person may be typing.
    pub fn read_password(&mut self) -> Result<(), Failure> {
        let (Self::AddUser { login, .. } | Self::ChangePassword(login) | Self::AuthenticateUser(login)) = self else {
            return Ok(());
        };
        read_if_missing(&mut login.password)
    }
}

pub fn read_if_missing(password: &mut Option<String>) -> Result<(), Failure> {
    if password.is_none() {
        let read = if io::stdin().is_terminal() { rpassword::prompt_password("Password: ") } else { first_line() };
        let read = read.map_err(|error| Exit::Usage.because(format!("cannot read the password: {error}")))?;
        if read.is_empty() {
            return Err(Exit::Usage.because("no password: give it as an argument or on standard input".into()));
        }
        *password = Some(read);
    }
    Ok(())
}

/// Unlike rabbitmqctl's, the banner does not show the password.
pub fn hash(Context { output, .. }: &Context, password: &str) -> Result<(), Failure> {
    output.banner("Will hash password ...")?;
    let hash = Password::new(password, Hashing::default()).map_err(|error| Exit::Unavailable.because(error.text))?.hash;
    output.report(&json!({"result": "ok", "value": hash}), &format!("{hash}\n"))
}

pub fn takes_password(command: std::ffi::OsString) -> bool {
    ["add_user", "change_password", "authenticate_user", "hash_password", "explain_access"]
        .iter()
        .any(|known| command == *known)
}

fn first_line() -> io::Result<String> {
    let mut input = io::stdin().lock().take(MAX_PASSWORD);
    let line = (&mut input).lines().next().transpose()?.unwrap_or_default();
    if input.limit() == 0 {
        return Err(io::Error::other("it must be shorter than 64 KiB"));
    }
    Ok(line.trim_start_matches('\u{feff}').into())
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, .. } = context;
    match command {
        Command::AddUser { login: Login { user, password }, pre_hashed_password } => {
            output.banner(format_args!("Adding user \"{user}\" ..."))?;
            let settings = json!({if pre_hashed_password { "password_hash" } else { "password" }: password});
            client.call(Method::PUT, &["users", &user], &[("if-none-match", "*")], settings).await?;
            output.banner(
                "Done. Don't forget to grant the user permissions to some virtual hosts! \
                 See 'leveretctl help set_permissions' to learn more.",
            )?;
        }
        Command::DeleteUser(User { user }) => {
            output.banner(format_args!("Deleting user \"{user}\" ..."))?;
            client.delete_if_there(&["users", &user]).await?;
        }
        Command::ChangePassword(Login { user, password }) => {
            output.banner(format_args!("Changing password for user \"{user}\" ..."))?;
            update(context, &user, json!({"password": password})).await?;
        }
        Command::ClearPassword(User { user }) => {
            output.banner(format_args!("Clearing password for user \"{user}\" ..."))?;
            update(context, &user, json!({"password_hash": ""})).await?;
        }
        Command::AuthenticateUser(Login { user, password }) => {
            output.banner(format_args!("Authenticating user \"{user}\" ..."))?;
            client.call(Method::POST, &["users", &user, "authenticate"], &[], json!({"password": password})).await?;
            return output.report(&json!({"result": "ok"}), "Success\n");
        }
        Command::SetUserTags { user: User { user }, tags } => {
            output.banner(format_args!("Setting tags for user \"{user}\" to [{}] ...", tags.join(", ")))?;
            update(context, &user, json!({"tags": tags})).await?;
        }
        Command::ListUsers => {
            output.banner("Listing users ...")?;
            let cell = |user: &Value, column: &str| user[if column == "user" { "name" } else { column }].clone();
            return list::table(context, &["users"], &["user", "tags"], cell).await;
        }
        Command::SetUserLimits { user: User { user }, definition } => {
            output.banner(format_args!("Setting user limits to \"{definition}\" for user \"{user}\" ..."))?;
            client.patch(&["user-limits", &user], json_object(&definition)?.into()).await.map_err(no_user(&user))?;
        }
        Command::ClearUserLimits { user: User { user }, limit } => {
            let (what, limits) = match limit.as_str() {
                "all" => ("all limits".into(), json!({"max-connections": null, "max-channels": null})),
                limit => (format!("\"{limit}\" limit"), json!({limit: null})),
            };
            output.banner(format_args!("Clearing {what} for user \"{user}\" ..."))?;
            client.patch(&["user-limits", &user], limits).await.map_err(no_user(&user))?;
        }
        Command::ListUserLimits { global: true, .. } => {
            output.banner("Listing limits for all users ...")?;
            return list::limits(context, "user", None).await;
        }
        Command::ListUserLimits { user, .. } => {
            output.banner(format_args!("Listing limits for user \"{user}\" ..."))?;
            return list::limits(context, "user", Some(&user)).await.map_err(no_user(&user));
        }
    }
    output.done()
}

async fn update(context: &Context, user: &str, settings: Value) -> Result<(), Failure> {
    context
        .client
        .call(Method::PUT, &["users", user], &[("if-match", "*")], settings)
        .await
        .map(drop)
        .map_err(no_user(user))
}

/// For a request in which only a user can be missing.
pub fn no_user(user: &str) -> impl FnOnce(Failure) -> Failure {
    move |failure| failure.if_missing_say(Exit::NoUser, format_args!("User \"{user}\""))
}
