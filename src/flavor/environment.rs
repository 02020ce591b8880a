//! The `RABBITMQ_` variables and `rabbitmq-env.conf`, and the names and paths that follow from them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::file::{Error, read_optional};
use crate::data_dir;

const PREFIX: &str = "RABBITMQ_";
const COOKIE_FILE: &str = ".erlang.cookie";

/// Where the cluster's secret comes from.
#[derive(Clone, PartialEq)]
pub enum CookieSource {
    Text(String),
    File(PathBuf),
}

impl std::fmt::Debug for CookieSource {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("CookieSource").finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub struct Environment {
    /// All of the process's, and what `rabbitmq-env.conf` adds. An empty one counts as unset.
    variables: BTreeMap<String, String>,
    node_name: String,
}

impl Environment {
    /// The process's.
    pub fn load() -> Result<Self, Error> {
        Self::new(std::env::vars_os())
    }

    pub fn new(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self, Error> {
        let mut all = Self { variables: BTreeMap::new(), node_name: String::new() };
        for (name, value) in variables {
            match (name.to_string_lossy().into_owned(), value.into_string()) {
                (name, Ok(value)) => all.add(name, value),
                (name, Err(_)) if name.starts_with(PREFIX) => {
                    return Err(Error::Variable { name, reason: "the value is not UTF-8".into() });
                }
                _ => {}
            }
        }
        let file = all.path_or("CONF_ENV_FILE", all.config_dir().join("rabbitmq-env.conf"));
        if let Some(script) = read_optional(&file)? {
            let assigned = all.source(&file, &script).map_err(|cause| Error::Unreadable { file, cause })?;
            // The file may leave out the prefix. What the process was given wins.
            let (whole, short): (Vec<_>, Vec<_>) = assigned.into_iter().partition(|(name, _)| name.starts_with(PREFIX));
            for (name, value) in whole.into_iter().chain(short) {
                all.add(format!("{PREFIX}{}", name.trim_start_matches(PREFIX)), value.clone());
                all.add(name, value);
            }
        }
        let name = data_dir::node_name(&all.full_name(all.get("NODENAME").unwrap_or("rabbit")));
        all.node_name = name.map_err(|reason| Error::Variable { name: format!("{PREFIX}NODENAME"), reason })?;
        Ok(all)
    }

    fn add(&mut self, name: String, value: String) {
        if !value.is_empty() {
            self.variables.entry(name).or_insert(value);
        }
    }

    /// The file is a shell script, and may well call `hostname`. Returns the variables that it sets.
    fn source(&self, file: &Path, script: &str) -> io::Result<Vec<(String, String)>> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"set -a; eval "$(cat)" >&2; exec env -0"#]).arg(file).env_clear().envs(&self.variables);
        // Whoever may write the file must not become root by it.
        if rustix::process::geteuid().is_root() {
            let owner = file.metadata()?;
            shell.uid(owner.uid()).gid(owner.gid());
        }
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().map_or(Ok(()), |mut input| input.write_all(script.as_bytes()))?;
        let ended = child.wait_with_output()?;
        let said = String::from_utf8_lossy(&ended.stderr);
        // The shell carries on after that. Its message is left out, since it may quote a password.
        if said.lines().any(|line| line.ends_with("not found")) {
            return Err(io::Error::other("a line is no assignment and no command; is there a space around '='?"));
        } else if !ended.status.success() {
            return Err(io::Error::other(format!(
                "the shell says: {}",
                said.lines().last().unwrap_or("it has failed")
            )));
        }
        let listed = String::from_utf8(ended.stdout).map_err(|_| io::Error::other("a value is not UTF-8"))?;
        let all = listed.split('\0').filter_map(|variable| variable.split_once('='));
        let changed = all.filter(|&(name, value)| self.variable(name) != Some(value));
        Ok(changed.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// Any variable, by its whole name.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// The variable `RABBITMQ_` and this name.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variable(&format!("{PREFIX}{name}"))
    }

    pub fn is_yes(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| ["1", "true", "yes"].iter().any(|yes| value.eq_ignore_ascii_case(yes)))
    }

    /// `NAME@HOST`.
    pub fn node_name(&self) -> &str {
        &self.node_name
    }

    /// Adds this machine to a node's name that has no host.
    pub fn full_name(&self, node: &str) -> String {
        if node.contains('@') {
            return node.into();
        }
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy();
        let short = host.split_once('.').filter(|_| !self.is_yes("USE_LONGNAME"));
        format!("{node}@{}", short.map_or(&*host, |(short, _)| short))
    }

    pub fn data_dir(&self) -> PathBuf {
        self.data_dir_of(&self.node_name)
    }

    /// Of a node on this machine, by a name that has been checked and has its host.
    pub fn data_dir_of(&self, node: &str) -> PathBuf {
        let usual = self.path_or("MNESIA_BASE", self.home().join("mnesia")).join(node);
        // The variable is about one node.
        if node == self.node_name { self.path_or("MNESIA_DIR", usual) } else { usual }
    }

    pub fn pid_file(&self) -> PathBuf {
        self.path_or("PID_FILE", self.data_dir().with_added_extension("pid"))
    }

    pub fn log_dir(&self) -> PathBuf {
        self.path_or("LOG_BASE", self.system_path("/var/log/rabbitmq"))
    }

    /// `/etc/rabbitmq`.
    pub fn config_dir(&self) -> PathBuf {
        self.system_path("/etc/rabbitmq")
    }

    pub fn enabled_plugins_file(&self) -> PathBuf {
        self.path_or("ENABLED_PLUGINS_FILE", self.config_dir().join("enabled_plugins"))
    }

    /// The node's.
    pub fn cookie(&self) -> CookieSource {
        let home = self.variable("HOME").map_or_else(|| self.home(), PathBuf::from);
        let given = self.get("ERLANG_COOKIE").or_else(|| cookie_among(self.server_arguments().map(|(_, word)| word)));
        given.map_or_else(|| CookieSource::File(home.join(COOKIE_FILE)), |text| CookieSource::Text(text.into()))
    }

    /// A tool's. It takes the service's if its caller, who may be root, has none.
    pub fn tool_cookie(&self) -> CookieSource {
        let given = cookie_among(self.get("CTL_ERL_ARGS").unwrap_or_default().split_whitespace());
        match given.map_or_else(|| self.cookie(), |text| CookieSource::Text(text.into())) {
            CookieSource::File(own) if !own.exists() => CookieSource::File(self.home().join(COOKIE_FILE)),
            source => source,
        }
    }

    /// What RabbitMQ would add to Erlang's command line, word by word, with the variable that holds each.
    pub fn server_arguments(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let names = ["RABBITMQ_SERVER_ERL_ARGS", "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "RABBITMQ_SERVER_START_ARGS"];
        let words = |name| self.variable(name).unwrap_or_default().split_whitespace().map(move |word| (name, word));
        names.into_iter().flat_map(words)
    }

    /// The path in the variable `RABBITMQ_` and this name.
    pub fn path_or(&self, name: &str, usual: PathBuf) -> PathBuf {
        self.get(name).map_or(usual, PathBuf::from)
    }

    fn home(&self) -> PathBuf {
        self.system_path("/var/lib/rabbitmq")
    }

    fn system_path(&self, path: &str) -> PathBuf {
        format!("{}{path}", self.variable("SYS_PREFIX").unwrap_or_default()).into()
    }
}

fn cookie_among<'a>(words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    words.skip_while(|&word| word != "-setcookie").nth(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(script: &str, variables: &[(&str, &str)]) -> Result<Environment, Error> {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(script.as_bytes()).unwrap();
        let own = [("RABBITMQ_CONF_ENV_FILE", file.path().to_str().unwrap()), ("HOME", "/home/a")];
        Environment::new(own.iter().chain(variables).map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn a_variable_beats_the_file_which_beats_the_default() {
        let usual = load("", &[("RABBITMQ_NODENAME", "")]).unwrap();
        assert!(usual.node_name().starts_with("rabbit@"));
        assert_eq!(usual.data_dir(), Path::new("/var/lib/rabbitmq/mnesia").join(usual.node_name()));
        assert_eq!(usual.cookie(), CookieSource::File("/home/a/.erlang.cookie".into()));

        let script = "\u{feff}# a\r\nNODENAME=hare@$(echo b.c)\r\nexport RABBITMQ_MNESIA_BASE=\"$HOME\"\r\nNODE_PORT=1\r\n\
                      SERVER_ADDITIONAL_ERL_ARGS='+S 2 -setcookie secret'\r\necho done\r\n";
        let given = load(script, &[("RABBITMQ_NODE_PORT", "2")]).unwrap();
        assert_eq!((given.node_name(), given.get("NODE_PORT")), ("hare@b.c", Some("2")));
        assert_eq!(given.pid_file(), Path::new("/home/a/hare@b.c.pid"));
        assert_eq!(given.tool_cookie(), CookieSource::Text("secret".into()));
    }

    #[test]
    fn a_mistake_is_named() {
        for (script, cause) in [
            ("NODENAME=../a", "RABBITMQ_NODENAME: a node name is"),
            ("A='b", "the shell says: "),
            ("NODE_PORT = 1", "a space around '='"),
        ] {
            let error = load(script, &[]).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
