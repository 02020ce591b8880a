//! Says why a handshake has failed, and what to do about it.
//!
//! rustls refuses several kinds of certificate that OpenSSL takes, and its errors do not tell them apart.

use std::cell::RefCell;
use std::io;
use std::time::{Duration, UNIX_EPOCH};

use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::{AlertDescription, CertificateError, Error};
use x509_cert::der::Decode;
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::{Certificate, Version};

use super::crypto::USABLE_KEYS;
use super::peer::{alternative_names, distinguished_name};
use super::trusted::is_authority;

/// No longer chain is verified.
const MAX_CHAIN: usize = 8;
/// The DER of an RSA public key of 2048 bits has 270 bytes, or a few less with a small exponent.
const SHORTEST_RSA_KEY: usize = 268;
const WEAK_SIGNATURES: [ObjectIdentifier; 3] = [
    rfc5912::MD_5_WITH_RSA_ENCRYPTION,
    rfc5912::SHA_1_WITH_RSA_ENCRYPTION,
    ObjectIdentifier::new_unwrap("1.2.840.10045.4.1"),
];

tokio::task_local! {
    /// What the peer has shown. rustls keeps nothing of a refused certificate, and an error of our own from the
    /// verifier would change the alert that the peer is sent.
    static SHOWN: RefCell<Vec<CertificateDer<'static>>>;
}

/// Who is at the other end.
#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Client,
    Server,
}

impl Peer {
    fn name(self) -> &'static str {
        if self == Self::Client { "client" } else { "server" }
    }

    fn authorities(self) -> &'static str {
        if self == Self::Client { "client_ca" } else { "the CA file" }
    }

    fn pin(self) -> &'static str {
        if self == Self::Client { "pin it in pinned_clients" } else { "pin it by putting it in the CA file" }
    }
}

/// For a verifier to call.
pub fn remember(own: &CertificateDer<'_>, intermediates: &[CertificateDer<'_>]) {
    let chain = [own].into_iter().chain(intermediates).take(MAX_CHAIN).map(|der| der.clone().into_owned());
    _ = SHOWN.try_with(|shown| shown.replace(chain.collect()));
}

pub async fn handshake<T>(peer: Peer, handshake: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let explained = async { handshake.await.map_err(|failure| error(peer, failure, &SHOWN.with(RefCell::take))) };
    SHOWN.scope(RefCell::default(), explained).await
}

/// rustls' own words follow in brackets, for those who search for them.
pub fn error(peer: Peer, failure: io::Error, shown: &[CertificateDer<'_>]) -> io::Error {
    let Some(inner) = failure.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) else { return failure };
    let chain = Vec::from_iter(shown.iter().map_while(|der| Certificate::from_der(der).ok()));
    match explain(peer, inner, &chain) {
        Some(text) => io::Error::new(failure.kind(), format!("{text} ({:.160})", inner.to_string())),
        None => failure,
    }
}

fn explain(peer: Peer, error: &Error, chain: &[Certificate]) -> Option<String> {
    let who = peer.name();
    Some(match error {
        Error::InvalidCertificate(cause) => {
            let subject = chain.first().map(|own| distinguished_name(own.tbs_certificate().subject()));
            let subject = subject.map(|subject| format!(" '{subject:.255}'")).unwrap_or_default();
            format!("the {who}'s certificate{subject} {}", refusal(peer, cause, chain)?)
        }
        Error::InvalidCertRevocationList(_) => {
            "a revocation list bears an issuer's name, but is not that issuer's; replace it in crl".into()
        }
        Error::NoCertificatesPresented => format!(
            "the {who} has shown no certificate. One with a key other than {USABLE_KEYS}, such as P-521, is never \
             sent, and some clients send none whose issuer is not in client_ca"
        ),
        Error::PeerIncompatible(_) => format!(
            "the {who} shares no version, cipher suite or signature algorithm with leveret; it needs TLS 1.2 or 1.3 \
             as min_version allows, ECDHE, and AES-GCM or ChaCha20"
        ),
        Error::InvalidMessage(_) => format!("the {who} does not speak TLS; check the port and the scheme"),
        Error::AlertReceived(alert) => format!("the {who} {}", complaint(peer, *alert)?),
        _ => return None,
    })
}

/// What the peer means by an alert.
fn complaint(peer: Peer, alert: AlertDescription) -> Option<String> {
    use AlertDescription as Alert;
    Some(match alert {
        Alert::CertificateRequired => "wants a client certificate; give one with its key".into(),
        Alert::CertificateExpired => "takes our certificate to have expired; renew it".into(),
        Alert::CertificateRevoked => "takes our certificate to be revoked; have another issued".into(),
        Alert::UnknownCA | Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnsupportedCertificate => {
            "does not accept our certificate; give it that certificate's authority, or see its own log".into()
        }
        Alert::ProtocolVersion => "speaks no version of TLS that is allowed here; enable TLS 1.2 or 1.3 there".into(),
        Alert::HandshakeFailure | Alert::InsufficientSecurity if peer == Peer::Server => format!(
            "has given up the handshake. It may want a client certificate, have a key other than {USABLE_KEYS}, such \
             as P-521, or lack ECDHE with AES-GCM or ChaCha20"
        ),
        _ => return None,
    })
}

/// The rest of a sentence about the peer's certificate.
fn refusal(peer: Peer, cause: &CertificateError, chain: &[Certificate]) -> Option<String> {
    use CertificateError as Cause;
    let (authorities, pin) = (peer.authorities(), peer.pin());
    let issuer = |certificate: Option<&Certificate>| {
        certificate.map(|certificate| distinguished_name(certificate.tbs_certificate().issuer())).unwrap_or_default()
    };
    Some(match cause {
        Cause::ExpiredContext { not_after, .. } => {
            format!("or its issuer's expired at {}; renew it", moment(*not_after))
        }
        Cause::NotValidYetContext { not_before, .. } => {
            format!("is not valid before {}; check the clocks", moment(*not_before))
        }
        Cause::Revoked => "or its issuer's is revoked; have another issued".into(),
        Cause::UnknownRevocationStatus => format!(
            "cannot be checked, since there is no revocation list of '{:.255}' or of an authority above it; add it \
             to crl, or change crl_check",
            issuer(chain.first())
        ),
        Cause::ExpiredRevocationListContext { next_update, .. } => format!(
            "cannot be checked, since a revocation list is out of date from {}; put the new one in crl",
            moment(*next_update)
        ),
        Cause::NotValidForNameContext { expected, .. } => {
            let names = Vec::from_iter(alternative_names(chain.first()?).into_iter().filter_map(|(_, name)| name));
            let host = expected.to_str();
            match names.is_empty() {
                true => format!(
                    "has only a common name (CN), which does not count; have it issued with {host} in its \
                     subjectAltName, or {pin}"
                ),
                false => format!("is for {:.255}, and not for {host}; use such a name, or {pin}", names.join(", ")),
            }
        }
        Cause::InvalidPurpose | Cause::InvalidPurposeContext { .. } => {
            format!("lacks {}Auth in its extendedKeyUsage; have it issued with that, or {pin}", peer.name())
        }
        _ => match (flaw(peer, chain), cause) {
            (Some(flaw), _) => flaw,
            (None, Cause::UnknownIssuer) => format!(
                "comes from '{:.255}', which is not a trusted authority; add that and any missing intermediate to \
                 {authorities}",
                issuer(chain.last())
            ),
            (None, Cause::BadSignature) => format!(
                "has a signature that does not verify. Its authority is not the one of that name in {authorities}, \
                 or has an RSA key under 2048 bits; correct that, or {pin}"
            ),
            (
                None,
                Cause::UnsupportedSignatureAlgorithmContext { .. }
                | Cause::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            ) => format!(
                "is signed in a way that is not supported, such as by an authority with P-521, or by ECDSA with \
                 SHA-512; have it issued by one with {USABLE_KEYS} and SHA-256, or {pin}"
            ),
            (None, _) => format!("cannot be verified; have it issued again, or {pin}"),
        },
    })
}

/// What rustls refuses in a chain, whoever is trusted.
fn flaw(peer: Peer, chain: &[Certificate]) -> Option<String> {
    let (own, pin) = (chain.first()?, peer.pin());
    let fields = own.tbs_certificate();
    let is_self_signed =
        |certificate: &Certificate| certificate.tbs_certificate().subject() == certificate.tbs_certificate().issuer();
    let is_weak = |certificate: &Certificate| {
        !is_self_signed(certificate) && WEAK_SIGNATURES.contains(&certificate.signature_algorithm().oid)
    };
    Some(if let Some(key) = unusable_key(own) {
        format!("has {key}, which is not supported; replace the key by {USABLE_KEYS}")
    } else if is_self_signed(own) {
        format!("is self-signed; to trust it, {pin}")
    } else if fields.version() != Version::V3 {
        format!("is X.509 v1; have it issued with an extension such as subjectAltName, which makes it v3, or {pin}")
    } else if is_authority(own) {
        format!("is marked as an authority's (CA:TRUE); have it issued without that, or {pin}")
    } else if chain.iter().any(is_weak) {
        format!("or its issuer's is signed with SHA-1 or MD5; have it signed with SHA-256, or {pin}")
    } else {
        return None;
    })
}

fn unusable_key(certificate: &Certificate) -> Option<String> {
    let key = certificate.tbs_certificate().subject_public_key_info();
    let curve = key.algorithm.parameters.as_ref().and_then(|any| any.decode_as::<ObjectIdentifier>().ok());
    let kind = curve.unwrap_or(key.algorithm.oid);
    if kind == rfc5912::RSA_ENCRYPTION {
        (key.subject_public_key.raw_bytes().len() < SHORTEST_RSA_KEY).then(|| "an RSA key under 2048 bits".into())
    } else if kind == rfc5912::SECP_521_R_1 {
        Some("a P-521 key".into())
    } else if [rfc5912::SECP_256_R_1, rfc5912::SECP_384_R_1, rfc8410::ID_ED_25519].contains(&kind) {
        None
    } else {
        Some(format!("a key of the kind {kind}"))
    }
}

fn moment(time: UnixTime) -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()))
}
