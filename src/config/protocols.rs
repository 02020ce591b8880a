//! The sections of the protocols that are off until they are asked for.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Deserialize;

use super::values;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [mqtt] section")]
pub struct Mqtt {
    #[serde(deserialize_with = "values::listen")]
    pub listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::listen")]
    pub tls_listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::listen")]
    pub ws_listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::listen")]
    pub wss_listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::name")]
    pub vhost: String,
    pub allow_anonymous: bool,
    #[serde(deserialize_with = "values::optional_timeout")]
    pub max_session_expiry: Option<Duration>,
    #[serde(deserialize_with = "values::max_inflight")]
    pub max_inflight: u16,
    #[serde(deserialize_with = "values::size::<_, _, 0, { bytesize::TIB }>")]
    pub max_retained_size: usize,
}

impl Default for Mqtt {
    fn default() -> Self {
        Self {
            listen: None,
            tls_listen: None,
            ws_listen: None,
            wss_listen: None,
            vhost: "/".into(),
            allow_anonymous: true,
            max_session_expiry: Some(Duration::from_secs(24 * 60 * 60)),
            max_inflight: 128,
            max_retained_size: 256 << 20,
        }
    }
}

impl Mqtt {
    pub const PORT: u16 = 1883;
    pub const WS_PORT: u16 = 15675;
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [stomp] section")]
pub struct Stomp {
    #[serde(deserialize_with = "values::listen")]
    pub listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::listen")]
    pub tls_listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::listen")]
    pub ws_listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::listen")]
    pub wss_listen: Option<SocketAddr>,
}

impl Stomp {
    pub const PORT: u16 = 61613;
    pub const WS_PORT: u16 = 15674;
}
