//! Which of RabbitMQ's files there are, in the order in which they are read.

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
}

/// Whether `--config` takes this file for one of RabbitMQ's.
pub fn is_rabbitmq_file(file: &Path) -> bool {
    has_extension(file, "conf") || has_extension(file, "config")
}

fn has_extension(file: &Path, wanted: &str) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

impl Files {
    /// For `rabbitmq-server`. `main` takes the place of the usual main file.
    pub fn of(environment: &Environment, main: Option<&Path>) -> Result<Self, Error> {
        let folder = environment.config_dir();
        let named = environment.path_or("CONFIG_FILE", folder.join("rabbitmq"));
        let spellings = [named.clone(), named.with_added_extension("config"), named.with_added_extension("conf")];
        let found = main.map(PathBuf::from).or_else(|| spellings.into_iter().find(|file| file.is_file()));
        if found.is_none() && environment.get("CONFIG_FILE").is_some() && is_rabbitmq_file(&named) {
            // It may hold the restrictions.
            read_text(&named)?;
        }
        let more = environment.path_or("CONFIG_FILES", folder.join("conf.d/*.conf"));
        let advanced = environment.path_or("ADVANCED_CONFIG_FILE", folder.join("advanced.config"));
        let enabled_plugins = Some(environment.enabled_plugins_file());
        Ok(Self { enabled_plugins, ..Self::new(found, &more, advanced)? })
    }

    /// A file that is called `rabbitmq.conf` or `rabbitmq.config` brings along those that belong beside it.
    pub fn around(main: &Path) -> Result<Self, Error> {
        if main.file_stem().is_none_or(|stem| stem != "rabbitmq") {
            let mut alone = Self::default();
            alone.add(main.into())?;
            return Ok(alone);
        }
        let beside = |name: &str| main.with_file_name(name);
        let enabled_plugins = Some(beside("enabled_plugins")).filter(|file| file.is_file());
        Ok(Self {
            enabled_plugins,
            ..Self::new(Some(main.into()), &beside("conf.d/*.conf"), beside("advanced.config"))?
        })
    }

    fn new(main: Option<PathBuf>, more: &Path, advanced: PathBuf) -> Result<Self, Error> {
        let mut files = Self::default();
        main.map_or(Ok(()), |main| files.add(main))?;
        let unlisted = |reason| Error::Wrong(format!("cannot list {}: {reason}", more.display()));
        files.conf.extend(conf::matching(more).map_err(unlisted)?);
        files.erlang.extend(Some(advanced).filter(|file| file.is_file()));
        Ok(files)
    }

    fn add(&mut self, file: PathBuf) -> Result<(), Error> {
        let is_erlang = has_extension(&file, "config")
            || !has_extension(&file, "conf") && read_text(&file)?.trim_start().starts_with(['[', '%']);
        if is_erlang { &mut self.erlang } else { &mut self.conf }.push(file);
        Ok(())
    }
}
