//! The file `enabled_plugins`: a list such as `[rabbitmq_management,rabbitmq_mqtt].`
//!
//! For a node that runs as `rabbitmq-server`, it alone says which plugins are on at a start.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;

use super::catalog::with_dependencies;
use super::file::{Error, read_optional};
use super::terms::{self, Term, Value};

/// Whether this name in the file enables `plugin`, which is named without `rabbitmq_`.
pub fn brings(listed: &str, plugin: &str) -> bool {
    with_dependencies(&BTreeSet::from([listed.into()])).contains(&format!("rabbitmq_{plugin}"))
}

/// Enables plugins, or disables them and all that would bring them back. A file that says so already is not written.
pub fn switch(file: &Path, plugins: &[&str], on: bool) -> Result<(), Error> {
    let before = read(file)?;
    let mut names = before.clone();
    for plugin in plugins {
        if !on {
            names.retain(|name| !brings(name, plugin));
        } else if !names.iter().any(|name| brings(name, plugin)) {
            names.insert(format!("rabbitmq_{plugin}"));
        }
    }
    if names == before { Ok(()) } else { write(file, &names) }
}

/// A file that is missing or blank enables none.
pub fn read(file: &Path) -> Result<BTreeSet<String>, Error> {
    let Some(list) = terms::parse_file(file, &read_optional(file)?.unwrap_or_default())? else {
        return Ok(BTreeSet::new());
    };
    let wrong = |term: &Term| Error::File {
        file: file.into(),
        line: term.line,
        reason: "expected a list of names, such as [rabbitmq_management,rabbitmq_mqtt].".into(),
    };
    let Value::List(names) = &list.value else { return Err(wrong(&list)) };
    names.iter().map(|name| name.atom().map(Into::into).ok_or_else(|| wrong(name))).collect()
}

/// Writes in place, since the file may be mounted into a container, or lie in a folder that is not the writer's.
pub fn write(file: &Path, names: &BTreeSet<String>) -> Result<(), Error> {
    let atoms: Vec<_> = names.iter().map(|name| terms::atom(name)).collect();
    let (text, made) = (format!("[{}].\n", atoms.join(",")), file.parent().map_or(Ok(()), fs::create_dir_all));
    let written = made.and_then(|()| {
        // An empty file enables nothing, so the old list stays until one write has covered all of it.
        let mut open = fs::File::options().write(true).create(true).truncate(false).open(file)?;
        let padding = (open.metadata()?.len() as usize).saturating_sub(text.len());
        open.write_all([text.as_str(), &" ".repeat(padding)].concat().as_bytes())?;
        open.set_len(text.len() as u64)
    });
    written.map_err(|cause| Error::Unwritable { file: file.into(), cause })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("etc/enabled_plugins");
        assert!(read(&file).unwrap().is_empty());
        let names = BTreeSet::from(["rabbitmq_mqtt".into(), "It's\r".into()]);
        write(&file, &names).unwrap();
        assert_eq!(read(&file).unwrap(), names);
        for (text, count) in [("", 0), ("[].", 0), ("\u{feff}% a\r\n[a,\r\n b\r\n].\r\n", 2)] {
            fs::write(&file, text).unwrap();
            assert_eq!(read(&file).unwrap().len(), count, "{text}");
        }
        fs::write(&file, "[a,\n\"b\"].").unwrap();
        assert!(read(&file).unwrap_err().to_string().contains("line 2: expected a list of names"));
    }
}
