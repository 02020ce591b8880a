//! A connection with one session, through fe2o3-amqp.

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::{Data, Header, Message};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use tokio::net::TcpStream;

use crate::support::*;

pub struct Peer {
    pub session: SessionHandle<()>,
    pub connection: ConnectionHandle<()>,
    links: u32,
}

/// Fails the test instead of waiting for ever.
pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("the broker is silent")
}

pub fn durable(body: impl Into<Vec<u8>>) -> Message<Data> {
    Message::builder().header(Header { durable: true, ..Header::default() }).data(body.into()).build()
}

impl Peer {
    pub async fn connect(broker: &Broker) -> Self {
        Self::log_in(broker, "guest", "guest", "/").await.unwrap()
    }

    pub async fn log_in(broker: &Broker, user: &str, password: &str, vhost: &str) -> Result<Self, String> {
        let (socket, hostname) = (TcpStream::connect(broker.address).await.unwrap(), format!("vhost:{vhost}"));
        socket.set_nodelay(true).unwrap();
        let login = SaslProfile::Plain { username: user.into(), password: password.into() };
        let builder = Connection::builder().container_id("test").hostname(hostname.as_str()).sasl_profile(login);
        let mut connection = in_time(builder.open_with_stream(socket)).await.map_err(|error| format!("{error:?}"))?;
        let session = in_time(Session::begin(&mut connection)).await.map_err(|error| format!("{error:?}"))?;
        Ok(Self { session, connection, links: 0 })
    }

    pub fn link_name(&mut self) -> String {
        self.links += 1;
        format!("link-{}", self.links)
    }

    pub async fn sender(&mut self, address: &str) -> Sender {
        let name = self.link_name();
        in_time(Sender::attach(&mut self.session, name, address)).await.unwrap()
    }

    /// It keeps its credit topped up, and accepts nothing by itself.
    pub async fn receiver(&mut self, address: &str) -> Receiver {
        let link = Receiver::builder().name(self.link_name()).source(address).auto_accept(false);
        in_time(link.attach(&mut self.session)).await.unwrap()
    }
}
