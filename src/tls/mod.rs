//! TLS for any listener: the node's certificate, the check of a client's, and what is then known of the client.

mod encrypted_key;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::RwLock;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{self, ClientConfig, ProtocolVersion, RootCertStore, ServerConfig, ServerConnection};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::time::Time;

use crate::client::{Encryption, PeerCertificate};
use encrypted_key::EncryptedKey;

/// Several times the bundle of every public authority.
const MAX_FILE_SIZE: u64 = bytesize::MIB;

/// Where the PEM files are.
pub struct Files<'a> {
    /// The node's certificate, then any intermediates.
    pub certificate: &'a Path,
    pub key: &'a Path,
    pub key_password: Option<&'a str>,
    /// Intermediates that `certificate` lacks are taken from here, and from `client_ca`.
    pub ca: Option<&'a Path>,
    /// The authorities that sign clients' certificates. Without them no client is asked for one.
    pub client_ca: Option<&'a Path>,
    pub client_certificate_optional: bool,
    pub min_version: Version,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Version {
    #[default]
    Tls12,
    Tls13,
}

/// Browsers and messaging clients may be shown different certificates, and be asked for their own or not.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Messaging,
    /// All that speaks HTTP, WebSockets too.
    Web,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {file} as the TLS {role}: {reason}")]
pub struct Error {
    role: &'static str,
    file: PathBuf,
    reason: String,
}

/// Certificates that have been read and checked.
#[derive(Debug)]
pub struct Certificates {
    messaging: Identity,
    web: Identity,
}

#[derive(Clone, Debug)]
struct Identity {
    config: Arc<ServerConfig>,
    file: PathBuf,
    expires: Time,
}

impl Certificates {
    /// Either stands in for the other. It takes an expired certificate too, since a node that has run with one must be
    /// able to start again.
    pub fn load(messaging: Option<Files<'_>>, web: Option<Files<'_>>) -> Result<Option<Self>, Error> {
        let (messaging, web) = (messaging.map(Identity::load).transpose()?, web.map(Identity::load).transpose()?);
        let both = messaging.clone().or(web.clone()).zip(web.or(messaging));
        Ok(both.map(|(messaging, web)| Self { messaging, web }))
    }

    pub fn check_expiry(&self) -> Result<(), Error> {
        let Identity { file, expires, .. } = self.first_to_expire();
        check_expiry(*expires).map_err(|reason| Error { role: "certificate", file: file.clone(), reason })
    }

    fn first_to_expire(&self) -> &Identity {
        std::cmp::min_by_key(&self.messaging, &self.web, |identity| identity.expires.to_system_time())
    }
}

impl Identity {
    fn load(files: Files<'_>) -> Result<Self, Error> {
        let blame = |role, file: &Path, reason: String| Error { role, file: file.into(), reason };
        let bad_certificate = |reason| blame("certificate", files.certificate, reason);
        let bad_key = |reason| blame("key", files.key, reason);

        let provider = provider();
        let (mut chain, expires) = read_chain(files.certificate).map_err(bad_certificate)?;
        let key = read_key(files.key, files.key_password).map_err(bad_key)?;
        let clients = match files.client_ca {
            Some(file) => verifier(file, files.client_certificate_optional, provider.clone())
                .map_err(|reason| blame("client authority", file, reason))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut authorities = Vec::new();
        for file in files.ca.into_iter().chain(files.client_ca) {
            authorities.extend(read_certificates(file).map_err(|reason| blame("authority", file, reason))?);
        }
        complete(&mut chain, authorities);
        let only_newest = [&TLS13];
        let versions = if files.min_version == Version::Tls13 { &only_newest[..] } else { rustls::DEFAULT_VERSIONS };
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .and_then(|builder| builder.with_client_cert_verifier(clients).with_single_cert(chain, key));
        let file = files.certificate.into();
        config.map(|config| Self { config: Arc::new(config), file, expires }).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                bad_key(format!("it does not belong to the first certificate in {}", files.certificate.display()))
            }
            rustls::Error::InvalidCertificate(cause) => bad_certificate(format!("it is not valid X.509 v3: {cause}")),
            _ => bad_key("it is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519".into()),
        })
    }
}

/// What a node's TLS listeners share.
#[derive(Debug)]
pub struct Acceptor(RwLock<Certificates>);

impl Acceptor {
    pub fn new(certificates: Certificates) -> Self {
        Self(RwLock::new(certificates))
    }

    /// Open connections go on. No earlier session can be resumed, so every new client is checked anew.
    pub fn replace(&self, certificates: Certificates) {
        *self.0.write() = certificates;
    }

    /// When the first of the node's own certificates does.
    pub fn expires(&self) -> SystemTime {
        self.0.read().first_to_expire().expires.to_system_time()
    }

    /// Runs the handshake. The caller bounds how long it may take.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        audience: Audience,
    ) -> io::Result<(TlsStream<S>, Encryption)> {
        let acceptor = TlsAcceptor::from(match audience {
            Audience::Messaging => self.0.read().messaging.config.clone(),
            Audience::Web => self.0.read().web.config.clone(),
        });
        let stream = acceptor.accept(socket).await?;
        let encryption = describe(stream.get_ref().1).map_err(io::Error::other)?;
        Ok((stream, encryption))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// For `leveretctl`. The file `identity` holds a certificate and its key.
pub fn connector(authorities: &Path, identity: Option<&Path>) -> Result<TlsConnector, Error> {
    connector_with_key(authorities, identity.map(|file| [file, file]))
}

/// The `identity` is the file of a certificate, and that of its key.
pub fn connector_with_key(authorities: &Path, identity: Option<[&Path; 2]>) -> Result<TlsConnector, Error> {
    let bad_authority = |reason| Error { role: "authority", file: authorities.into(), reason };
    let mut trusted = RootCertStore::empty();
    // A system's bundle may hold a few that cannot be used.
    trusted.add_parsable_certificates(read_certificates(authorities).map_err(bad_authority)?);
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| bad_authority(error.to_string()))?.with_root_certificates(trusted);
    let Some([file, key]) = identity else { return Ok(Arc::new(builder.with_no_client_auth()).into()) };
    let identify = || {
        let (chain, expires) = read_chain(file)?;
        check_expiry(expires)?;
        builder.with_client_auth_cert(chain, read_key(key, None)?).map_err(|error| error.to_string())
    };
    let config = identify().map_err(|reason| Error { role: "client certificate", file: file.into(), reason })?;
    Ok(Arc::new(config).into())
}

/// Those that a node accepts.
pub fn cipher_suites() -> Vec<&'static str> {
    provider().cipher_suites.iter().filter_map(|suite| suite.suite().as_str()).collect()
}

fn describe(connection: &ServerConnection) -> x509_cert::der::Result<Encryption> {
    let version = if connection.protocol_version() == Some(ProtocolVersion::TLSv1_2) { "tlsv1.2" } else { "tlsv1.3" };
    let cipher = connection.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str()).unwrap_or_default();
    let certificate = connection.peer_certificates().and_then(<[_]>::first).map(describe_peer).transpose()?;
    Ok(Encryption { version, cipher, certificate })
}

fn describe_peer(der: &CertificateDer<'_>) -> x509_cert::der::Result<PeerCertificate> {
    let certificate = Certificate::from_der(der)?;
    let fields = certificate.tbs_certificate();
    let (subject, validity) = (fields.subject(), fields.validity());
    // With two names, the authority may have vouched for only one of them.
    let unambiguous = subject.iter().filter(|part| part.oid == COMMON_NAME).count() == 1;
    Ok(PeerCertificate {
        common_name: subject.common_name().ok().flatten().filter(|_| unambiguous).map(String::from),
        subject: subject.to_string(),
        issuer: fields.issuer().to_string(),
        validity: format!("{} - {}", validity.not_before, validity.not_after),
    })
}

fn verifier(file: &Path, optional: bool, provider: Arc<CryptoProvider>) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let mut authorities = RootCertStore::empty();
    read_certificates(file)?.into_iter().try_for_each(|der| authorities.add(der)).map_err(damaged)?;
    let builder = WebPkiClientVerifier::builder_with_provider(authorities.into(), provider);
    if optional { builder.allow_unauthenticated() } else { builder }.build().map_err(damaged)
}

/// With the time at which its first expires.
fn read_chain(file: &Path) -> Result<(Vec<CertificateDer<'static>>, Time), String> {
    let chain = read_certificates(file)?;
    let own = Certificate::from_der(&chain[0]).map_err(damaged)?;
    let expires = own.tbs_certificate().validity().not_after;
    Ok((chain, expires))
}

/// Adds the intermediates that lead from the chain to its root. A client has the root itself.
fn complete(chain: &mut Vec<CertificateDer<'static>>, mut authorities: Vec<CertificateDer<'static>>) {
    let mut index = 0;
    while let Some(signed) = chain.get(index).and_then(|der| Certificate::from_der(der).ok()) {
        let is_issuer = |der: &mut CertificateDer<'_>| {
            Certificate::from_der(der).is_ok_and(|candidate| {
                let fields = candidate.tbs_certificate();
                fields.subject() == signed.tbs_certificate().issuer() && fields.subject() != fields.issuer()
            })
        };
        for issuer in authorities.extract_if(.., is_issuer) {
            if !chain.contains(&issuer) {
                chain.push(issuer);
            }
        }
        index += 1;
    }
}

fn check_expiry(expires: Time) -> Result<(), String> {
    if expires.to_system_time() < SystemTime::now() { Err(format!("it expired at {expires}")) } else { Ok(()) }
}

/// At least one.
fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(&read(file)?).collect::<Result<_, _>>().map_err(bad_pem)?;
    if all.is_empty() { Err("it holds no certificate in PEM form".into()) } else { Ok(all) }
}

fn read_key(file: &Path, passphrase: Option<&str>) -> Result<PrivateKeyDer<'static>, String> {
    let text = read(file)?;
    if let Some((key, passphrase)) = EncryptedKey::find(&String::from_utf8_lossy(&text)).zip(passphrase) {
        return Ok(key.decrypt(passphrase)?);
    }
    PrivateKeyDer::from_pem_slice(&text).map_err(|error| match error {
        _ if memchr::memmem::find(&text, b"ENCRYPTED").is_some() => {
            "it has a passphrase; give that in key_password, or remove it with `openssl pkey`".into()
        }
        pem::Error::NoItemsFound => "it holds no private key in PEM form".into(),
        other => bad_pem(other),
    })
}

fn read(file: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let size = File::open(file).and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes));
    if size.map_err(|error| error.to_string())? as u64 > MAX_FILE_SIZE {
        return Err("it is larger than 1 MiB".into());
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

fn damaged(cause: impl Display) -> String {
    format!("it holds a damaged certificate: {cause}")
}
