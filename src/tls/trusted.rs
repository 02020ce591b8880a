//! The certificates that are trusted: as authorities, or pinned, which is for themselves alone.

use std::collections::HashSet;

use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage};
use x509_cert::{Certificate, Version};

use super::crypto::provider;

#[derive(Clone, Debug)]
pub struct Trusted {
    pub authorities: RootCertStore,
    pins: HashSet<Vec<u8>>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Default for Trusted {
    fn default() -> Self {
        let algorithms = provider().signature_verification_algorithms;
        Self { authorities: RootCertStore::empty(), pins: HashSet::new(), algorithms }
    }
}

impl Trusted {
    /// From a file of authorities. As with OpenSSL, a self-signed certificate may stand there for itself.
    pub fn add(&mut self, der: &CertificateDer<'_>) -> Result<(), Error> {
        // rustls would let any certificate sign others, and so let its holder take any name.
        if Certificate::from_der(der).ok().is_none_or(|certificate| is_authority(&certificate)) {
            self.authorities.add(der.clone())?;
        }
        self.pin(der);
        Ok(())
    }

    pub fn pin(&mut self, der: &CertificateDer<'_>) {
        self.pins.insert(der.to_vec());
    }

    /// Whether some peer is trusted whom none of the authorities has signed.
    pub fn has_pins(&self) -> bool {
        self.pins.len() > self.authorities.len()
    }

    /// `None` unless it is pinned. Then only its dates count.
    pub fn check_pinned(&self, der: &CertificateDer<'_>, now: UnixTime) -> Option<Result<(), Error>> {
        self.pins.contains(der.as_ref()).then(|| check_dates(&parse(der)?, now))
    }

    pub fn schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }

    /// Whether the peer has the certificate's key. rustls' own check reads only X.509 v3, and a pin may be older.
    pub fn verify_tls13(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(der)?.tbs_certificate().subject_public_key_info().to_der().map_err(bad_encoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    /// The same for TLS 1.2, where a scheme does not fix the curve.
    pub fn verify_tls12(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(der)?;
        if certificate.tbs_certificate().version() == Version::V3 {
            return crypto::verify_tls12_signature(message, der, signed, &self.algorithms);
        }
        let (key, mut kind) = (certificate.tbs_certificate().subject_public_key_info(), Vec::new());
        key.algorithm.encode_value(&mut kind).map_err(bad_encoding)?;
        let verifies = |algorithm: &&dyn SignatureVerificationAlgorithm| {
            algorithm.public_key_alg_id().as_ref() == kind.as_slice()
                && algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signed.signature()).is_ok()
        };
        let of_scheme = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        match of_scheme.is_some_and(|(_, algorithms)| algorithms.iter().any(verifies)) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }
}

/// By OpenSSL's rule.
pub fn is_authority(certificate: &Certificate) -> bool {
    let fields = certificate.tbs_certificate();
    match (fields.get_extension::<BasicConstraints>(), fields.get_extension::<KeyUsage>()) {
        (Ok(Some((_, constraints))), _) => constraints.ca,
        (_, Ok(Some((_, usage)))) => usage.key_cert_sign(),
        _ => fields.version() == Version::V1 && fields.subject() == fields.issuer(),
    }
}

pub fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
    let validity = certificate.tbs_certificate().validity();
    let [not_before, not_after] =
        [validity.not_before, validity.not_after].map(|time| UnixTime::since_unix_epoch(time.to_unix_duration()));
    if now < not_before {
        Err(CertificateError::NotValidYetContext { time: now, not_before }.into())
    } else if now > not_after {
        Err(CertificateError::ExpiredContext { time: now, not_after }.into())
    } else {
        Ok(())
    }
}

pub fn parse(der: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(der).map_err(bad_encoding)
}

fn bad_encoding(_: x509_cert::der::Error) -> Error {
    CertificateError::BadEncoding.into()
}
