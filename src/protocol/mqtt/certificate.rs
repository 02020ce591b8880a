//! What a client's certificate decides: its user, its vhost and its id.

use rmqtt_codec::v5::Connect;

use super::Settings;
use super::fault::{Fault, Reason};
use crate::broker::{Broker, Definition, Key};
use crate::tls::Encryption;

/// The global parameter that maps the names in certificates to vhosts.
const VHOSTS: &str = "mqtt_default_vhosts";

#[derive(Default)]
pub struct Certified {
    /// Only for a client that gives neither a user name nor a password.
    pub user: Option<String>,
    pub vhost: Option<String>,
}

impl Certified {
    /// Refuses a client id that is not the certificate's.
    pub fn new(
        broker: &Broker,
        settings: &Settings,
        connect: &Connect,
        tls: Option<&Encryption>,
    ) -> Result<Self, Fault> {
        let Some(certificate) = tls.and_then(|tls| tls.certificate.as_ref()) else { return Ok(Self::default()) };
        if let Some(id) = settings.certificate_client_id.and_then(|which| certificate.name(which))
            && id != &*connect.client_id
        {
            return Err(Reason::BadClientId.because(format_args!("the client id must be '{id:.255}', as certified")));
        }
        let Some(name) = settings.certificate_login.and_then(|which| certificate.name(which)) else {
            return Ok(Self::default());
        };
        let vhost = match broker.definition(&Key::GlobalParameter(VHOSTS.into())) {
            Some(Definition::GlobalParameter { value, .. }) => value[name].as_str().map(Into::into),
            _ => None,
        };
        Ok(Self { user: (connect.username.is_none() && connect.password.is_none()).then(|| name.into()), vhost })
    }
}
