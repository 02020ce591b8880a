//! `--url`: a node on the network, and the login for it.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use super::failure::{Exit, Failure};
use crate::endpoint::{AUTHORITIES, Endpoint, Url};
use crate::tls;

const PASSWORD: &str = "LEVERET_PASSWORD";

#[derive(clap::Args)]
#[command(next_help_heading = "Remote nodes")]
pub struct Options {
    /// Reach the node whose HTTP API is here, such as https://host:15671. The password is $LEVERET_PASSWORD, or is asked for
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// Log in as this user
    #[arg(long, global = true, value_name = "USER", env = "LEVERET_USERNAME", default_value = "guest")]
    username: String,
    /// Trust the authorities in this PEM file
    #[arg(long, global = true, value_name = "FILE", env = "SSL_CERT_FILE")]
    #[arg(default_value = AUTHORITIES)]
    pub ca_file: PathBuf,
    /// Show the certificate in this PEM file, which also holds its key
    #[arg(long, global = true, value_name = "FILE", requires = "url")]
    cert_file: Option<PathBuf>,
}

impl Options {
    /// Comes before the timeout starts, since a person may be typing. No error quotes the URL's password.
    pub fn remote(&self) -> Result<Option<Endpoint>, Failure> {
        let Some(url) = &self.url else { return Ok(None) };
        let usage = |reason: String| Exit::Usage.because(reason);
        let url =
            Url::parse(url).ok_or_else(|| usage("--url takes http://HOST[:PORT] or https://HOST[:PORT]".into()))?;
        let connector = url.secure.then(|| tls::connector(&self.ca_file, self.cert_file.as_deref()));
        let connector = connector.transpose().map_err(|error| usage(error.to_string()))?;
        let user = url.user.as_ref().unwrap_or(&self.username);
        Endpoint::new(&url, (user, &password(&url, user, "--url", PASSWORD)?), connector).map(Some).map_err(usage)
    }

    /// For an AMQP URI that has no login. As with any AMQP client, the user guest needs no password to be given.
    pub fn amqp_login(&self, host: &str) -> Result<(String, String), Failure> {
        let user = &self.username;
        let is_guest = user == "guest" && std::env::var_os(PASSWORD).is_none();
        Ok((user.clone(), if is_guest { user.clone() } else { ask_password(user, host, "--username", PASSWORD)? }))
    }
}

/// The URL's own, or else that in the `variable`, or else one that is typed. `needed_by` is named in an error.
pub fn password(url: &Url, user: &str, needed_by: &str, variable: &str) -> Result<String, Failure> {
    url.password.clone().map_or_else(|| ask_password(user, &url.host, needed_by, variable), Ok)
}

fn ask_password(user: &str, host: &str, needed_by: &str, variable: &str) -> Result<String, Failure> {
    match std::env::var(variable).ok() {
        Some(password) => Ok(password),
        None if io::stdin().is_terminal() => rpassword::prompt_password(format!("Password for {user} at {host}: "))
            .map_err(|error| Exit::Usage.because(format!("cannot read the password: {error}"))),
        None => Err(Exit::Usage.because(format!("{needed_by} needs a password: set {variable}"))),
    }
}
