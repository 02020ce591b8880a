//! Reads a file of settings, and says where it is wrong.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const MAX_SIZE: u64 = bytesize::MIB;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("cannot write {file}: {cause}")]
    Unwritable { file: PathBuf, cause: io::Error },
    #[error("{file}, line {line}: {reason}")]
    File { file: PathBuf, line: usize, reason: String },
    #[error("{name}: {reason}")]
    Variable { name: String, reason: String },
}

/// Without a byte-order mark, and with LF for any end of a line.
pub fn read_text(file: &Path) -> Result<String, Error> {
    let read = || {
        let mut bytes = Vec::new();
        let size = File::open(file)?.take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
        if size as u64 > MAX_SIZE { Err(io::Error::other("it is larger than 1 MiB")) } else { Ok(bytes) }
    };
    let bytes = read().map_err(|cause| Error::Unreadable { file: file.into(), cause })?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        Error::File { file: file.into(), line, reason: "this is not UTF-8; save the file as that".into() }
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// `None` if there is no such file.
pub(super) fn read_optional(file: &Path) -> Result<Option<String>, Error> {
    match read_text(file) {
        Err(Error::Unreadable { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
