//! `leveretctl plugins`, which also does the work of `rabbitmq-plugins`.

use std::fs::File;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::{Value, json};

use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::input::read_upload;
use super::{Context, list};

const MAX_MODULE_MIB: usize = 4;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the plugins, installed exchange types among them
    List {
        /// Leave out what is disabled
        #[arg(short, long)]
        enabled: bool,
    },
    /// Switch plugins of this node on, now and at every start
    Enable(Names),
    /// Switch plugins of this node off and close their connections, now and at every start
    Disable(Names),
    /// Add an exchange type to every node, or replace its module
    Install {
        /// A WebAssembly module, .wasm or .wat
        file: PathBuf,
        /// The type's name [default: x- and the file's name]
        #[arg(long, value_parser = NonEmpty::new())]
        name: Option<String>,
    },
    /// Remove an exchange type that no exchange has
    Uninstall {
        #[arg(value_parser = NonEmpty::new())]
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Names {
    /// Such as mqtt, or rabbitmq_mqtt
    #[arg(required = true)]
    names: Vec<String>,
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, .. } = context;
    match command {
        Command::List { enabled } => {
            output.banner("Listing plugins ...")?;
            let mut all: Vec<Value> = client.get(&["plugins"]).await?;
            all.retain(|plugin| !enabled || plugin["state"] != "disabled");
            list::rows(context, &all, &["name", "rabbitmq_name", "state", "listeners"], |one, column| {
                one[column].clone()
            })
        }
        Command::Enable(names) => switch(context, "enable", names).await,
        Command::Disable(names) => switch(context, "disable", names).await,
        Command::Install { file, name } => {
            let name = name.unwrap_or_else(|| name_of(&file));
            output.banner(format_args!("Installing \"{}\" as the exchange type \"{name}\" ...", file.display()))?;
            let unreadable = |error| Exit::DAMAGED.because(format!("cannot read {}: {error}", file.display()));
            let module = File::open(&file).and_then(|file| read_upload(file, MAX_MODULE_MIB));
            let module = BASE64_STANDARD.encode(module.map_err(unreadable)?);
            client.put(&["plugins", "installed", &name], json!({"module": module})).await?;
            output.done()
        }
        Command::Uninstall { name } => {
            output.banner(format_args!("Uninstalling the exchange type \"{name}\" ..."))?;
            client.send(Method::DELETE, &["plugins", "installed", &name]).await?;
            output.done()
        }
    }
}

async fn switch(Context { client, output, .. }: &Context, verb: &str, Names { names }: Names) -> Result<(), Failure> {
    let plugins = client.post(&["plugins", verb], json!({"names": names})).await?;
    let line = |plugin: &Value| {
        let places = plugin["listeners"].as_array().into_iter().flatten().map(|at| format!(", on {}", Cell(at)));
        format!("{} is {}{}\n", Cell(&plugin["name"]), Cell(&plugin["state"]), places.collect::<String>())
    };
    let prose: String = plugins.as_array().into_iter().flatten().map(line).collect();
    output.report(&json!({"plugins": plugins}), &prose)
}

fn name_of(file: &Path) -> String {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    format!("x-{}", stem.strip_prefix("x-").unwrap_or(&stem))
}
