//! A private key with a passphrase: PKCS #8, or the older form with a `DEK-Info` line that OpenSSL 1 writes.

use aes::{Aes128, Aes192, Aes256};
use base64::prelude::{BASE64_STANDARD, Engine};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use des::TdesEde3;
use md5::{Digest, Md5};
use pkcs8::EncryptedPrivateKeyInfoRef;
use pkcs8::der::{AnyRef, Decode};
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

const WRONG: &str = "the passphrase is wrong";
const UNKNOWN_CIPHER: &str = "its cipher is not AES or 3DES; encrypt it anew with `openssl pkey -aes256`";

pub struct EncryptedKey<'a> {
    label: &'a str,
    /// The cipher's name and its initial vector, in the older form.
    cipher: Option<&'a str>,
    base64: String,
}

impl<'a> EncryptedKey<'a> {
    /// `None` if the first key in the PEM text has no passphrase.
    pub fn find(text: &'a str) -> Option<Self> {
        let mut lines = text.lines().map(str::trim);
        let label = lines.find_map(|line| line.strip_prefix("-----BEGIN ")?.strip_suffix(" PRIVATE KEY-----"))?;
        let section = lines.take_while(|line| !line.starts_with("-----END"));
        let (headers, body): (Vec<_>, Vec<_>) = section.partition(|line| line.contains(':'));
        let cipher = headers.into_iter().find_map(|line| line.strip_prefix("DEK-Info:")).map(str::trim);
        (label == "ENCRYPTED" || cipher.is_some()).then(|| Self { label, cipher, base64: body.concat() })
    }

    pub fn decrypt(&self, passphrase: &str) -> Result<PrivateKeyDer<'static>, &'static str> {
        let mut bytes =
            BASE64_STANDARD.decode(&self.base64).map_err(|_| "the text between BEGIN and END is not base64")?;
        let Some(cipher) = self.cipher else {
            let info = EncryptedPrivateKeyInfoRef::from_der(&bytes).map_err(|_| UNKNOWN_CIPHER)?;
            info.encryption_algorithm.pbes2().ok_or(UNKNOWN_CIPHER)?;
            return Ok(PrivateKeyDer::Pkcs8(info.decrypt(passphrase).map_err(|_| WRONG)?.as_bytes().to_vec().into()));
        };
        let (name, vector) = cipher.split_once(',').ok_or(UNKNOWN_CIPHER)?;
        let byte = |at: usize| u8::from_str_radix(vector.get(at..at + 2)?, 16).ok();
        let vector: Vec<_> = (0..vector.len()).step_by(2).map(byte).collect::<Option<_>>().ok_or(UNKNOWN_CIPHER)?;
        let decrypt = match name {
            "AES-128-CBC" => decrypt_older::<Aes128>,
            "AES-192-CBC" => decrypt_older::<Aes192>,
            "AES-256-CBC" => decrypt_older::<Aes256>,
            "DES-EDE3-CBC" => decrypt_older::<TdesEde3>,
            _ => return Err(UNKNOWN_CIPHER),
        };
        // One wrong passphrase in 256 leaves valid padding.
        let plain =
            decrypt(passphrase, &vector, &mut bytes).filter(|plain| AnyRef::from_der(plain).is_ok()).ok_or(WRONG)?;
        Ok(if self.label == "EC" { PrivateKeyDer::Sec1(plain.into()) } else { PrivateKeyDer::Pkcs1(plain.into()) })
    }
}

/// The key is OpenSSL's `EVP_BytesToKey`: a chain of MD5 digests, salted with the start of the vector.
fn decrypt_older<C: BlockCipherDecrypt + KeyInit>(
    passphrase: &str,
    vector: &[u8],
    bytes: &mut [u8],
) -> Option<Vec<u8>> {
    let salt = vector.get(..8)?;
    let digest = |before: &[u8]| Md5::new().chain_update(before).chain_update(passphrase).chain_update(salt).finalize();
    let first = digest(&[]);
    let key = [first, digest(&first)].concat();
    let cipher = cbc::Decryptor::<C>::new_from_slices(key.get(..C::key_size())?, vector).ok()?;
    cipher.decrypt_padded::<Pkcs7>(bytes).ok().map(Vec::from)
}
