//! `rabbitmq-plugins`: edits the file `enabled_plugins`, and has a node that runs follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::client::Client;
use super::failure::{Exit, Failure};
use super::global::{self, Global};
use super::input::Matcher;
use super::output::Output;
use crate::flavor::catalog::{self, Support};
use crate::flavor::{Environment, enabled_plugins};
use crate::protocol::amqp::RABBITMQ_VERSION;
use crate::text::Printable;

type Names = BTreeSet<String>;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// List the plugins, and say which are enabled and which run
    List(Listing),
    /// Enable plugins, with those that they need
    Enable(Choice),
    /// Disable plugins, with those that need them
    Disable(Choice),
    /// Enable these plugins, and disable all others
    Set {
        plugins: Vec<String>,
        #[command(flatten)]
        mode: Mode,
    },
    /// Check that plugins are enabled
    IsEnabled {
        #[arg(required = true)]
        plugins: Vec<String>,
        #[command(flatten)]
        mode: Mode,
    },
    /// Show where the list of enabled plugins is
    Directories(Mode),
}

#[derive(clap::Args)]
pub struct Listing {
    /// A regular expression for their names
    #[arg(default_value = ".*")]
    pattern: String,
    /// Say what each comes to here
    #[arg(short, long, conflicts_with = "minimal")]
    verbose: bool,
    /// Only their names
    #[arg(short, long)]
    minimal: bool,
    /// Only those that the file names
    #[arg(short = 'E', long)]
    enabled: bool,
    /// Also those that they need, and those that are built in
    #[arg(short = 'e', long)]
    implicitly_enabled: bool,
}

#[derive(clap::Args)]
pub struct Choice {
    #[arg(required_unless_present = "all")]
    plugins: Vec<String>,
    /// Every plugin that leveret has
    #[arg(long, conflicts_with = "plugins")]
    all: bool,
    #[command(flatten)]
    mode: Mode,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Mode {
    /// Use only the file, which a node reads at its next start
    #[arg(long)]
    offline: bool,
    /// Fail unless the node runs
    #[arg(long, conflicts_with = "offline")]
    online: bool,
}

/// The file, and the node if it has answered.
struct State {
    output: Output,
    node: String,
    file: PathBuf,
    listed: Names,
    client: Option<Client>,
    running: Names,
}

fn bad_file(error: crate::flavor::Error) -> Failure {
    Exit::SOFTWARE.because(error.to_string())
}

fn warn(text: String) {
    _ = writeln!(io::stderr(), "Warning: {}", Printable(text));
}

fn those_with(wanted: impl Fn(Support) -> bool) -> Names {
    catalog::all().filter(|&(_, support)| wanted(support)).map(|(name, _)| name).collect()
}

fn joined<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(names.into_iter().map(String::as_str)).join(", ")
}

pub async fn run(args: &Global, usual: Client, command: Command) -> Result<(), Failure> {
    let Some(environment) = &args.environment else { unreachable!("only rabbitmq-plugins has these commands") };
    let mode = match &command {
        Command::List(_) => Mode::default(),
        Command::Enable(Choice { mode, .. }) | Command::Disable(Choice { mode, .. }) => *mode,
        Command::Set { mode, .. } | Command::IsEnabled { mode, .. } | Command::Directories(mode) => *mode,
    };
    let state = State::read(args, environment, usual, mode).await?;
    let State { output, node, listed, .. } = &state;
    match command {
        Command::List(listing) => state.list(&listing),
        Command::Enable(Choice { plugins, all, .. }) => {
            let added = if all { those_with(|support| support != Support::Lacking) } else { Names::from_iter(plugins) };
            state.announce("Enabling", &added)?;
            state.change(listed | &added).await
        }
        Command::Set { plugins, .. } => {
            let wanted = Names::from_iter(plugins);
            state.announce("Enabling", &wanted)?;
            state.change(wanted).await
        }
        Command::Disable(Choice { plugins, all, .. }) => {
            let removed = if all { listed.clone() } else { Names::from_iter(plugins) };
            state.announce("Disabling", &removed)?;
            for name in removed.iter().filter(|name| catalog::support(name) == Some(Support::BuiltIn)) {
                warn(format!("{name} is built in, so what it does stays available"));
            }
            let stays = |name: &&String| catalog::with_dependencies(&[(*name).clone()].into()).is_disjoint(&removed);
            state.change(listed.iter().filter(stays).cloned().collect()).await
        }
        Command::IsEnabled { plugins, .. } => {
            output.banner(format_args!("Asking node {node} if plugin {} is enabled...", joined(&plugins)))?;
            let enabled = if state.client.is_some() { state.running.clone() } else { state.at_next_start() };
            if let Some(missing) = plugins.iter().find(|name| !enabled.contains(*name)) {
                let others = joined(&enabled);
                return Err(Exit::Unavailable.because(format!(
                    "Plugin {missing} is not enabled on node {node}. Enabled plugins and dependencies: {others}"
                )));
            }
            let message = format!("Plugin {} is enabled on node {node}", joined(&plugins));
            output.conclude(&json!({"result": "ok", "message": message}), &message)
        }
        Command::Directories(_) => {
            output.banner(format_args!("Listing plugin directories used by node {node}"))?;
            let file = state.file.to_string_lossy();
            output.report(
                &json!({"enabled_plugins_file": file}),
                &format!("Enabled plugins file: {}\n", Printable(&file)),
            )
        }
    }
}

impl State {
    async fn read(args: &Global, environment: &Environment, usual: Client, mode: Mode) -> Result<Self, Failure> {
        let is_offline = mode.offline || (!mode.online && global::is_down(args, &usual).await);
        let client = if is_offline { None } else { Some(global::choose(args, usual, false).await?) };
        let (client, plugins) = match client {
            Some(client) => match client.get::<Vec<Value>>(&["plugins"]).await {
                // The app is stopped.
                Err(Failure { exit: Exit::Usage, .. }) if !mode.online => (None, Vec::new()),
                plugins => (Some(client), plugins?),
            },
            None => (None, Vec::new()),
        };
        let running = plugins.iter().filter(|plugin| plugin["state"] == "enabled");
        let mut running = Names::from_iter(running.filter_map(|plugin| Some(plugin["rabbitmq_name"].as_str()?.into())));
        if client.is_some() {
            running.extend(those_with(|support| support == Support::BuiltIn));
        }
        let file = args.enabled_plugins_file.clone().unwrap_or_else(|| environment.enabled_plugins_file());
        Ok(Self {
            output: Output::new(args.style.clone()),
            node: args.node.as_ref().map_or(environment.node_name(), |node| &node.name).into(),
            listed: enabled_plugins::read(&file).map_err(bad_file)?,
            file,
            client,
            running,
        })
    }

    /// What will run.
    fn at_next_start(&self) -> Names {
        let switched_on = &catalog::with_dependencies(&self.listed) & &those_with(|kind| kind == Support::Switchable);
        &switched_on | &those_with(|support| support == Support::BuiltIn)
    }

    fn announce(&self, doing: &str, names: &Names) -> Result<(), Failure> {
        self.output.banner(format_args!("{doing} plugins on node {}:", self.node))?;
        names.iter().try_for_each(|name| self.output.banner(name))?;
        let unknown = names.iter().filter(|&name| catalog::support(name).is_none() && !self.listed.contains(name));
        match joined(unknown) {
            unknown if unknown.is_empty() => Ok(()),
            unknown => Err(Exit::SOFTWARE.because(format!("plugins_not_found: {unknown}"))),
        }
    }

    /// The node goes first, so that a listener that it cannot open does not stop its next start too.
    async fn change(&self, listed: Names) -> Result<(), Failure> {
        if self.client.as_ref().is_some_and(|client| client.host().is_some()) {
            return Err(Exit::Usage.because("that node's enabled_plugins is on its machine; run this there".into()));
        }
        for name in listed.difference(&self.listed).filter(|name| catalog::support(name) == Some(Support::Lacking)) {
            warn(format!("leveret does not have {name}, and runs without it"));
        }
        let (before, after) = (catalog::with_dependencies(&self.listed), catalog::with_dependencies(&listed));
        let switchable = those_with(|support| support == Support::Switchable);
        let (wanted, running) = (&after & &switchable, &self.running & &switchable);
        let (started, stopped) = (&wanted - &running, &running - &wanted);
        if let Some(client) = &self.client {
            for (verb, names) in [("enable", &started), ("disable", &stopped)] {
                if !names.is_empty() {
                    client.post(&["plugins", verb], json!({"names": names})).await?;
                }
            }
        }
        // A file that is mounted read-only may say all this already.
        if listed != self.listed {
            enabled_plugins::write(&self.file, &listed).map_err(bad_file)?;
        }

        let (enabled, disabled) = (&after - &before, &before - &after);
        let section = |what: &str, names: &Names| match names.is_empty() {
            true => String::new(),
            false => {
                let lines = names.iter().map(|name| format!("  {}\n", Printable(name)));
                format!("The following plugins have been {what}:\n{}", String::from_iter(lines))
            }
        };
        let changes = section("enabled", &enabled) + &section("disabled", &disabled);
        let end = match &self.client {
            None => "Offline change; changes will take effect at broker restart.\n".into(),
            Some(_) => {
                let counts = [("stopped", stopped.len()), ("started", started.len())].into_iter();
                counts
                    .filter(|&(_, count)| count > 0)
                    .map(|(verb, count)| format!("{verb} {count} plugins.\n"))
                    .collect()
            }
        };
        let prose = [
            section("configured", &after),
            format!("Applying plugin configuration to {}...\n", self.node),
            if changes.is_empty() { "Plugin configuration unchanged.\n".into() } else { changes },
            end,
        ];
        let mode = if self.client.is_some() { "online" } else { "offline" };
        self.output
            .report(&json!({"mode": mode, "set": after, "enabled": enabled, "disabled": disabled}), &prose.concat())
    }

    /// A plugin that leveret lacks is listed only if the file names it.
    fn list(&self, listing: &Listing) -> Result<(), Failure> {
        self.output.banner(format_args!("Listing plugins with pattern \"{}\" ...", listing.pattern))?;
        let (mut matcher, implied) = (Matcher::new(&listing.pattern)?, self.at_next_start());
        let mut shown = BTreeMap::new();
        for name in &those_with(|support| support != Support::Lacking) | &self.listed {
            let (mark, state) = match (self.listed.contains(&name), implied.contains(&name)) {
                (true, _) => ('E', "enabled"),
                (_, true) if listing.implicitly_enabled || !listing.enabled => ('e', "implicit"),
                _ if listing.enabled || listing.implicitly_enabled => continue,
                _ => (' ', "not_enabled"),
            };
            if matcher.matches(&name)? {
                shown.insert(name, (mark, state));
            }
        }
        let width = shown.keys().map(String::len).max().unwrap_or(0);
        let (mut prose, mut rows) = (if listing.minimal { String::new() } else { self.legend() }, Vec::new());
        for (name, (mark, state)) in shown {
            let (is_running, printable) = (self.running.contains(&name), Printable(&name).to_string());
            let (version, description) = match catalog::support(&name) {
                Some(Support::Switchable) => (RABBITMQ_VERSION, "Can be switched on and off"),
                Some(Support::BuiltIn) => (RABBITMQ_VERSION, "Built in, and always available"),
                Some(Support::Lacking) | None => ("(missing)", "leveret does not have it"),
            };
            let start = format!("[{mark}{}]", if is_running { '*' } else { ' ' });
            prose += &match (listing.minimal, listing.verbose) {
                (true, _) => format!("{printable}\n"),
                (_, true) => {
                    format!("{start} {printable}\n     Version:     \t{version}\n     Description: \t{description}\n")
                }
                _ => format!("{start} {printable:width$} {version}\n"),
            };
            rows.push(json!({"name": name, "enabled": state, "running": is_running, "version": version}));
        }
        let status = if self.client.is_some() { "running" } else { "node_down" };
        self.output.report(&json!({"status": status, "plugins": rows}), &prose)
    }

    fn legend(&self) -> String {
        let status = match self.client {
            Some(_) => format!("* = running on {}", self.node),
            None => format!("[failed to contact {} - status not shown]", self.node),
        };
        format!(" Configured: E = explicitly enabled; e = implicitly enabled\n | Status: {status}\n |/\n")
    }
}
