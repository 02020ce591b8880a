//! The options that every command takes, and the node that they choose.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::value_parser;
use serde_json::Value;

use super::client::Client;
use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::member::{Member, Named};
use super::node::{POLL, STATUS};
use super::output::Style;
use super::remote;
use crate::data_dir::{self, DEFAULT_NODE_NAME};
use crate::flavor::{CookieSource, Environment};
use crate::trust::Cookie;

#[derive(clap::Args)]
pub struct Global {
    /// The virtual host to act in [default: /, or all of them for definitions]
    #[arg(short = 'p', long, global = true, value_parser = NonEmpty::new())]
    pub vhost: Option<String>,
    /// Reach your node of this name, or else NAME@HOST[:PORT] through its cluster port
    #[arg(short, long, global = true, value_name = "NAME", env = "LEVERET_NODE_NAME", value_parser = Named::parse)]
    pub node: Option<Named>,
    /// The cookie for -n NAME@HOST [default: that in the data directory]
    #[arg(long, global = true, value_name = "FILE", requires = "node", conflicts_with = "url")]
    cookie_file: Option<PathBuf>,
    /// Reach the node that uses this data directory
    #[arg(long, global = true, value_name = "DIR", env = "LEVERET_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// Give up after this long
    #[arg(short, long, global = true, value_name = "SECONDS", default_value_t = 60, value_parser = value_parser!(u32).range(1..))]
    pub timeout: u32,
    /// Whether the command line gives it.
    #[arg(skip)]
    pub has_timeout: bool,
    /// The cookie itself, which the list of processes then shows
    #[arg(long, global = true, hide = true, conflicts_with_all = ["cookie_file", "url"])]
    erlang_cookie: Option<String>,
    /// Complete a node's name with this machine's whole name
    #[arg(short, long, global = true, hide = true)]
    longnames: bool,
    #[arg(long, global = true, hide = true)]
    pub enabled_plugins_file: Option<PathBuf>,
    /// Under RabbitMQ's names.
    #[arg(skip)]
    pub environment: Option<Environment>,
    #[command(flatten)]
    pub style: Style,
    #[command(flatten)]
    pub remote: remote::Options,
}

impl Global {
    /// Takes the node's name, and with it the node's directory, from RabbitMQ's variables and defaults.
    pub fn follow_rabbitmq(&mut self) -> Result<(), Failure> {
        let longnames = self.longnames.then(|| ("RABBITMQ_USE_LONGNAME".into(), "true".into()));
        let environment = Environment::new(longnames.into_iter().chain(std::env::vars_os()));
        let environment = environment.map_err(|error| Exit::Usage.because(error.to_string()))?;
        let name = match &self.node {
            Some(node) if node.has_port() => None,
            Some(node) => Some(environment.full_name(&node.name)),
            None => (self.remote.url.is_none() && self.data_dir.is_none()).then(|| environment.node_name().into()),
        };
        if let Some(name) = name {
            let number = |variable| environment.get(variable)?.parse::<u16>().ok();
            let port = number("DIST_PORT").or_else(|| number("NODE_PORT")?.checked_add(20_000));
            let port =
                port.filter(|_| name == environment.node_name()).map_or(String::new(), |port| format!(":{port}"));
            self.node = Some(Named::parse(&(name + &port)).map_err(|reason| Exit::Usage.because(reason))?);
        }
        self.environment = Some(environment);
        Ok(())
    }

    pub fn refuse_rabbitmq_options(&self) -> Result<(), Failure> {
        if self.longnames || self.enabled_plugins_file.is_some() {
            return Err(Exit::Usage.because("--longnames and --enabled-plugins-file go with RabbitMQ's names".into()));
        }
        Ok(())
    }

    pub fn client(&self) -> Result<Client, Failure> {
        match self.remote.remote()? {
            // A flag beats the variable, but two flags that disagree are a mistake.
            Some(_) if self.data_dir != std::env::var_os("LEVERET_DATA_DIR").map(PathBuf::from) => {
                Err(Exit::Usage.because("give --url or --data-dir, not both".into()))
            }
            Some(remote) => Ok(Client::Remote(remote)),
            None => self.data_dir().map(Client::Local),
        }
    }

    /// Whether a flag, and not only a variable, names a node.
    pub fn names_a_node(&self) -> bool {
        let usual = std::env::var("LEVERET_NODE_NAME").ok().and_then(|name| Named::parse(&name).ok());
        self.remote.url.is_some()
            || self.node.as_ref().map(|node| &node.name) != usual.as_ref().map(|node| &node.name)
            || self.data_dir != std::env::var_os("LEVERET_DATA_DIR").map(PathBuf::from)
    }

    /// The other way to a node that is named with its host. With no cookie there is none, unless one was clearly meant.
    pub fn member(&self) -> Result<Option<Member>, Failure> {
        let Some(node @ Named { address: Some(address), .. }) = &self.node else {
            let unused =
                self.cookie_file.as_ref().map(|_| Exit::Usage.because("--cookie-file needs -n NAME@HOST".into()));
            return unused.map_or(Ok(None), Err);
        };
        let directory =
            || self.data_dir.clone().or_else(|| data_dir::find(DEFAULT_NODE_NAME).map(data_dir::or_service).ok());
        let usual = || Some(directory()?.join(Cookie::FILE)).filter(|file| node.has_port() || file.exists());
        let is_there = |cookie: &CookieSource| !matches!(cookie, CookieSource::File(file) if !file.exists());
        let usual = || match &self.environment {
            Some(environment) => Some(environment.tool_cookie()).filter(is_there),
            None => usual().map(CookieSource::File),
        };
        let given =
            self.cookie_file.clone().map(CookieSource::File).or(self.erlang_cookie.clone().map(CookieSource::Text));
        given.or_else(usual).map(|cookie| Member::new(address, &cookie)).transpose()
    }

    fn data_dir(&self) -> Result<PathBuf, Failure> {
        if let (None, Some(node), Some(environment)) = (&self.data_dir, &self.node, &self.environment) {
            return Ok(environment.data_dir_of(&node.name));
        }
        match (&self.data_dir, &self.node) {
            (Some(dir), _) => Ok(dir.clone()),
            (None, Some(node)) => data_dir::find(&node.name).map(data_dir::or_service),
            (None, None) => data_dir::default_for(DEFAULT_NODE_NAME).map(data_dir::or_service),
        }
        .map_err(|reason| Exit::Usage.because(reason))
    }
}

/// The way to the node that the command line means: `usual`, unless `-n` names one that is not there.
/// With `wait`, it tries until the node answers.
pub async fn choose(args: &Global, usual: Client, wait: bool) -> Result<Client, Failure> {
    let name = args.node.as_ref().map(|node| node.name.as_str());
    if name.is_none() && !wait {
        return Ok(usual);
    }
    loop {
        let mut failure = match expect(&usual, name).await {
            Ok(()) => return Ok(usual),
            Err(failure) => failure,
        };
        if let Client::Local(_) = usual
            && let Some(member) = args.member()?.map(|member| Client::Member(member.into()))
        {
            match expect(&member, name).await {
                Ok(()) => return Ok(member),
                Err(theirs) => failure = theirs,
            }
        }
        match failure {
            // A node that is still recovering has no socket yet, so no answer is no reason to give up.
            Mismatch::Silent(Failure { exit: Exit::Unavailable, .. }) if wait => tokio::time::sleep(POLL).await,
            Mismatch::Silent(failure) | Mismatch::OtherNode(failure) => return Err(failure),
        }
    }
}

/// Whether it is certain that the node does not run.
pub async fn is_down(args: &Global, usual: &Client) -> bool {
    usual.is_down().await
        && match args.member() {
            Ok(Some(member)) => Client::Member(member.into()).is_down().await,
            Ok(None) => true,
            Err(_) => false,
        }
}

enum Mismatch {
    Silent(Failure),
    OtherNode(Failure),
}

/// Makes sure that a command meant for one node does not act on another.
async fn expect(client: &Client, name: Option<&str>) -> Result<(), Mismatch> {
    let status: Value = client.get(STATUS).await.map_err(Mismatch::Silent)?;
    let (found, Some(name)) = (Cell(&status["name"]).to_string(), name) else { return Ok(()) };
    let place = match client {
        _ if found == name => return Ok(()),
        // The host has been dialled, and may go by another name or an address.
        Client::Member(_) if found.split('@').next() == name.split('@').next() => return Ok(()),
        Client::Member(member) => format!("at {}", member.address),
        Client::Local(_) | Client::Remote(_) => format!("in {}", Cell(&status["data_directory"])),
    };
    Err(Mismatch::OtherNode(Exit::Unavailable.because(format!("the node {place} is {found}, not {name}"))))
}
