//! TLS for the connections that leveret opens.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, SignatureScheme};

use super::crypto::{Version, provider};
use super::explain::{self, Peer};
use super::files::{Error, blame, read_certificates};
use super::identity::Identity;
use super::trusted::Trusted;

/// Whom a client trusts, and what it shows.
#[derive(Default)]
pub struct Dialing<'a> {
    /// `None` for the system's. A server's own certificate in this file pins it.
    pub authorities: Option<&'a Path>,
    /// The file of a certificate, and that of its key.
    pub identity: Option<[&'a Path; 2]>,
    pub key_password: Option<&'a str>,
    pub min_version: Version,
    pub check: Check,
}

/// How much of a server's certificate is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Check {
    #[default]
    Everything,
    /// Not the host's name.
    Authority,
    Nothing,
}

impl Dialing<'_> {
    /// Reads the files, so it blocks.
    pub fn connector(&self) -> Result<TlsConnector, Error> {
        let authorities = match self.authorities {
            Some(file) => read_certificates(file).map_err(blame("authority", file))?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut trusted = Trusted::default();
        // A system's bundle may hold a few that cannot be used.
        authorities.iter().for_each(|der| _ = trusted.add(der));
        let builder = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(self.min_version.and_newer())
            .expect("ring has cipher suites for both versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { trusted, check: self.check }));
        let Some(files) = self.identity else { return Ok(Arc::new(builder.with_no_client_auth()).into()) };
        let identity = Identity::load("client certificate", files, self.key_password, authorities)?;
        identity.check_expiry()?;
        Ok(Arc::new(builder.with_client_cert_resolver(identity.resolver)).into())
    }
}

/// For `leveretctl`. The file `identity` holds a certificate and its key.
pub fn connector(authorities: &Path, identity: Option<&Path>) -> Result<TlsConnector, Error> {
    let identity = identity.map(|file| [file, file]);
    Dialing { authorities: Some(authorities), identity, ..Dialing::default() }.connector()
}

/// Runs the handshake. Its errors, and the stream's, name the cause and the remedy.
pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    connector: &TlsConnector,
    name: ServerName<'static>,
    socket: S,
) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<S>> {
    explain::handshake(Peer::Server, connector.connect(name, socket)).await.map(Explained)
}

/// In TLS 1.3 a server refuses a client's certificate after the handshake, so the first read tells of it.
struct Explained<S>(TlsStream<S>);

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Explained<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, into).map_err(|error| explain::error(Peer::Server, error, &[]))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Explained<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

#[derive(Debug)]
struct Verifier {
    trusted: Trusted,
    check: Check,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        explain::remember(own, intermediates);
        let by_authority = || {
            let (parsed, Trusted { authorities, algorithms, .. }) = (ParsedCertificate::try_from(own)?, &self.trusted);
            verify_server_cert_signed_by_trust_anchor(&parsed, authorities, intermediates, now, algorithms.all)?;
            if self.check == Check::Everything { verify_server_name(&parsed, name) } else { Ok(()) }
        };
        if self.check != Check::Nothing {
            self.trusted.check_pinned(own, now).unwrap_or_else(by_authority)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.trusted.verify_tls12(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.trusted.verify_tls13(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trusted.schemes()
    }
}
