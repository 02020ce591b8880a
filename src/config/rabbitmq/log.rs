//! `log.*`. RabbitMQ has a level and a format for each output, and leveret has one of each.

use std::path::PathBuf;

use super::entry::{Entries, Entry, absolute};
use super::output::Output;
use super::variables;
use crate::config::Error;
use crate::flavor::Environment;
use crate::logging;

pub fn translate(entries: &Entries, environment: Option<&Environment>, out: &mut Output) -> Result<(), Error> {
    let variable = |name, key| environment.and_then(|environment| variables::entry(environment, name, key));
    let (named, asks_for_console) = (entries.take("log.file"), entries.take_flag("log.console")?);
    let stream = entries.take("log.console.stdio");
    let stream = stream.map_or(Ok("stdout"), |stream| stream.choice(&[("stdout", "stdout"), ("stderr", "stderr")]))?;
    let folder = variable("LOG_BASE", "the folder").as_ref().or(entries.take("log.dir")).map(Entry::path);
    let folder = folder.map(PathBuf::from).or_else(|| environment.map(Environment::log_dir));

    let usual_name = environment.map_or("leveret", Environment::node_name);
    let (file, console) = match (environment.and_then(|environment| environment.get("LOGS")), named) {
        (Some("-"), _) => (None, Some("stdout")),
        (Some("-stderr"), _) => (None, Some("stderr")),
        (Some(file), _) => (Some(PathBuf::from(file)), None),
        (None, Some(named)) if named.is("false") => (None, Some(stream).filter(|_| asks_for_console != Some(false))),
        (None, Some(named)) => {
            let file = folder.map_or_else(|| named.path().into(), |folder| folder.join(&named.value));
            (Some(file), Some(stream).filter(|_| asks_for_console == Some(true)))
        }
        // As in RabbitMQ, the usual file is there unless another output takes its place.
        (None, None) if asks_for_console == Some(true) => (None, Some(stream)),
        (None, None) => (folder.map(|folder| folder.join(format!("{usual_name}.log"))), None),
    };
    file.iter().for_each(|file| out.put("log.file", absolute(file)));
    console.into_iter().for_each(|stream| out.put("log.console", stream));

    // An output that is off has no say. With neither, the log goes to standard error, which counts as both.
    let outputs =
        [("log.console", console.is_some() || file.is_none()), ("log.file", file.is_some() || console.is_none())];
    let (usual_level, mut levels) = (entries.take("log.default.level"), Vec::new());
    for (output, _) in outputs.into_iter().filter(|&(_, is_on)| is_on) {
        levels.push(entries.take(&format!("{output}.level")).or(usual_level));
        if let Some(format) = entries.take(&format!("{output}.formatter")) {
            out.put("log.format", format.choice(&[("plaintext", "text"), ("json", "json")])?);
        }
    }
    if levels.iter().any(Option::is_some) {
        let levels =
            levels.iter().map(|entry| entry.map_or(Ok(logging::DEFAULT_LEVEL), |entry| level(entry, &entry.value)));
        let most = levels.collect::<Result<Vec<_>, _>>()?.into_iter().max();
        most.into_iter().for_each(|most| out.put("log.level", most.to_string()));
    }
    if let Some(entry) = variable("LOG", "the level") {
        for word in entry.value.split(',').map(str::trim) {
            match word {
                "+json" => out.put("log.format", "json"),
                _ if word.starts_with(['+', '-']) || word.contains('=') => {}
                _ => out.put("log.level", level(&entry, word)?.to_string()),
            }
        }
    }
    Ok(())
}

fn level(entry: &Entry, name: &str) -> Result<tracing::level_filters::LevelFilter, Error> {
    logging::level(name).map_err(|_| entry.error("expected debug, info, notice, warning, error, critical or none"))
}
