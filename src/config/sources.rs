//! Lays the file, the variables and the flags over one another.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::path::{self, Path, PathBuf};

use toml::{Table, Value};

use super::rabbitmq::{self, Translation};
use super::values::Listen;
use super::{Config, Error, Mqtt, Stomp, Stream};
use crate::data_dir;
use crate::flavor::{self, Environment, Flavor, read_text};
use crate::logging::Console;

/// `LEVERET_SECTION_KEY` sets a key in one of these. A section comes before the one that it is in.
const SECTIONS: &str = "default_permissions log amqp mqtt stomp stream http metrics cluster tls https storage alarms \
    events auth.cache auth.throttle auth.http auth.ldap auth";
/// `LEVERET_KEY` sets one of these.
const TOP_KEYS: &str = "shovels cluster_name pid_file plugins default_queue_type default_vhost default_user default_pass \
    default_user_tags loopback_users load_definitions skip_unchanged_definitions";
/// In the data directory, for a detached node that names no other.
const LOG_FILE: &str = "leveret.log";

/// A message broker that stands in for RabbitMQ.
#[derive(Clone, Debug, Default, clap::Parser)]
#[command(name = "leveret", version, after_help = "LEVERET_SECTION_KEY sets any other key: LEVERET_LOG_LEVEL=debug.")]
pub struct Flags {
    /// Read settings from this file: TOML, or RabbitMQ's .conf or .config
    #[arg(long, value_name = "FILE", env = "LEVERET_CONFIG")]
    config: Option<PathBuf>,
    /// Keep data here [default: ~/.local/share/leveret/NAME]
    #[arg(long, value_name = "DIR", env = "LEVERET_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// This node's name [default: leveret]
    #[arg(long, value_name = "NAME", env = "LEVERET_NODE_NAME", value_parser = data_dir::node_name)]
    node_name: Option<String>,
    /// Accept AMQP clients here [default: 127.0.0.1:5672]
    #[arg(long, value_name = "HOST:PORT|off")]
    amqp_listen: Option<Listen>,
    /// Accept MQTT clients here [default: off]
    #[arg(long, value_name = "HOST:PORT|off")]
    mqtt_listen: Option<Listen>,
    /// Accept STOMP clients here [default: off]
    #[arg(long, value_name = "HOST:PORT|off")]
    stomp_listen: Option<Listen>,
    /// Accept clients of the stream protocol here [default: off]
    #[arg(long, value_name = "HOST:PORT|off")]
    stream_listen: Option<Listen>,
    /// Serve the HTTP API and the console here [default: 127.0.0.1:15672]
    #[arg(long, value_name = "HOST:PORT|off")]
    http_listen: Option<Listen>,
    /// Serve Prometheus metrics here [default: 127.0.0.1:15692]
    #[arg(long, value_name = "HOST:PORT|off")]
    metrics_listen: Option<Listen>,
    /// Accept the other nodes of a cluster here [default: off]
    #[arg(long, value_name = "HOST:PORT|off")]
    cluster_listen: Option<Listen>,
    /// Run in the background and log to a file. Returns once clients can connect
    #[arg(long)]
    detached: bool,
    /// Check the settings and the certificates that they name, and start nothing
    #[arg(long, conflicts_with = "detached")]
    check_config: bool,
    #[arg(long, hide = true, requires = "detached")]
    in_background: bool,
    #[arg(skip)]
    pub(super) flavor: Flavor,
}

/// What the process is to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Run {
    Foreground,
    /// Start another process, which is then `Detached`.
    Detach,
    Detached,
    CheckConfig,
}

impl Flags {
    /// What a process that detaches adds to its command line for the one that it starts.
    pub const IN_BACKGROUND: &str = "--in-background";

    /// The process's. It exits if they are wrong.
    pub fn of_process() -> Self {
        let flavor = Flavor::current();
        let long =
            |word: OsString| if flavor == Flavor::RabbitMq && word == "-detached" { "--detached".into() } else { word };
        Self { flavor, ..clap::Parser::parse_from(std::env::args_os().map(long)) }
    }

    pub fn mode(&self) -> Run {
        match self {
            Self { check_config: true, .. } => Run::CheckConfig,
            Self { in_background: true, .. } => Run::Detached,
            Self { detached: true, .. } => Run::Detach,
            _ => Run::Foreground,
        }
    }
}

/// The keys that the file and the variables have set, as written, by names such as `amqp.listen`.
pub struct Keys(BTreeMap<String, Value>);

impl Keys {
    pub(super) fn new(table: Table) -> Self {
        let flat = table.into_iter().flat_map(|(name, value)| match value {
            Value::Table(section) => {
                Self::new(section).0.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)).collect()
            }
            value => vec![(name, value)],
        });
        Self(flat.collect())
    }

    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let names: BTreeSet<_> = self.0.keys().chain(other.0.keys()).map(String::as_str).collect();
        names.into_iter().filter(|&name| self.0.get(name) != other.0.get(name))
    }
}

impl Config {
    /// The settings that these flags, the process's environment and the file they name add up to.
    pub fn load(flags: Flags) -> Result<(Self, Keys), Error> {
        Self::layer(flags, std::env::vars_os())
    }

    pub(super) fn layer(
        flags: Flags,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<(Self, Keys), Error> {
        let variables: Vec<_> = variables.collect();
        let environment =
            (flags.flavor == Flavor::RabbitMq).then(|| Environment::new(variables.clone())).transpose()?;
        let toml_file = flags.config.as_deref().filter(|file| !rabbitmq::is_rabbitmq_file(file));
        let main = flags.config.as_deref().filter(|_| toml_file.is_none());
        let Translation { table: mut keys, mut notes, mut files } = match (&environment, main) {
            (Some(environment), main) => Translation::of_server(environment, main)?,
            (None, Some(main)) => Translation::of_file(main, &|name| {
                variables.iter().find(|(other, _)| other == name).and_then(|(_, value)| value.to_str()).map(Into::into)
            })?,
            (None, None) => Translation::default(),
        };
        if let Some(file) = toml_file {
            overlay(&mut keys, read_file(file)?);
            files.push(file.into());
        }
        let mut config: Self = keys.clone().try_into().map_err(|error| Error::Wrong(without_value(&error)))?;
        let mut in_file = config.clone();
        for (name, value) in &variables {
            let name = name.to_string_lossy();
            notes.extend(rabbitmq::warn_if_unused(&name).filter(|_| environment.is_none() && !value.is_empty()));
            if let Some((section, key)) = key_of_variable(&name).filter(|_| !describes_service(&name, value)) {
                let wrong = |reason: &str| Error::Wrong(format!("{name}: {reason}"));
                let text = value.to_str().ok_or_else(|| wrong("the value is not UTF-8"))?;
                config = set(&mut keys, section, &key, text).map_err(|error| wrong(&without_value(&error)))?;
            }
        }
        // A path in the file starts at the file's folder, and one in a variable where the process was started.
        for (path, written) in config.paths().zip(in_file.paths()).filter(|(path, written)| path == written) {
            *path =
                written.take().map(|path| toml_file.map_or(path.clone(), |file| file.with_file_name("").join(path)));
        }
        toml_file.inspect(|file| config.auth.start_paths_at(&file.with_file_name("")));

        if let Some(name) = flags.node_name {
            config.node_name = name;
        }
        for (name, address, port) in [
            ("mqtt", &mut config.mqtt.listen, Mqtt::PORT),
            ("stomp", &mut config.stomp.listen, Stomp::PORT),
            ("stream", &mut config.stream.listen, Stream::PORT),
        ] {
            // A section that names no listener asks for the usual one.
            let section = keys.get(name).and_then(Value::as_table);
            if section.is_some_and(|section| !section.keys().any(|key| key.ends_with("listen"))) {
                *address = vec![(Ipv4Addr::LOCALHOST, port).into()];
            }
        }
        notes.extend(config.auth.unused(keys.get("auth")));
        let keys = Keys::new(keys);
        config.default_pass_is_chosen = keys.0.contains_key("default_pass");
        let listen = |key, flag: Option<Listen>, addresses: &mut Vec<_>| {
            flag.inspect(|Listen(given)| *addresses = Vec::from_iter(*given));
            flag.is_some() || keys.0.contains_key(key)
        };
        listen("amqp.listen", flags.amqp_listen, &mut config.amqp.listen);
        listen("mqtt.listen", flags.mqtt_listen, &mut config.mqtt.listen);
        listen("stomp.listen", flags.stomp_listen, &mut config.stomp.listen);
        listen("stream.listen", flags.stream_listen, &mut config.stream.listen);
        config.http.listen_is_chosen = listen("http.listen", flags.http_listen, &mut config.http.listen);
        config.metrics.listen_is_chosen = listen("metrics.listen", flags.metrics_listen, &mut config.metrics.listen);
        config.cluster.listen = flags.cluster_listen.map_or(config.cluster.listen, |Listen(given)| given);
        config.check()?;
        let dir = match (flags.data_dir, toml_file) {
            (Some(dir), _) => dir,
            _ if config.data_dir == Path::new("") => {
                data_dir::default_for(&config.node_name).map_err(Error::DataDir)?
            }
            (None, Some(file)) => file.with_file_name("").join(&config.data_dir),
            (None, None) => config.data_dir,
        };
        config.data_dir = path::absolute(dir).map_err(|error| Error::DataDir(error.to_string()))?;
        config.files = files.into_iter().map(|file| path::absolute(&file).unwrap_or(file)).collect();
        (config.flavor, config.notes) = (flags.flavor, notes);
        config.enabled_plugins_file = environment.as_ref().map(Environment::enabled_plugins_file);
        if flags.detached {
            let usual = environment.map(|environment| environment.log_dir().join(format!("{}.log", config.node_name)));
            config.log.file.get_or_insert_with(|| usual.unwrap_or_else(|| config.data_dir.join(LOG_FILE)));
            // Both streams lead to the process that waits for the start.
            config.log.console = Console::Auto;
        }
        Ok((config, keys))
    }
}

/// The file's keys, which have been checked.
fn read_file(file: &Path) -> Result<Table, flavor::Error> {
    let text = read_text(file)?;
    let locate = |error: &toml::de::Error, reason| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        flavor::Error::File { file: file.into(), line, reason }
    };
    let syntax = |error: toml::de::Error| {
        // Only the line's key is quoted, since anything else may be a secret.
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
        let key = line.split_once('=').map(|(key, _)| key.trim());
        let key = key.filter(|key| !key.is_empty() && key.chars().all(|c| c.is_ascii_lowercase() || "_.".contains(c)));
        locate(&error, key.map_or_else(|| error.message().into(), |key| format!("{key}: {}", error.message())))
    };
    serde_path_to_error::deserialize::<_, Config>(toml::Deserializer::parse(&text).map_err(syntax)?)
        .map_err(|error| locate(error.inner(), format!("{}: {}", error.path(), without_value(error.inner()))))?;
    // Only now, since its error about a value would quote the value.
    text.parse().map_err(syntax)
}

/// serde quotes a string that stands where another type belongs, and that may be a secret, such as a shovel's URI.
fn without_value(error: &toml::de::Error) -> String {
    let message = error.message();
    let quoted =
        message.split_once(": string \"").and_then(|(fault, rest)| Some((fault, rest.rsplit_once("\", expected ")?.1)));
    quoted.map_or_else(|| message.into(), |(fault, expected)| format!("{fault}: string, expected {expected}"))
}

fn overlay(keys: &mut Table, over: Table) {
    for (name, value) in over {
        match (keys.get_mut(&name), value) {
            (Some(Value::Table(section)), Value::Table(over)) => overlay(section, over),
            (_, value) => _ = keys.insert(name, value),
        }
    }
}

/// The section, if any, and the key.
fn key_of_variable(name: &str) -> Option<(Option<&'static str>, String)> {
    let name = name.strip_prefix("LEVERET_")?.to_ascii_lowercase();
    if TOP_KEYS.split(' ').any(|key| key == name) {
        return Some((None, name));
    }
    let key_in = |section: &str| name.strip_prefix(&section.replace('.', "_"))?.strip_prefix('_').map(String::from);
    SECTIONS.split(' ').find_map(|section| Some((Some(section), key_in(section)?)))
}

/// Kubernetes tells each pod of each service, such as `leveret-amqp`, by variables that start with the service's name.
fn describes_service(name: &str, value: &OsStr) -> bool {
    let is_url = value.to_str().is_some_and(|value| value.contains("://"));
    let names_port = name.split("_PORT_").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    name.ends_with("_SERVICE_HOST") || name.contains("_SERVICE_PORT") || name.ends_with("_PORT") && is_url || names_port
}

/// Sets one key, and returns the settings as they then stand.
fn set(keys: &mut Table, section: Option<&str>, key: &str, text: &str) -> Result<Config, toml::de::Error> {
    let mut attempt = |value: Value| {
        let entry = Table::from_iter([(key.to_owned(), value)]);
        let sections = section.into_iter().flat_map(|section| section.rsplit('.'));
        overlay(keys, sections.fold(entry, |inner, section| Table::from_iter([(section.to_owned(), inner.into())])));
        keys.clone().try_into()
    };
    // A password may be `true` as well.
    match (attempt(text.into()), text.to_ascii_lowercase().parse()) {
        (Err(_), Ok(flag)) => attempt(Value::Boolean(flag)),
        (outcome, _) => outcome,
    }
}
