//! TLS for any listener: the node's certificate, the check of a client's, and what is then known of the client.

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
use tokio_rustls::rustls::{self, ClientConfig, ProtocolVersion, RootCertStore, ServerConfig, ServerConnection};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::time::Time;

use crate::client::{Encryption, PeerCertificate};

/// Several times the bundle of every public authority.
const MAX_FILE_SIZE: u64 = bytesize::MIB;

/// Where the PEM files are.
pub struct Files<'a> {
    /// The node's certificate, then any intermediates.
    pub certificate: &'a Path,
    pub key: &'a Path,
    /// The authorities that sign clients' certificates. Without them no client is asked for one.
    pub client_ca: Option<&'a Path>,
    pub client_certificate_optional: bool,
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
    config: Arc<ServerConfig>,
    file: PathBuf,
    expires: Time,
}

impl Certificates {
    /// Takes an expired certificate too, since a node that has run with one must be able to start again.
    pub fn load(files: &Files<'_>) -> Result<Self, Error> {
        let blame = |role, file: &Path, reason: String| Error { role, file: file.into(), reason };
        let bad_certificate = |reason| blame("certificate", files.certificate, reason);
        let bad_key = |reason| blame("key", files.key, reason);

        let provider = provider();
        let (chain, expires) = read_chain(files.certificate).map_err(bad_certificate)?;
        let key = read_key(files.key).map_err(bad_key)?;
        let clients = match files.client_ca {
            Some(file) => verifier(file, files.client_certificate_optional, provider.clone())
                .map_err(|reason| blame("client authority", file, reason))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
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

    pub fn check_expiry(&self) -> Result<(), Error> {
        check_expiry(self.expires).map_err(|reason| Error { role: "certificate", file: self.file.clone(), reason })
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

    /// When the node's own certificate does.
    pub fn expires(&self) -> SystemTime {
        self.0.read().expires.to_system_time()
    }

    /// Runs the handshake. The caller bounds how long it may take.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, socket: S) -> io::Result<(TlsStream<S>, Encryption)> {
        let acceptor = TlsAcceptor::from(self.0.read().config.clone());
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
        builder.with_client_auth_cert(chain, read_key(key)?).map_err(|error| error.to_string())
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

fn check_expiry(expires: Time) -> Result<(), String> {
    if expires.to_system_time() < SystemTime::now() { Err(format!("it expired at {expires}")) } else { Ok(()) }
}

/// At least one.
fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(&read(file)?).collect::<Result<_, _>>().map_err(bad_pem)?;
    if all.is_empty() { Err("it holds no certificate in PEM form".into()) } else { Ok(all) }
}

fn read_key(file: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let text = read(file)?;
    PrivateKeyDer::from_pem_slice(&text).map_err(|error| match error {
        _ if memchr::memmem::find(&text, b"ENCRYPTED").is_some() => {
            "it has a passphrase; remove that with `openssl pkey`".into()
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
