//! A certificate of one's own, with its key.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};
use x509_cert::time::Time;

use super::crypto::{USABLE_KEYS, provider};
use super::files::{Error, blame, damaged, read_certificates, read_key};

#[derive(Debug)]
pub struct Identity {
    pub resolver: Arc<SingleCertAndKey>,
    pub expires: Time,
    role: &'static str,
    file: PathBuf,
}

impl Identity {
    /// Intermediates that the certificate's file lacks are taken from `authorities`.
    pub fn load(
        role: &'static str,
        [file, key_file]: [&Path; 2],
        key_password: Option<&str>,
        authorities: Vec<CertificateDer<'static>>,
    ) -> Result<Self, Error> {
        let (bad_certificate, bad_key) = (blame(role, file), blame("key", key_file));
        let mut chain = read_certificates(file).map_err(&bad_certificate)?;
        let own = Certificate::from_der(&chain[0]).map_err(|cause| bad_certificate(damaged(cause)))?;
        let key = read_key(key_file, key_password).map_err(&bad_key)?;
        let key = provider().key_provider.load_private_key(key).map_err(|_| {
            bad_key(format!("it is not {USABLE_KEYS}; make such a key, and have the certificate issued again"))
        })?;
        // rustls would compare them too, but only for X.509 v3. Whether v1 will do is for the peer to say.
        let certified = own.tbs_certificate().subject_public_key_info().to_der().unwrap_or_default();
        if key.public_key().is_some_and(|public| public.as_ref() != certified.as_slice()) {
            return Err(bad_key(format!("it does not belong to the first certificate in {}", file.display())));
        }
        complete(&mut chain, authorities);
        let resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
        Ok(Self { resolver, expires: own.tbs_certificate().validity().not_after, role, file: file.into() })
    }

    pub fn check_expiry(&self) -> Result<(), Error> {
        if self.expires.to_system_time() < SystemTime::now() {
            return Err(blame(self.role, &self.file)(format!("it expired at {}", self.expires)));
        }
        Ok(())
    }
}

/// Adds the intermediates that lead from the chain to its root. A peer has the root itself.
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
