//! Which of RabbitMQ's files there are, in the order in which they are read.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::conf;
use crate::config::Error;
use crate::flavor::{Environment, read_text};

#[derive(Default)]
pub struct Files {
    /// A later one beats an earlier one.
    pub conf: Vec<PathBuf>,
    /// Erlang terms, which beat all of those.
    pub erlang: Vec<PathBuf>,
    pub enabled_plugins: Option<PathBuf>,
    /// Those that are not read, since a file of another spelling is.
    pub passed_over: Vec<PathBuf>,
}

/// Whether `--config` takes this file for one of RabbitMQ's.
pub fn is_rabbitmq_file(file: &Path) -> bool {
    has_extension(file, "conf") || has_extension(file, "config")
}

fn has_extension(file: &Path, wanted: &str) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// Also if it cannot be reached or is no file, so that reading it says why. It may hold the restrictions.
fn is_there(file: &Path) -> bool {
    !file.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// The file that the variable names, with or without an extension, and any others that it could mean.
fn find(
    environment: &Environment,
    variable: &str,
    usual: PathBuf,
    extensions: &[&str],
) -> Result<(Option<PathBuf>, Vec<PathBuf>), Error> {
    let named = environment.path_or(variable, usual);
    if is_rabbitmq_file(&named) {
        return read_text(&named).map(|_| (Some(named), Vec::new())).map_err(Into::into);
    }
    let extended =
        extensions.iter().map(|extension| named.with_added_extension(extension)).filter(|file| is_there(file));
    let mut found = named.is_file().then(|| named.clone()).into_iter().chain(extended);
    Ok((found.next(), found.collect()))
}

impl Files {
    /// For `rabbitmq-server`. `main` takes the place of the usual main file.
    pub fn of(environment: &Environment, main: Option<&Path>) -> Result<Self, Error> {
        let folder = environment.config_dir();
        let (found, mut passed_over) = match main {
            Some(main) => (Some(main.into()), Vec::new()),
            None => find(environment, "CONFIG_FILE", folder.join("rabbitmq"), &["config", "conf"])?,
        };
        let more = environment.path_or("CONFIG_FILES", folder.join("conf.d/*.conf"));
        let (advanced, others) = find(environment, "ADVANCED_CONFIG_FILE", folder.join("advanced"), &["config"])?;
        passed_over.extend(others);
        let enabled_plugins = Some(environment.enabled_plugins_file());
        Ok(Self { enabled_plugins, passed_over, ..Self::new(found, &more, advanced)? })
    }

    /// A file that is called `rabbitmq.conf` or `rabbitmq.config` brings along those that belong beside it.
    pub fn around(main: &Path) -> Result<Self, Error> {
        if main.file_stem().is_none_or(|stem| stem != "rabbitmq") {
            let mut alone = Self::default();
            alone.add(main.into())?;
            return Ok(alone);
        }
        let beside = |name: &str| main.with_file_name(name);
        let enabled_plugins = Some(beside("enabled_plugins")).filter(|file| is_there(file));
        let advanced = Some(beside("advanced.config")).filter(|file| is_there(file));
        Ok(Self { enabled_plugins, ..Self::new(Some(main.into()), &beside("conf.d/*.conf"), advanced)? })
    }

    fn new(main: Option<PathBuf>, more: &Path, advanced: Option<PathBuf>) -> Result<Self, Error> {
        let mut files = Self::default();
        main.map_or(Ok(()), |main| files.add(main))?;
        let unlisted = |reason| Error::Wrong(format!("cannot list {}: {reason}", more.display()));
        files.conf.extend(conf::matching(more).map_err(unlisted)?);
        files.erlang.extend(advanced);
        Ok(files)
    }

    fn add(&mut self, file: PathBuf) -> Result<(), Error> {
        let is_erlang = has_extension(&file, "config")
            || !has_extension(&file, "conf") && read_text(&file)?.trim_start().starts_with(['[', '%']);
        if is_erlang { &mut self.erlang } else { &mut self.conf }.push(file);
        Ok(())
    }
}
