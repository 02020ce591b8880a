//! Hands the clients of a listener to the protocol that they speak.

use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::{CancellationToken, DropGuard};

use super::socket::Protocol;
use crate::admin::{Listener, ListenerPlugin};
use crate::broker::StreamAddresses;
use crate::client::{Anonymous, Connections, Limits};
use crate::config::{Config, Secret};
use crate::protocol::{amqp, amqp_port, amqp10, mqtt, stomp, stream};
use crate::transport::{self, Accepted};

/// What the connections of each protocol share, made anew at each start of the app.
pub struct Protocols {
    connections: Arc<Connections>,
    amqp: Arc<amqp10::Settings>,
    stomp: Arc<stomp::Settings>,
    stream: Arc<stream::Settings>,
    /// Started with its first listener.
    mqtt: (mqtt::Settings, OnceLock<Arc<mqtt::Shared>>),
    /// MQTT's sessions expire for as long as the app runs, whichever listeners are switched off meanwhile.
    running: DropGuard,
}

impl Protocols {
    pub fn new(config: &Config, connections: &Arc<Connections>) -> Self {
        Self {
            connections: connections.clone(),
            amqp: amqp10_settings(config).into(),
            stomp: stomp_settings(config).into(),
            stream: stream_settings(config).into(),
            mqtt: (mqtt_settings(config), OnceLock::new()),
            running: CancellationToken::new().drop_guard(),
        }
    }

    pub async fn listen(
        self: Arc<Self>,
        listener: tokio::net::TcpListener,
        protocol: Protocol,
        settings: transport::Settings,
        stop: CancellationToken,
    ) {
        match protocol {
            Protocol::Amqp | Protocol::Amqps => {
                let serve = move |client: Accepted, stop| {
                    amqp_port::serve(client, self.connections.clone(), self.amqp.clone(), stop)
                };
                transport::listen(listener, settings, stop, serve).await;
            }

            Protocol::Mqtt | Protocol::Mqtts | Protocol::WebMqtt | Protocol::WebMqtts => {
                let start =
                    || mqtt::Shared::start(&self.connections, self.mqtt.0.clone(), self.running.token().clone());
                let shared = self.mqtt.1.get_or_init(start).clone();
                let serve = move |client, stop| mqtt::serve(client, self.connections.clone(), shared.clone(), stop);
                transport::listen(listener, settings, stop, serve).await;
            }

            Protocol::Stomp | Protocol::Stomps | Protocol::WebStomp | Protocol::WebStomps => {
                let serve =
                    move |client, stop| stomp::serve(client, self.connections.clone(), self.stomp.clone(), stop);
                transport::listen(listener, settings, stop, serve).await;
            }

            Protocol::Stream | Protocol::StreamTls => {
                let serve =
                    move |client, stop| stream::serve(client, self.connections.clone(), self.stream.clone(), stop);
                transport::listen(listener, settings, stop, serve).await;
            }

            Protocol::Http | Protocol::Https | Protocol::Metrics | Protocol::MetricsTls | Protocol::Cluster => {}
        }
    }
}

fn amqp10_settings(config: &Config) -> amqp10::Settings {
    amqp10::Settings {
        common: amqp_settings(config).into(),
        vhost: config.default_vhost.clone(),
        max_sessions: config.amqp.session_max_per_connection,
        max_links: config.amqp.link_max_per_session,
    }
}

/// STOMP clients are held to the limits of `[amqp]`.
fn stomp_settings(config: &Config) -> stomp::Settings {
    let amqp = amqp_settings(config);
    stomp::Settings {
        server: match amqp.identify_as_rabbitmq {
            true => format!("RabbitMQ/{}", amqp::RABBITMQ_VERSION),
            false => concat!("leveret/", env!("CARGO_PKG_VERSION")).into(),
        },
        vhost: config.stomp.vhost.clone(),
        anonymous: anonymous(&config.stomp.anonymous_user, &config.stomp.anonymous_pass),
        certificate_login: config.stomp.certificate_login,
        handshake_timeout: amqp.handshake_timeout,
        max_message_size: amqp.max_message_size,
        // A connection's open transactions count as one.
        limits: Limits { max_connection_memory: amqp.max_transaction_size, ..amqp.limits() },
    }
}

fn stream_settings(config: &Config) -> stream::Settings {
    let (frame_max, heartbeat) = (config.stream.frame_max, config.stream.heartbeat.as_secs() as u32);
    stream::Settings { common: amqp_settings(config), frame_max, heartbeat }
}

/// Unless the settings say otherwise, the first listener of each kind is advertised as it is bound.
pub fn stream_addresses(config: &Config, listeners: &[Listener]) -> StreamAddresses {
    let advertised = |tls, host: Option<&String>, port: Option<u16>| {
        let listener = listeners.iter().find(|one| one.plugin == Some(ListenerPlugin::Stream) && one.tls == tls)?;
        let host = host.cloned().unwrap_or_else(|| match (listener.address.ip(), config.node_name.split_once('@')) {
            (ip, _) if ip == Ipv4Addr::LOCALHOST => "localhost".into(),
            (ip, _) if !ip.is_unspecified() => ip.to_string(),
            (_, Some((_, host))) => host.into(),
            (_, None) => rustix::system::uname().nodename().to_string_lossy().into(),
        });
        Some((host, port.unwrap_or(listener.address.port())))
    };
    let (stream, host) = (&config.stream, config.stream.advertised_host.as_ref());
    StreamAddresses {
        plain: advertised(false, host, stream.advertised_port),
        tls: advertised(true, stream.advertised_tls_host.as_ref().or(host), stream.advertised_tls_port),
    }
}

pub fn mqtt_settings(Config { amqp, mqtt, .. }: &Config) -> mqtt::Settings {
    mqtt::Settings {
        vhost: mqtt.vhost.clone(),
        anonymous: mqtt.allow_anonymous.then(|| anonymous(&mqtt.anonymous_user, &mqtt.anonymous_pass)),
        certificate_login: mqtt.certificate_login,
        certificate_client_id: mqtt.certificate_client_id,
        max_session_expiry: mqtt.max_session_expiry.map_or(u32::MAX, |longest| longest.as_secs_f64().ceil() as u32),
        max_inflight: mqtt.max_inflight,
        max_retained_size: mqtt.max_retained_size,
        max_message_size: amqp.max_message_size,
        handshake_timeout: amqp.handshake_timeout,
    }
}

fn anonymous(user: &str, password: &Secret) -> Anonymous {
    Anonymous { user: user.into(), password: password.reveal().into() }
}

pub fn amqp_settings(config: &Config) -> amqp::Settings {
    let amqp = &config.amqp;
    amqp::Settings {
        identify_as_rabbitmq: amqp.identify_as_rabbitmq,
        logins: amqp::Logins {
            mechanisms: amqp.mechanisms.clone(),
            certificate: amqp.certificate_login,
            anonymous: anonymous(&amqp.anonymous_user, &amqp.anonymous_pass),
        },
        heartbeat: amqp.heartbeat,
        handshake_timeout: amqp.handshake_timeout,
        consumer_timeout: amqp.consumer_timeout,
        channel_max: amqp.channel_max,
        frame_max: amqp.frame_max,
        max_message_size: amqp.max_message_size,
        max_transaction_size: amqp.max_transaction_size,
        max_connection_memory: amqp.max_connection_memory,
        consumer_max_per_channel: amqp.consumer_max_per_channel.unwrap_or(usize::MAX),
    }
}
