//! A file with the process's id, for init scripts and `rabbitmqctl wait`.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

/// The file goes when this is dropped.
pub struct PidFile(PathBuf);

impl PidFile {
    pub fn write(path: &Path) -> anyhow::Result<Self> {
        let write = || {
            let folder = path.parent().unwrap_or(path);
            fs::create_dir_all(folder)?;
            // Whoever waits for the file must not find it empty.
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            write!(file, "{}", std::process::id())?;
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            file.persist(path)?;
            io::Result::Ok(Self(path.into()))
        };
        write().with_context(|| format!("cannot write the process's id to {}", path.display()))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}
