//! A listener that is bound, and not yet served.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use tokio::net::{TcpListener, TcpSocket};

use crate::admin::{self, ListenerPlugin};

/// Connections that the kernel holds until they are accepted: enough for a fleet that reconnects at once.
const BACKLOG: u32 = 4096;

pub struct Socket {
    pub listener: TcpListener,
    pub protocol: Protocol,
    address: SocketAddr,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Amqp,
    Amqps,
    Mqtt,
    Mqtts,
    WebMqtt,
    WebMqtts,
    Stomp,
    Stomps,
    WebStomp,
    WebStomps,
    Stream,
    StreamTls,
    Http,
    Https,
    Metrics,
    MetricsTls,
    Cluster,
}

impl Protocol {
    /// For the log, and as `rabbitmqctl status` has it.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Amqp => ("AMQP", "amqp"),
            Self::Amqps => ("AMQPS", "amqp/ssl"),
            Self::Mqtt => ("MQTT", "mqtt"),
            Self::Mqtts => ("MQTT over TLS", "mqtt/ssl"),
            Self::WebMqtt => ("MQTT over WebSocket", "http/web-mqtt"),
            Self::WebMqtts => ("MQTT over secure WebSocket", "https/web-mqtt"),
            Self::Stomp => ("STOMP", "stomp"),
            Self::Stomps => ("STOMP over TLS", "stomp/ssl"),
            Self::WebStomp => ("STOMP over WebSocket", "http/web-stomp"),
            Self::WebStomps => ("STOMP over secure WebSocket", "https/web-stomp"),
            Self::Stream => ("streams", "stream"),
            Self::StreamTls => ("streams over TLS", "stream/ssl"),
            Self::Http => ("HTTP", "http"),
            Self::Https => ("HTTPS", "https"),
            Self::Metrics => ("metrics", "http/prometheus"),
            Self::MetricsTls => ("metrics over TLS", "https/prometheus"),
            Self::Cluster => ("other nodes", "clustering"),
        }
    }

    pub fn is_tls(self) -> bool {
        matches!(
            self,
            Self::Amqps
                | Self::Mqtts
                | Self::WebMqtts
                | Self::Stomps
                | Self::WebStomps
                | Self::StreamTls
                | Self::Https
                | Self::MetricsTls
        )
    }

    pub fn plugin(self) -> Option<ListenerPlugin> {
        match self {
            Self::Amqp | Self::Amqps | Self::Cluster => None,
            Self::Mqtt | Self::Mqtts => Some(ListenerPlugin::Mqtt),
            Self::WebMqtt | Self::WebMqtts => Some(ListenerPlugin::WebMqtt),
            Self::Stomp | Self::Stomps => Some(ListenerPlugin::Stomp),
            Self::WebStomp | Self::WebStomps => Some(ListenerPlugin::WebStomp),
            Self::Stream | Self::StreamTls => Some(ListenerPlugin::Stream),
            Self::Http | Self::Https => Some(ListenerPlugin::Management),
            Self::Metrics | Self::MetricsTls => Some(ListenerPlugin::Prometheus),
        }
    }
}

impl Socket {
    pub fn bind(protocol: Protocol, address: SocketAddr) -> anyhow::Result<Self> {
        let is_everywhere = address.ip() == Ipv6Addr::UNSPECIFIED;
        let listen = |address: SocketAddr| {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            if address.ip() == Ipv6Addr::UNSPECIFIED {
                // Whatever the system's default is.
                rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
            }
            socket.bind(address)?;
            io::Result::Ok(Self { address: socket.local_addr()?, listener: socket.listen(BACKLOG)?, protocol })
        };
        let bound = listen(address).or_else(|error| match error.raw_os_error() {
            // The system has no IPv6.
            Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL) if is_everywhere => {
                listen((Ipv4Addr::UNSPECIFIED, address.port()).into())
            }
            _ => Err(error),
        });
        bound.with_context(|| format!("cannot listen for {} on {address}", protocol.names().0))
    }

    pub fn announce(&self) -> admin::Listener {
        let ((title, protocol), address) = (self.protocol.names(), self.address);
        tracing::info!(%address, "listening for {title}");
        admin::Listener { protocol, address, tls: self.protocol.is_tls(), plugin: self.protocol.plugin() }
    }
}
