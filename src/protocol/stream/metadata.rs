//! Where clients find a stream's leader and its replicas.

use std::collections::BTreeMap;

use super::connection::{Asker, Connection};
use crate::broker::QueueNodes;
use crate::client::OpenConnection;
use crate::wire::stream::{Code, key, put_frame};

/// In place of the leader's number.
const NO_LEADER: u16 = u16::MAX;

/// The host and port at which this node is to be dialled by a client like this one.
pub fn own_address(client: &OpenConnection) -> (String, u16) {
    let (own, info) = (client.session.broker.stream_addresses.read(), client.info());
    own.of(info.tls.is_some()).unwrap_or_else(|| (info.local.ip().to_string(), info.local.port()))
}

impl Connection {
    pub(super) fn query_metadata(&mut self, asker: Asker, streams: Vec<&str>) {
        let (broker, streams) =
            (self.client.session.broker.clone(), Vec::from_iter(streams.into_iter().map(String::from)));
        self.wait(async move { broker.stream_addresses_of_peers().await }, move |connection, peers| {
            let is_tls = connection.client.info().tls.is_some();
            let own = (connection.client.session.broker.node_name.clone(), own_address(&connection.client));
            let others = peers.into_iter().filter_map(|(node, addresses)| Some((node, addresses.of(is_tls)?)));
            connection.describe(asker, &streams, others.chain([own]).collect());
        });
    }

    /// A node without an address is down, drained, or has no such listener.
    fn describe(&mut self, (key, id): Asker, streams: &[String], addresses: BTreeMap<String, (String, u16)>) {
        let (session, mut brokers) = (&self.client.session, BTreeMap::new());
        let mut number_of = |node: &String| {
            let (number, (_, (host, port))) = (0u16..).zip(&addresses).find(|(_, (name, _))| *name == node)?;
            brokers.insert(number, (number, host.as_str(), u32::from(*port)));
            Some(number)
        };
        let mut described = Vec::new();
        for name in streams.iter().map(String::as_str) {
            let Ok(stream) = session.find_stream(name) else {
                described.push((name, Code::STREAM_DOES_NOT_EXIST, NO_LEADER, Vec::new()));
                continue;
            };
            let QueueNodes { leader, replicas } = session.broker.nodes_of(&stream);
            let followers = replicas.iter().filter(|&node| Some(node) != leader.as_ref());
            described.push(match leader.as_ref().and_then(&mut number_of) {
                Some(leader) => (name, Code::OK, leader, followers.filter_map(&mut number_of).collect()),
                None => (name, Code::STREAM_NOT_AVAILABLE, NO_LEADER, Vec::new()),
            });
        }
        put_frame(self.output.buffer(), key | key::RESPONSE, (id, Vec::from_iter(brokers.into_values()), described));
    }
}
