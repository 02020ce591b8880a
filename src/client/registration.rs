//! A connection's entry in the registry, which it keeps until it leaves or this is dropped.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::registry::{ChannelRecord, Client, Connection, Connections};
use super::session::Session;
use crate::broker::{ClientCounts, Vhost};
use crate::events::Class;
use crate::exception::Exception;

pub struct Registration {
    connections: Arc<Connections>,
    vhost: Arc<Vhost>,
    pub connection: Arc<Connection>,
}

impl Registration {
    pub fn new(
        session: &Session,
        name_for_limits: Option<String>,
        client: Client,
        stop: CancellationToken,
        elsewhere: ClientCounts,
    ) -> Result<Self, Exception> {
        let user = (session.user(), session.backend());
        let mut connection = Connection::new(session.id, user, &session.vhost.name, client, stop);
        connection.name_for_limits = name_for_limits;
        let connection = Arc::new(connection);
        session.connections.add(&session.vhost, &connection, elsewhere, || session.check_admitted())?;
        session.broker.events.announce(|| connection.opened());
        Ok(Self { connections: session.connections.clone(), vhost: session.vhost.clone(), connection })
    }

    pub fn open_channel(&self, number: u16, elsewhere: u64) -> Result<Arc<Mutex<ChannelRecord>>, Exception> {
        let record = self.connections.add_channel(&self.connection, number, elsewhere)?;
        self.connections.broker.events.announce(|| self.connection.channel_event("channel.created", number));
        Ok(record)
    }

    pub fn close_channel(&self, number: u16) {
        self.close_channels(|other| other == number);
    }

    fn close_channels(&self, chosen: impl Fn(u16) -> bool) {
        for number in self.connections.remove_channels(&self.vhost, &self.connection, chosen) {
            self.connections.broker.events.announce(|| self.connection.channel_event("channel.closed", number));
        }
    }

    /// A closing connection leaves at once, so that it counts against no limit while its socket lingers.
    pub fn leave(&self) {
        self.close_channels(|_| true);
        if self.connections.remove(&self.connection) {
            self.connections.broker.events.record(Class::Connections, self.connection.closed());
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.leave();
    }
}
