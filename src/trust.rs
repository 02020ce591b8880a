//! The way to a cluster's port, for nodes and for `leveretctl`, and who is let in there.
//!
//! The cookie is stretched into a key pair, and each end of a TLS 1.3 connection must prove that it has the private
//! key. So the cookie is never sent, and there are no certificates to look after.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::rustls::client::AlwaysResolvesClientRawPublicKeys;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::AlwaysResolvesServerRawPublicKeys;
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::flavor::CookieSource;

const DEFAULT_PORT: u16 = 25672;
const MAX_COOKIE: u64 = 4096;
/// Anyone who can connect sees the public key, so each guess at the cookie is made to cost something.
const STRETCH: NonZeroU32 = NonZeroU32::new(20_000).unwrap();
/// What PKCS #8 puts before an Ed25519 seed (RFC 8410).
const KEY_PREFIX: [u8; 16] = [0x30, 0x2E, 2, 1, 0, 0x30, 5, 6, 3, 0x2B, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// rustls would read one record at most with each system call.
const READ_SIZE: usize = 64 * 1024;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Duplex for T {}

/// A connection to a cluster's port whose other end has the cookie.
pub type Stream = Box<dyn Duplex>;

/// How a node reaches the others.
pub trait Dial: Send + Sync {
    fn dial<'a>(&'a self, address: &'a str, caller: &'a str, purpose: Purpose) -> BoxFuture<'a, io::Result<Stream>>;
}

/// `HOST:PORT`, from that or from `NAME@HOST`, `NAME@HOST:PORT` or `HOST`.
pub fn address_of(node: &str) -> String {
    let host = node.rsplit_once('@').map_or(node, |(_, host)| host);
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port { host.into() } else { format!("{host}:{DEFAULT_PORT}") }
}

/// The cluster's secret.
pub struct Cookie(String);

impl Cookie {
    pub const FILE: &str = "cookie";

    /// It makes no file.
    pub fn of(source: &CookieSource) -> io::Result<Self> {
        match source {
            CookieSource::Text(text) => Self::new(text),
            CookieSource::File(path) => Self::read(path),
        }
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        let (file, mut text) = (File::open(path)?, String::new());
        if file.metadata()?.mode() & 0o077 != 0 {
            return Err(io::Error::other("others than its owner have access to it; run chmod 600 on it"));
        }
        file.take(MAX_COOKIE + 1).read_to_string(&mut text)?;
        Self::new(&text)
    }

    fn new(text: &str) -> io::Result<Self> {
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(io::Error::other("it is empty")),
            _ if text.len() as u64 > MAX_COOKIE => Err(io::Error::other(format!("it has over {MAX_COOKIE} bytes"))),
            secret => Ok(Self(secret.into())),
        }
    }

    pub fn read_or_make_file(path: &Path) -> io::Result<Self> {
        let directory = path.parent().unwrap_or(path);
        if fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            let (mut random, mut file) = ([0; 32], tempfile::NamedTempFile::new_in(directory)?);
            getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
            writeln!(file, "{}", BASE64_URL_SAFE_NO_PAD.encode(random))?;
            // Before it has its name, or a power cut could leave an empty one.
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(directory)?.sync_all()?;
        }
        Self::read(path)
    }

    pub fn is_guessable(&self) -> bool {
        self.0.len() < 20
    }
}

/// What a connection to the cluster's port is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Peer,
    /// The admin API, as the node's owner has it.
    Operator,
}

impl Purpose {
    fn protocol(self) -> Vec<u8> {
        match self {
            Self::Peer => b"leveret-peer".into(),
            Self::Operator => b"http/1.1".into(),
        }
    }
}

#[derive(Clone)]
pub struct Trust {
    acceptor: TlsAcceptor,
    client: ClientConfig,
}

impl Trust {
    pub fn new(cookie: &Cookie) -> Result<Self, rustls::Error> {
        let mut seed = [0; 32];
        ring::pbkdf2::derive(
            ring::pbkdf2::PBKDF2_HMAC_SHA256,
            STRETCH,
            b"leveret cluster",
            cookie.0.as_bytes(),
            &mut seed,
        );
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
        let mut provider = rustls::crypto::ring::default_provider();
        // It matches the strength of the keys, and takes less CPU than the default with 256 bits.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
        let provider = Arc::new(provider);
        let key = provider
            .key_provider
            .load_private_key(PrivatePkcs8KeyDer::from([&KEY_PREFIX[..], &seed].concat()).into())?;
        let public = key.public_key().ok_or(rustls::Error::General("the key has no public half".into()))?.to_vec();
        let own = Arc::new(CertifiedKey::new(vec![public.clone().into()], key));
        let same = Arc::new(SameKey(public, provider.signature_verification_algorithms));

        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(same.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own.clone())));
        server.alpn_protocols = [Purpose::Peer, Purpose::Operator].map(Purpose::protocol).into();
        server.send_tls13_tickets = 0;
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(same)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own)));
        Ok(Self { acceptor: Arc::new(server).into(), client })
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, Purpose)> {
        socket.set_nodelay(true)?;
        let stream = self.acceptor.accept(BufReader::with_capacity(READ_SIZE, socket)).await?;
        let is_peer = stream.get_ref().1.alpn_protocol() == Some(&Purpose::Peer.protocol());
        Ok((Box::new(stream), if is_peer { Purpose::Peer } else { Purpose::Operator }))
    }

    /// `caller` goes in the clear as the server's name, so that a proxy or a capture can tell who is dialling.
    pub async fn dial(&self, address: &str, caller: &str, purpose: Purpose) -> io::Result<Stream> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let name = ServerName::try_from(caller.replace('@', ".")).unwrap_or(socket.peer_addr()?.ip().into());
        let mut config = self.client.clone();
        config.alpn_protocols = vec![purpose.protocol()];
        let stream = TlsConnector::from(Arc::new(config))
            .connect(name, BufReader::with_capacity(READ_SIZE, socket))
            .await
            .map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => io::Error::other("it has another cookie"),
                _ => error,
            })?;
        Ok(Box::new(stream))
    }
}

impl Dial for Trust {
    fn dial<'a>(&'a self, address: &'a str, caller: &'a str, purpose: Purpose) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(Trust::dial(self, address, caller, purpose))
    }
}

/// Accepts a peer whose public key is this one, once it has signed the handshake.
#[derive(Debug)]
struct SameKey(Vec<u8>, WebPkiSupportedAlgorithms);

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl SameKey {
    fn check(&self, key: &CertificateDer<'_>) -> Result<(), rustls::Error> {
        if **key == *self.0 { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// The two verifiers' traits have these in common.
macro_rules! signatures {
    () => {
        fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Signed {
            verify_tls13_signature_with_raw_key(message, &self.0.as_slice().into(), signed, &self.1)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    signatures!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    signatures!();
}
