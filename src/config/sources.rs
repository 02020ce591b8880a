//! Lays the file, the variables and the flags over one another.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};

use toml::{Table, Value};

use super::Config;
use super::values::Listen;
use crate::data_dir;

/// `LEVERET_SECTION_KEY` sets a key in one of these.
const SECTIONS: [&str; 4] = ["log", "amqp", "storage", "alarms"];
const MAX_FILE_SIZE: u64 = bytesize::MIB;

/// An AMQP 0-9-1 message broker that stands in for RabbitMQ.
#[derive(Debug, Default, clap::Parser)]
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
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("{file}, line {line}: {reason}")]
    File { file: PathBuf, line: usize, reason: String },
    #[error("{name}: {reason}")]
    Variable { name: String, reason: String },
    #[error("cannot locate the data directory: {0}")]
    DataDir(String),
}

impl Config {
    /// The settings that these flags, the process's environment and the file they name add up to.
    pub fn load(flags: Flags) -> Result<Self, Error> {
        Self::layer(flags, std::env::vars_os())
    }

    pub(super) fn layer(flags: Flags, variables: impl Iterator<Item = (OsString, OsString)>) -> Result<Self, Error> {
        let (mut config, mut keys) = flags.config.as_deref().map(read_file).transpose()?.unwrap_or_default();
        for (name, value) in variables {
            let name = name.to_string_lossy();
            if let Some((section, key)) = key_of_variable(&name) {
                config = set(&mut keys, section, key, &value.to_string_lossy())
                    .map_err(|error| Error::Variable { name: name.into(), reason: error.message().into() })?;
            }
        }

        if let Some(name) = flags.node_name {
            config.node_name = name;
        }
        if let Some(Listen(address)) = flags.amqp_listen {
            config.amqp.listen = address;
        }
        let dir = match (flags.data_dir, &flags.config) {
            (Some(dir), _) => dir,
            (None, Some(file)) if config.data_dir != Path::new("") => file.with_file_name("").join(&config.data_dir),
            (None, _) => data_dir::default_for(&config.node_name).map_err(Error::DataDir)?,
        };
        config.data_dir = path::absolute(dir).map_err(|error| Error::DataDir(error.to_string()))?;
        config.file = flags.config.map(|file| path::absolute(&file).unwrap_or(file));
        Ok(config)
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
        // Only the start of the line is quoted, since a value may be a secret.
        let before = error.span().and_then(|span| text.get(..span.end)).unwrap_or_default();
        let line = before.rsplit('\n').next().unwrap_or_default();
        let key = line.split('=').next().unwrap_or_default().trim_start_matches('\u{feff}').trim();
        locate(&error, if key.is_empty() { error.message().into() } else { format!("{key}: {}", error.message()) })
    };
    let keys = text.parse().map_err(syntax)?;
    let config = serde_path_to_error::deserialize(toml::Deserializer::parse(&text).map_err(syntax)?)
        .map_err(|error| locate(error.inner(), format!("{}: {}", error.path(), error.inner().message())))?;
    Ok((config, keys))
}

fn read_text(file: &Path) -> io::Result<String> {
    let mut reader = File::open(file)?.take(MAX_FILE_SIZE + 1);
    let text = io::read_to_string(&mut reader)?;
    if reader.limit() == 0 { Err(io::Error::other("it is larger than 1 MiB")) } else { Ok(text) }
}

fn key_of_variable(name: &str) -> Option<(&'static str, String)> {
    let (section, key) = name.strip_prefix("LEVERET_")?.split_once('_')?;
    Some((SECTIONS.into_iter().find(|known| known.eq_ignore_ascii_case(section))?, key.to_ascii_lowercase()))
}

/// Sets one key, and returns the settings as they then stand.
fn set(keys: &mut Table, section: &str, key: String, text: &str) -> Result<Config, toml::de::Error> {
    if let Value::Table(section) = keys.entry(section).or_insert(Table::new().into()) {
        section.insert(key, text.to_ascii_lowercase().parse().map_or_else(|_| text.into(), Value::Boolean));
    }
    keys.clone().try_into()
}
