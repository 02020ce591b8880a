//! The sections of the protocols that are off until they are asked for.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Deserialize;

use super::values::{self, Secret};
use crate::tls::CertificateName;

const WS_PATH: &str = "/ws";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [mqtt] section")]
pub struct Mqtt {
    #[serde(deserialize_with = "values::addresses")]
    pub listen: Vec<SocketAddr>,
    #[serde(deserialize_with = "values::addresses")]
    pub tls_listen: Vec<SocketAddr>,
    #[serde(deserialize_with = "values::addresses")]
    pub ws_listen: Vec<SocketAddr>,
    #[serde(deserialize_with = "values::addresses")]
    pub wss_listen: Vec<SocketAddr>,
    pub proxy_protocol: bool,
    pub ws_proxy_protocol: bool,
    #[serde(deserialize_with = "values::url_path")]
    pub ws_path: String,
    #[serde(deserialize_with = "values::name")]
    pub vhost: String,
    #[serde(deserialize_with = "values::name")]
    pub exchange: String,
    pub allow_anonymous: bool,
    #[serde(deserialize_with = "values::name")]
    pub anonymous_user: String,
    pub anonymous_pass: Secret,
    #[serde(deserialize_with = "values::optional_certificate_name")]
    pub certificate_login: Option<CertificateName>,
    #[serde(deserialize_with = "values::optional_certificate_name")]
    pub certificate_client_id: Option<CertificateName>,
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
            listen: Vec::new(),
            tls_listen: Vec::new(),
            ws_listen: Vec::new(),
            wss_listen: Vec::new(),
            proxy_protocol: false,
            ws_proxy_protocol: false,
            ws_path: WS_PATH.into(),
            vhost: "/".into(),
            exchange: "amq.topic".into(),
            allow_anonymous: true,
            anonymous_user: "guest".into(),
            anonymous_pass: Secret("guest".into()),
            certificate_login: None,
            certificate_client_id: None,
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

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [stomp] section")]
pub struct Stomp {
    #[serde(deserialize_with = "values::addresses")]
    pub listen: Vec<SocketAddr>,
    #[serde(deserialize_with = "values::addresses")]
    pub tls_listen: Vec<SocketAddr>,
    #[serde(deserialize_with = "values::addresses")]
    pub ws_listen: Vec<SocketAddr>,
    #[serde(deserialize_with = "values::addresses")]
    pub wss_listen: Vec<SocketAddr>,
    pub proxy_protocol: bool,
    pub ws_proxy_protocol: bool,
    #[serde(deserialize_with = "values::url_path")]
    pub ws_path: String,
    #[serde(deserialize_with = "values::name")]
    pub vhost: String,
    #[serde(deserialize_with = "values::name")]
    pub anonymous_user: String,
    pub anonymous_pass: Secret,
    #[serde(deserialize_with = "values::optional_certificate_name")]
    pub certificate_login: Option<CertificateName>,
}

impl Default for Stomp {
    fn default() -> Self {
        Self {
            listen: Vec::new(),
            tls_listen: Vec::new(),
            ws_listen: Vec::new(),
            wss_listen: Vec::new(),
            proxy_protocol: false,
            ws_proxy_protocol: false,
            ws_path: WS_PATH.into(),
            vhost: "/".into(),
            anonymous_user: "guest".into(),
            anonymous_pass: Secret("guest".into()),
            certificate_login: None,
        }
    }
}

impl Stomp {
    pub const PORT: u16 = 61613;
    pub const WS_PORT: u16 = 15674;
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [stream] section")]
pub struct Stream {
    #[serde(deserialize_with = "values::addresses")]
    pub listen: Vec<SocketAddr>,
    #[serde(deserialize_with = "values::addresses")]
    pub tls_listen: Vec<SocketAddr>,
    pub proxy_protocol: bool,
    #[serde(deserialize_with = "values::optional_host")]
    pub advertised_host: Option<String>,
    #[serde(deserialize_with = "values::optional_port")]
    pub advertised_port: Option<u16>,
    #[serde(deserialize_with = "values::optional_host")]
    pub advertised_tls_host: Option<String>,
    #[serde(deserialize_with = "values::optional_port")]
    pub advertised_tls_port: Option<u16>,
    #[serde(deserialize_with = "values::size::<_, _, 4096, { 512 * bytesize::MIB }>")]
    pub frame_max: u32,
    #[serde(deserialize_with = "values::heartbeat")]
    pub heartbeat: Duration,
}

impl Default for Stream {
    fn default() -> Self {
        Self {
            listen: Vec::new(),
            tls_listen: Vec::new(),
            proxy_protocol: false,
            advertised_host: None,
            advertised_port: None,
            advertised_tls_host: None,
            advertised_tls_port: None,
            frame_max: 1 << 20,
            heartbeat: Duration::from_secs(60),
        }
    }
}

impl Stream {
    pub const PORT: u16 = 5552;
}
