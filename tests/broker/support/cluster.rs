//! Several brokers as one cluster. Node 0 is named `n0`, and so on.

use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::ops::{Index, IndexMut};
use std::path::Path;

use rustix::process::{Signal, kill_process};
use tokio::net::TcpSocket;

use super::{Broker, Network, eventually, freeze};

const COOKIE: &str = "a-cookie-that-is-only-for-tests";

pub struct Cluster {
    pub nodes: Vec<Broker>,
    ports: Vec<Port>,
    network: Option<Network>,
    /// What the nodes logged before they were last started.
    earlier: String,
}

/// A TCP port that stays free while its node is down. It is below those that the kernel hands out, and other tests
/// keep off it because its UDP twin is bound.
pub struct Port(UdpSocket);

impl Port {
    pub fn claim() -> Self {
        let claim = |_| {
            let address = SocketAddr::from(([127, 0, 0, 1], fastrand::u16(26_000..32_000)));
            // Not a listener, since a process that another test is starting would hold a copy for a while.
            let probe = TcpSocket::new_v4().unwrap();
            probe.set_reuseaddr(true).unwrap();
            UdpSocket::bind(address).ok().filter(|_| probe.bind(address).is_ok())
        };
        Self((0..1000).find_map(claim).expect("no port is free"))
    }

    /// One that stored data names, and that [`Port::claim`] never takes. Another run of the tests may have it for a while.
    pub fn fixed(port: u16) -> Self {
        let mut socket = None;
        eventually(true, || {
            socket = UdpSocket::bind(("127.0.0.1", port)).ok();
            socket.is_some()
        });
        Self(socket.unwrap())
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

impl Broker {
    /// A node that has the tests' cookie.
    pub fn with_cookie(config: &str) -> Self {
        let mut broker = Self::launched_with_cookie(config, &[]);
        broker.await_listener();
        broker
    }

    /// The same, for a node that may never listen. The `wrapper` may leave data for it.
    pub fn launched_with_cookie(config: &str, wrapper: &[&str]) -> Self {
        let script = format!(r#"(umask 077 && mkdir -p data && echo {COOKIE} > data/cookie) && exec "$@""#);
        Self::launched(config, &[wrapper, &["sh", "-c", &script, "sh"]].concat())
    }

    /// The same, with its data in `folder`.
    pub fn with_cookie_in(config: &str, folder: &Path) -> Self {
        let data = r#"mkdir "$0/data" && ln -s "$0/data" data"#;
        let script = format!(r#"(umask 077 && {data} && echo {COOKIE} > data/cookie) && exec "$@""#);
        Self::wrapped(config, &["sh", "-c", &script, folder.to_str().unwrap()])
    }

    /// Its AMQP port is a new one afterwards.
    pub fn start_app(&mut self) {
        self.ctl(&["start_app"]);
        self.address = self.listener("amqp").unwrap();
    }

    pub fn freeze(&self) {
        freeze(self.pid());
    }

    pub fn thaw(&self) {
        kill_process(self.pid(), Signal::CONT).unwrap();
    }

    /// Leaves a stopped node nothing but its cookie.
    pub fn wipe(&self) {
        for path in fs::read_dir(self.data()).unwrap().map(|entry| entry.unwrap().path()) {
            match path.is_dir() {
                true => fs::remove_dir_all(path).unwrap(),
                false if path.ends_with("cookie") => {}
                false => fs::remove_file(path).unwrap(),
            }
        }
    }
}

impl Cluster {
    pub fn start(size: usize) -> Self {
        Self::empty().grown(size, "")
    }

    /// All its links go through a [`Network`].
    pub fn proxied(size: usize) -> Self {
        let mut cluster = Self::empty();
        cluster.network = Some(Network::default());
        cluster.grown(size, "")
    }

    pub fn empty() -> Self {
        Self { nodes: Vec::new(), ports: Vec::new(), network: None, earlier: String::new() }
    }

    /// With so many more members, which have this `config`.
    pub fn grown(mut self, more: usize, config: &str) -> Self {
        for _ in 0..more {
            let node = self.add(config);
            if node > 0 {
                self.join(node, 0);
            }
        }
        self
    }

    /// Starts another node, which is no member yet, and returns its number. `config` may have no `[cluster]` section.
    pub fn add(&mut self, config: &str) -> usize {
        self.add_with(config, Broker::with_cookie)
    }

    /// The same, where `start` is given the node's whole config.
    pub fn add_with(&mut self, config: &str, start: impl FnOnce(&str) -> Broker) -> usize {
        let (node, port) = (self.nodes.len(), Port::claim());
        let (name, listen) = (Self::name(node), port.address());
        let advertise = self.network.as_mut().map_or(listen, |network| network.proxy(node, listen));
        let config =
            format!("node_name = '{name}'\n{config}\n[cluster]\nlisten = '{listen}'\nadvertise = '{advertise}'");
        self.nodes.push(start(&config));
        self.ports.push(port);
        node
    }

    #[track_caller]
    pub fn join(&self, node: usize, member: usize) {
        self[node].ctl(&["join_cluster", &self.address(member)]);
    }

    /// Starts a node that has been stopped or killed. Its AMQP port is a new one.
    pub fn resume(&mut self, node: usize) {
        let log = self[node].log();
        assert!(!log.contains("panicked"), "{log}");
        self.earlier += &format!("An earlier log of {}:\n{log}\n", Self::name(node));
        self[node].resume();
    }

    pub fn name(node: usize) -> String {
        format!("n{node}")
    }

    /// Of the node's listener for other nodes.
    pub fn address(&self, node: usize) -> String {
        self.ports[node].address().to_string()
    }

    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("the cluster is not proxied")
    }
}

impl Index<usize> for Cluster {
    type Output = Broker;

    fn index(&self, node: usize) -> &Broker {
        &self.nodes[node]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, node: usize) -> &mut Broker {
        &mut self.nodes[node]
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.earlier);
        }
    }
}
