//! The sections `[tls]` and `[https]`.

use std::path::PathBuf;

use serde::Deserialize;

use super::values::{self, ClientCertificate, Secret};
use crate::tls::{ClientTrust, Files, RevocationCheck, Version};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [tls] or [https] section")]
pub struct Tls {
    #[serde(deserialize_with = "values::optional_path")]
    pub certificate: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional_path")]
    pub key: Option<PathBuf>,
    pub key_password: Option<Secret>,
    #[serde(deserialize_with = "values::optional_path")]
    pub ca: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional_path")]
    pub client_ca: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional_path")]
    pub pinned_clients: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional_path")]
    pub crl: Option<PathBuf>,
    #[serde(deserialize_with = "values::revocation_check")]
    pub crl_check: Option<RevocationCheck>,
    /// With `client_ca` or `pinned_clients`, `None` means required.
    #[serde(deserialize_with = "values::client_certificate")]
    pub client_certificate: Option<ClientCertificate>,
    #[serde(deserialize_with = "values::tls_version")]
    pub min_version: Version,
}

impl Tls {
    /// `None` if the section has no certificate.
    pub fn files(&self) -> Option<Files<'_>> {
        Some(Files {
            certificate: self.certificate.as_deref()?,
            key: self.key.as_deref()?,
            key_password: self.key_password.as_ref().map(Secret::reveal),
            ca: self.ca.as_deref(),
            clients: ClientTrust {
                authorities: self.client_ca.clone(),
                pinned: self.pinned_clients.clone(),
                revocation_lists: self.crl.clone(),
                revocation_check: self.crl_check.unwrap_or_default(),
                is_optional: self.client_certificate == Some(ClientCertificate::Optional),
            },
            min_version: self.min_version,
        })
    }

    pub(super) fn asks_for_certificates(&self) -> bool {
        self.client_ca.is_some() || self.pinned_clients.is_some()
    }

    /// A key that is set, and another that it needs and that is not.
    pub(super) fn unmet_need(&self) -> Option<[&'static str; 2]> {
        let (certificate, key) = (("certificate", self.certificate.is_some()), ("key", self.key.is_some()));
        let (client_ca, crl) = (("client_ca", self.client_ca.is_some()), ("crl", self.crl.is_some()));
        let needs = [
            (certificate, key),
            (key, certificate),
            (("key_password", self.key_password.is_some()), key),
            (("ca", self.ca.is_some()), certificate),
            (client_ca, certificate),
            (("pinned_clients", self.pinned_clients.is_some()), certificate),
            (crl, client_ca),
            (("crl_check", self.crl_check.is_some()), crl),
            (("client_certificate", self.client_certificate.is_some()), (client_ca.0, self.asks_for_certificates())),
            (("min_version", self.min_version != Version::default()), certificate),
        ];
        needs.into_iter().find(|&((_, set), (_, present))| set && !present).map(|((key, _), (needed, _))| [key, needed])
    }

    pub(super) fn paths(&mut self) -> [&mut Option<PathBuf>; 6] {
        [
            &mut self.certificate,
            &mut self.key,
            &mut self.ca,
            &mut self.client_ca,
            &mut self.pinned_clients,
            &mut self.crl,
        ]
    }
}
