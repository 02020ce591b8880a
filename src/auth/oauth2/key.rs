//! A key that checks signatures, read from PEM or from a JWK.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use serde::Deserialize;
use serde_json::Value;
use tokio_rustls::rustls::pki_types::pem::{PemObject, SectionKind};
use x509_cert::Certificate;
use x509_cert::der::asn1::{ObjectIdentifier, UintRef};
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::der::{self, Decode};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

/// `none` is not among them.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Algorithm {
    // The aliases are what UAA calls them in its keys.
    #[serde(alias = "HMACSHA256")]
    Hs256,
    #[serde(alias = "HMACSHA384")]
    Hs384,
    #[serde(alias = "HMACSHA512")]
    Hs512,
    #[serde(alias = "SHA256withRSA")]
    Rs256,
    Rs384,
    #[serde(alias = "SHA512withRSA")]
    Rs512,
    Ps256,
    Ps384,
    Ps512,
    Es256,
    Es384,
    #[serde(rename = "EdDSA", alias = "Ed25519")]
    EdDsa,
}

#[derive(Clone)]
pub struct Key {
    material: Material,
    /// The only one that it is for, if its JWK names one.
    algorithm: Option<Algorithm>,
}

#[derive(Clone)]
enum Material {
    Shared(Vec<u8>),
    Rsa { modulus: Vec<u8>, exponent: Vec<u8> },
    P256(Vec<u8>),
    P384(Vec<u8>),
    Ed25519(Vec<u8>),
}

/// What a curve's point starts with if it has both coordinates.
const UNCOMPRESSED: u8 = 4;
const KINDS: &str = "only RSA, P-256, P-384, Ed25519 and shared keys are supported";

/// No error quotes the key, which may be a secret.
impl Key {
    /// From a public key or a certificate in PEM, or from a JWK. Of a JWK set, it is the key with this `id`.
    pub fn parse(text: &str, id: &str) -> Result<Self, String> {
        if !text.trim_start().starts_with('{') {
            return Ok(Self { material: from_pem(text)?, algorithm: None });
        }
        let json: Value = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        match json["keys"].as_array() {
            Some(set) => {
                Self::from_jwk(set.iter().find(|jwk| jwk["kid"] == id).ok_or("the set has no key with that id")?)
            }
            None => Self::from_jwk(&json),
        }
    }

    /// Anyone can download a provider's keys, and so could sign with a secret among them (OpenID Connect Discovery, 3).
    pub fn from_published(jwk: &Value) -> Result<Self, String> {
        let key = Self::from_jwk(jwk)?;
        if matches!(key.material, Material::Shared(_)) || jwk.get("d").is_some() {
            return Err("the provider publishes its secret, so anyone could sign with it".into());
        }
        Ok(key)
    }

    fn from_jwk(jwk: &Value) -> Result<Self, String> {
        let text = |name: &str| jwk[name].as_str().ok_or_else(|| format!("the JWK lacks '{name}'"));
        // Some providers pad their values, or use the other alphabet.
        let bytes = |name: &str| {
            let encoded = text(name)?.trim_end_matches('=').replace('+', "-").replace('/', "_");
            BASE64_URL_SAFE_NO_PAD.decode(encoded).map_err(|_| format!("the JWK's '{name}' is not base64"))
        };
        let point = || Ok::<_, String>([vec![UNCOMPRESSED], bytes("x")?, bytes("y")?].concat());
        let may_verify = jwk["key_ops"].as_array().is_none_or(|uses| uses.iter().any(|one| one == "verify"));
        if !may_verify || jwk["use"].as_str().is_some_and(|purpose| purpose != "sig") {
            return Err("the JWK is not for signatures".into());
        }
        let material = match (text("kty")?, jwk["crv"].as_str()) {
            ("oct", _) => shared(bytes("k")?)?,
            ("MAC", _) => shared(text("value")?.into())?,
            ("RSA", _) => rsa(&bytes("n")?, &bytes("e")?)?,
            ("EC", Some("P-256")) => Material::P256(point()?),
            ("EC", Some("P-384")) => Material::P384(point()?),
            ("OKP", Some("Ed25519")) => Material::Ed25519(bytes("x")?),
            _ => return Err(KINDS.into()),
        };
        let algorithm = Option::deserialize(&jwk["alg"]).map_err(|_| "the JWK's algorithm is not supported")?;
        Ok(Self { material, algorithm })
    }

    /// How many bytes a shared secret should have (RFC 7518, 3.2), if it has fewer. Where neither the key nor the list
    /// of `allowed` algorithms names its hash, that is taken for the shortest.
    pub fn wanted_length(&self, allowed: Option<&[Algorithm]>) -> Option<usize> {
        let Material::Shared(secret) = &self.material else { return None };
        let algorithms =
            if self.algorithm.is_some() { self.algorithm.as_slice() } else { allowed.unwrap_or(&[Algorithm::Hs256]) };
        let lengths = algorithms.iter().filter_map(|algorithm| match algorithm {
            Algorithm::Hs256 => Some(32),
            Algorithm::Hs384 => Some(48),
            Algorithm::Hs512 => Some(64),
            _ => None,
        });
        lengths.max().filter(|&length| secret.len() < length)
    }

    /// The key's kind decides which algorithms it takes, so a public key never serves as a shared secret.
    pub fn verify(&self, algorithm: Algorithm, signed: &[u8], signature: &[u8]) -> Result<(), &'static str> {
        use Algorithm::*;
        const MISMATCH: &str = "the token's algorithm is not that of its key";
        let by_curve = |curve: &'static dyn VerificationAlgorithm, point: &[u8]| {
            UnparsedPublicKey::new(curve, point).verify(signed, signature)
        };
        let outcome = match (&self.material, algorithm) {
            _ if self.algorithm.is_some_and(|own| own != algorithm) => return Err(MISMATCH),
            (Material::Shared(secret), _) => {
                let hash = match algorithm {
                    Hs256 => hmac::HMAC_SHA256,
                    Hs384 => hmac::HMAC_SHA384,
                    Hs512 => hmac::HMAC_SHA512,
                    _ => return Err(MISMATCH),
                };
                hmac::verify(&hmac::Key::new(hash, secret), signed, signature)
            }
            (Material::Rsa { modulus, exponent }, _) => {
                let padding = match algorithm {
                    Rs256 => &signature::RSA_PKCS1_2048_8192_SHA256,
                    Rs384 => &signature::RSA_PKCS1_2048_8192_SHA384,
                    Rs512 => &signature::RSA_PKCS1_2048_8192_SHA512,
                    Ps256 => &signature::RSA_PSS_2048_8192_SHA256,
                    Ps384 => &signature::RSA_PSS_2048_8192_SHA384,
                    Ps512 => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return Err(MISMATCH),
                };
                RsaPublicKeyComponents { n: modulus, e: exponent }.verify(padding, signed, signature)
            }
            (Material::P256(point), Es256) => by_curve(&signature::ECDSA_P256_SHA256_FIXED, point),
            (Material::P384(point), Es384) => by_curve(&signature::ECDSA_P384_SHA384_FIXED, point),
            (Material::Ed25519(point), EdDsa) => by_curve(&signature::ED25519, point),
            _ => return Err(MISMATCH),
        };
        outcome.map_err(|_| "the token's signature is wrong")
    }
}

fn shared(secret: Vec<u8>) -> Result<Material, String> {
    if secret.is_empty() { Err("the shared key is empty".into()) } else { Ok(Material::Shared(secret)) }
}

fn rsa(modulus: &[u8], exponent: &[u8]) -> Result<Material, String> {
    let [modulus, exponent] =
        [modulus, exponent].map(|number| Vec::from_iter(number.iter().copied().skip_while(|&byte| byte == 0)));
    match modulus.len() * 8 {
        2048..=8192 => Ok(Material::Rsa { modulus, exponent }),
        bits => Err(format!("an RSA key must have 2048 to 8192 bits, and this has {bits}")),
    }
}

fn from_pem(text: &str) -> Result<Material, String> {
    // The parser does not know the label of a bare RSA key, and finds no section that is indented.
    let is_bare_rsa = text.contains("BEGIN RSA PUBLIC KEY");
    let text = Vec::from_iter(text.lines().map(str::trim)).join("\n").replace(" RSA PUBLIC KEY", " PUBLIC KEY");
    let mut sections = <(SectionKind, Vec<u8>)>::pem_slice_iter(text.as_bytes()).map_while(Result::ok);
    match sections.find(|(kind, _)| matches!(kind, SectionKind::PublicKey | SectionKind::Certificate)) {
        Some((SectionKind::Certificate, bytes)) => {
            from_key_info(Certificate::from_der(&bytes).map_err(damaged)?.tbs_certificate().subject_public_key_info())
        }
        Some((_, bytes)) if is_bare_rsa => from_pkcs1(&bytes),
        Some((_, bytes)) => from_key_info(&SubjectPublicKeyInfoOwned::from_der(&bytes).map_err(damaged)?),
        None if text.contains("PRIVATE KEY") => {
            Err("it is a private key; `openssl pkey -pubout` gives the public one".into())
        }
        None => Err("it is no public key or certificate in PEM form, and no JWK".into()),
    }
}

fn from_key_info(info: &SubjectPublicKeyInfoOwned) -> Result<Material, String> {
    let bytes = info.subject_public_key.raw_bytes();
    let curve = info.algorithm.parameters.as_ref().and_then(|any| any.decode_as::<ObjectIdentifier>().ok());
    match (info.algorithm.oid, curve) {
        (rfc5912::RSA_ENCRYPTION, _) => from_pkcs1(bytes),
        (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_256_R_1)) => Ok(Material::P256(bytes.into())),
        (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_384_R_1)) => Ok(Material::P384(bytes.into())),
        (rfc8410::ID_ED_25519, _) => Ok(Material::Ed25519(bytes.into())),
        _ => Err(KINDS.into()),
    }
}

fn from_pkcs1(bytes: &[u8]) -> Result<Material, String> {
    match &Vec::<UintRef<'_>>::from_der(bytes).map_err(damaged)?[..] {
        [modulus, exponent] => rsa(modulus.as_bytes(), exponent.as_bytes()),
        _ => Err("it is no RSA public key".into()),
    }
}

fn damaged(cause: der::Error) -> String {
    format!("it is damaged: {cause}")
}
