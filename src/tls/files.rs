//! Reads certificates, keys and revocation lists.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytesize::{ByteSize, MIB};
use memchr::memmem;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};

use super::encrypted_key::EncryptedKey;

/// Several times the bundle of every public authority.
const MAX_FILE_SIZE: u64 = MIB;
/// Some 400,000 revoked certificates.
const MAX_LIST_SIZE: u64 = 16 * MIB;
const MAX_FILES_IN_FOLDER: usize = 10_000;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {file} as the TLS {role}: {reason}")]
pub struct Error {
    role: &'static str,
    file: PathBuf,
    reason: String,
}

/// Turns a reason into the error about a file.
pub fn blame<R: Display>(role: &'static str, file: &Path) -> impl Fn(R) -> Error {
    move |reason| Error { role, file: file.into(), reason: reason.to_string() }
}

/// The file itself, or a folder's files by name. Hidden ones, such as an editor's, are left out.
pub fn list(path: &Path) -> io::Result<Vec<PathBuf>> {
    if fs::metadata(path)?.is_file() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_file() {
            files.push(entry.path());
        }
        if files.len() > MAX_FILES_IN_FOLDER {
            return Err(io::Error::other(format!("it has more than {MAX_FILES_IN_FOLDER} files")));
        }
    }
    files.sort();
    Ok(files)
}

/// At least one.
pub fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = read(file, MAX_FILE_SIZE)?;
    let all: Vec<_> = CertificateDer::pem_slice_iter(&text).collect::<Result<_, _>>().map_err(bad_pem)?;
    if all.is_empty() { Err("it holds no certificate in PEM form".into()) } else { Ok(all) }
}

/// In PEM or DER form. A PEM file may have none, since certificates often share the lists' folder.
pub fn read_revocation_lists(file: &Path) -> Result<Vec<CertificateRevocationListDer<'static>>, String> {
    let bytes = read(file, MAX_LIST_SIZE)?;
    if memmem::find(&bytes, b"-----BEGIN").is_none() {
        return Ok(vec![bytes.into()]);
    }
    CertificateRevocationListDer::pem_slice_iter(&bytes).collect::<Result<_, _>>().map_err(bad_pem)
}

pub fn read_key(file: &Path, passphrase: Option<&str>) -> Result<PrivateKeyDer<'static>, String> {
    let text = read(file, MAX_FILE_SIZE)?;
    if let Some((key, passphrase)) = EncryptedKey::find(&String::from_utf8_lossy(&text)).zip(passphrase) {
        return Ok(key.decrypt(passphrase)?);
    }
    PrivateKeyDer::from_pem_slice(&text).map_err(|error| match error {
        _ if memmem::find(&text, b"ENCRYPTED").is_some() => {
            "it has a passphrase; give that in key_password, or remove it with `openssl pkey`".into()
        }
        pem::Error::NoItemsFound => "it holds no private key in PEM form".into(),
        other => bad_pem(other),
    })
}

fn read(file: &Path, max_size: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let size = File::open(file).and_then(|file| file.take(max_size + 1).read_to_end(&mut bytes));
    if size.map_err(|error| error.to_string())? as u64 > max_size {
        return Err(format!("it is larger than {:.0}", ByteSize(max_size)));
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

/// The parser's own messages quote the file, which may hold a key.
fn bad_pem(error: pem::Error) -> String {
    match error {
        pem::Error::MissingSectionEnd { .. } => "it is cut short: a BEGIN line has no END line",
        pem::Error::IllegalSectionStart { .. } => "a BEGIN line is malformed",
        _ => "the text between BEGIN and END is not base64",
    }
    .into()
}

pub fn damaged(cause: impl Display) -> String {
    format!("it holds a damaged certificate: {cause}")
}
