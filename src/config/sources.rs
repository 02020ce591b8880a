//! Lays the file, the variables and the flags over one another.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::net::Ipv4Addr;
use std::path::{self, Path, PathBuf};

use toml::{Table, Value};

use super::values::Listen;
use super::{Config, Error, Mqtt, Stomp};
use crate::data_dir;

/// `LEVERET_SECTION_KEY` sets a key in one of these.
const SECTIONS: [&str; 10] = ["log", "amqp", "mqtt", "stomp", "http", "metrics", "cluster", "tls", "storage", "alarms"];
/// `LEVERET_KEY` sets one of these.
const TOP_KEYS: [&str; 5] = ["load_definitions", "default_vhost", "default_user", "default_pass", "loopback_users"];
/// In the data directory, for a detached node that names no other.
const LOG_FILE: &str = "leveret.log";
const MAX_FILE_SIZE: u64 = bytesize::MIB;

/// An AMQP 0-9-1 message broker that stands in for RabbitMQ.
#[derive(Clone, Debug, Default, clap::Parser)]
#[command(name = "leveret", version, after_help = "LEVERET_SECTION_KEY sets any other key: LEVERET_LOG_LEVEL=debug.")]
pub struct Flags {
    /// Read settings from this TOML file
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
            Value::Table(section) => section.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)).collect(),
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
        let (mut config, mut keys) = flags.config.as_deref().map(read_file).transpose()?.unwrap_or_default();
        let mut in_file = config.clone();
        for (name, value) in variables {
            let name = name.to_string_lossy();
            if let Some((section, key)) = key_of_variable(&name) {
                let wrong = |reason: &str| Error::Variable { name: name.to_string(), reason: reason.into() };
                let text = value.to_str().ok_or_else(|| wrong("the value is not UTF-8"))?;
                config = set(&mut keys, section, key, text).map_err(|error| wrong(error.message()))?;
            }
        }
        // A path in the file starts at the file's folder, and one in a variable where the process was started.
        for (path, written) in config.paths().zip(in_file.paths()).filter(|(path, written)| path == written) {
            *path = flags.config.as_ref().zip(written.take()).map(|(file, path)| file.with_file_name("").join(path));
        }

        if let Some(name) = flags.node_name {
            config.node_name = name;
        }
        for (name, address, port) in
            [("mqtt", &mut config.mqtt.listen, Mqtt::PORT), ("stomp", &mut config.stomp.listen, Stomp::PORT)]
        {
            // A section that names no listener asks for the usual one.
            let section = keys.get(name).and_then(Value::as_table);
            if section.is_some_and(|section| !section.keys().any(|key| key.ends_with("listen"))) {
                *address = Some((Ipv4Addr::LOCALHOST, port).into());
            }
        }
        let keys = Keys::new(keys);
        config.default_pass_is_chosen = keys.0.contains_key("default_pass");
        let listen = |key, flag: Option<Listen>, address: &mut Option<_>| {
            *address = flag.map_or(*address, |Listen(given)| given);
            flag.is_some() || keys.0.contains_key(key)
        };
        listen("amqp.listen", flags.amqp_listen, &mut config.amqp.listen);
        listen("mqtt.listen", flags.mqtt_listen, &mut config.mqtt.listen);
        listen("stomp.listen", flags.stomp_listen, &mut config.stomp.listen);
        config.http.listen_is_chosen = listen("http.listen", flags.http_listen, &mut config.http.listen);
        config.metrics.listen_is_chosen = listen("metrics.listen", flags.metrics_listen, &mut config.metrics.listen);
        listen("cluster.listen", flags.cluster_listen, &mut config.cluster.listen);
        config.check()?;
        let dir = match (flags.data_dir, &flags.config) {
            (Some(dir), _) => dir,
            (None, Some(file)) if config.data_dir != Path::new("") => file.with_file_name("").join(&config.data_dir),
            (None, _) => data_dir::default_for(&config.node_name).map_err(Error::DataDir)?,
        };
        config.data_dir = path::absolute(dir).map_err(|error| Error::DataDir(error.to_string()))?;
        config.file = flags.config.map(|file| path::absolute(&file).unwrap_or(file));
        if flags.detached {
            config.log.file.get_or_insert_with(|| config.data_dir.join(LOG_FILE));
        }
        Ok((config, keys))
    }
}

/// The file's settings, and its bare keys for variables to be laid over.
fn read_file(file: &Path) -> Result<(Config, Table), Error> {
    let text = read_text(file).map_err(|cause| Error::Unreadable { file: file.into(), cause })?;
    let locate = |error: &toml::de::Error, reason| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Error::File { file: file.into(), line, reason }
    };
    let syntax = |error: toml::de::Error| {
        // Only the line's key is quoted, since anything else may be a secret.
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
        let key = line.split_once('=').map(|(key, _)| key.trim_start_matches('\u{feff}').trim());
        let key = key.filter(|key| !key.is_empty() && key.chars().all(|c| c.is_ascii_lowercase() || "_.".contains(c)));
        locate(&error, key.map_or_else(|| error.message().into(), |key| format!("{key}: {}", error.message())))
    };
    let config = serde_path_to_error::deserialize(toml::Deserializer::parse(&text).map_err(syntax)?)
        .map_err(|error| locate(error.inner(), format!("{}: {}", error.path(), error.inner().message())))?;
    // Only now, since its error about a value would quote the value.
    Ok((config, text.parse().map_err(syntax)?))
}

fn read_text(file: &Path) -> io::Result<String> {
    let mut reader = File::open(file)?.take(MAX_FILE_SIZE + 1);
    let text = io::read_to_string(&mut reader)?;
    if reader.limit() == 0 { Err(io::Error::other("it is larger than 1 MiB")) } else { Ok(text) }
}

/// The section, if any, and the key.
fn key_of_variable(name: &str) -> Option<(Option<&'static str>, String)> {
    let name = name.strip_prefix("LEVERET_")?.to_ascii_lowercase();
    if TOP_KEYS.contains(&name.as_str()) {
        return Some((None, name));
    }
    let (section, key) = name.split_once('_')?;
    Some((Some(SECTIONS.into_iter().find(|&known| known == section)?), key.into()))
}

/// Sets one key, and returns the settings as they then stand.
fn set(keys: &mut Table, section: Option<&str>, key: String, text: &str) -> Result<Config, toml::de::Error> {
    match section.map(|section| keys.entry(section).or_insert(Table::new().into())) {
        Some(Value::Table(section)) => {
            section.insert(key, text.to_ascii_lowercase().parse().map_or_else(|_| text.into(), Value::Boolean))
        }
        _ => keys.insert(key, text.into()),
    };
    keys.clone().try_into()
}
