//! A listener's check of its clients' certificates.

use std::cmp::Reverse;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::server::{ClientCertVerifierBuilder, VerifierBuilderError, WebPkiClientVerifier};
use tokio_rustls::rustls::{
    self, CertRevocationListError, CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme,
};
use x509_cert::crl::CertificateList;
use x509_cert::der::Decode;

use super::crypto::provider;
use super::explain;
use super::files::{self, Error, blame, damaged, read_certificates, read_revocation_lists};
use super::trusted::Trusted;

const LIST: &str = "revocation list";
const PINS: &str = "pinned certificates";

/// Whose certificates a listener takes. With neither authorities nor pins, no client is asked for one.
#[derive(Clone, Debug)]
pub struct ClientTrust {
    pub authorities: Option<PathBuf>,
    /// Each of these two is a file or a folder, and is read again when it changes.
    pub pinned: Option<PathBuf>,
    pub revocation_lists: Option<PathBuf>,
    pub revocation_check: RevocationCheck,
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RevocationCheck {
    /// The client's certificate and its intermediates each need a list that is current.
    #[default]
    Chain,
    /// Only the client's own does.
    Peer,
    /// Whatever lists there are count, even those that are out of date.
    BestEffort,
}

/// Tells whether a file has changed.
#[derive(Debug, PartialEq)]
pub struct Stamp {
    file: PathBuf,
    inode: u64,
    size: u64,
    modified: Option<SystemTime>,
}

impl ClientTrust {
    pub(super) fn is_watched(&self) -> bool {
        self.pinned.is_some() || self.revocation_lists.is_some()
    }

    pub(super) fn stamps(&self) -> Vec<Stamp> {
        let stamp = |file: PathBuf| {
            let found = fs::metadata(&file).ok()?;
            Some(Stamp { file, inode: found.ino(), size: found.len(), modified: found.modified().ok() })
        };
        let watched = self.pinned.iter().chain(&self.revocation_lists);
        watched.flat_map(|path| files::list(path).unwrap_or_default()).filter_map(stamp).collect()
    }

    pub(super) fn read_authorities(&self) -> Result<Trusted, Error> {
        let mut trusted = Trusted::default();
        if let Some(file) = &self.authorities {
            let add = |all: Vec<_>| all.iter().try_for_each(|der| trusted.add(der)).map_err(damaged);
            read_certificates(file).and_then(add).map_err(blame("client authority", file))?;
        }
        Ok(trusted)
    }

    /// Reads the pins and the revocation lists.
    pub(super) fn verifier(&self, mut trusted: Trusted) -> Result<Arc<dyn ClientCertVerifier>, Error> {
        if self.authorities.is_none() && self.pinned.is_none() {
            return Ok(WebPkiClientVerifier::no_client_auth());
        }
        if let Some(path) = &self.pinned {
            for file in files::list(path).map_err(blame(PINS, path))? {
                read_certificates(&file).map_err(blame(PINS, &file))?.iter().for_each(|der| trusted.pin(der));
            }
        }
        let builder = WebPkiClientVerifier::builder_with_provider(trusted.authorities.clone().into(), provider());
        let by_authority = match &self.revocation_lists {
            Some(path) => Some(self.with_revocation(builder, path)?),
            // It fails only if there is no authority.
            None => builder.build().ok(),
        };
        // Some clients show no certificate unless its issuer is among these, or there are none.
        let hints = if trusted.has_pins() { Vec::new() } else { trusted.authorities.subjects() };
        Ok(Arc::new(Verifier { trusted, by_authority, hints, is_optional: self.is_optional }))
    }

    fn with_revocation(
        &self,
        builder: ClientCertVerifierBuilder,
        path: &Path,
    ) -> Result<Arc<dyn ClientCertVerifier>, Error> {
        let mut lists = Vec::new();
        for file in files::list(path).map_err(blame(LIST, path))? {
            let found = read_revocation_lists(&file).map_err(blame(LIST, &file))?;
            // Built for each file, so that an error can name it.
            builder.clone().with_crls(found.clone()).build().map_err(|error| blame(LIST, &file)(bad_list(error)))?;
            lists.extend(found);
        }
        // Without any list, rustls would check nothing.
        if lists.is_empty() && (self.revocation_check != RevocationCheck::BestEffort || path.is_file()) {
            return Err(blame(LIST, path)("it holds no revocation list"));
        }
        // rustls takes an issuer's first list, and a folder may still have the older ones.
        lists.sort_by_cached_key(|list| Reverse(issued(list)));
        let builder = match self.revocation_check {
            RevocationCheck::Chain => builder.enforce_revocation_expiration(),
            RevocationCheck::Peer => builder.enforce_revocation_expiration().only_check_end_entity_revocation(),
            RevocationCheck::BestEffort => builder.allow_unknown_revocation_status(),
        };
        builder.with_crls(lists).build().map_err(|error| blame(LIST, path)(bad_list(error)))
    }
}

/// Its time, and for lists of the same second its length.
fn issued(der: &CertificateRevocationListDer<'_>) -> Option<(SystemTime, usize)> {
    let list: CertificateList = CertificateList::from_der(der).ok()?;
    Some((list.tbs_cert_list.this_update.to_system_time(), der.len()))
}

fn bad_list(error: VerifierBuilderError) -> String {
    use CertRevocationListError::{UnsupportedDeltaCrl, UnsupportedIndirectCrl};
    match error {
        VerifierBuilderError::InvalidCrl(UnsupportedDeltaCrl | UnsupportedIndirectCrl) => {
            "it is a delta or an indirect list; use the issuer's own full list".into()
        }
        VerifierBuilderError::InvalidCrl(cause) => format!(
            "it is not a list of version 2 in PEM or DER form ({cause:?}); `openssl ca` makes version 2 if its \
             config has a crlnumber"
        ),
        _ => "client_ca holds no authority that it could apply to".into(),
    }
}

#[derive(Debug)]
struct Verifier {
    trusted: Trusted,
    by_authority: Option<Arc<dyn ClientCertVerifier>>,
    hints: Vec<DistinguishedName>,
    is_optional: bool,
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        !self.is_optional
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        explain::remember(own, intermediates);
        let verified = match &self.by_authority {
            Some(verifier) => verifier.verify_client_cert(own, intermediates, now),
            None => Err(CertificateError::UnknownIssuer.into()),
        };
        match verified {
            Ok(_) | Err(rustls::Error::InvalidCertificate(CertificateError::Revoked)) => verified,
            Err(error) => {
                self.trusted.check_pinned(own, now).unwrap_or(Err(error)).map(|()| ClientCertVerified::assertion())
            }
        }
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
