//! A proxy before each node of a cluster, so that the links between them can fail.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tokio_rustls::rustls::server::Acceptor;

use super::Cluster;

/// From one node to another.
type Way = (usize, usize);

#[derive(Default)]
pub struct Network {
    shared: Arc<Shared>,
    proxies: Vec<SocketAddr>,
}

#[derive(Default)]
struct Shared {
    faults: Mutex<Faults>,
    healed: Condvar,
}

#[derive(Default)]
struct Faults {
    cut: BTreeSet<Way>,
    stalled: BTreeSet<Way>,
    /// Of every byte, each way.
    delay: Duration,
    pauses: BTreeMap<Way, Duration>,
    closed: bool,
}

impl Network {
    /// Returns the address that leads to `target`, which is the listener of `node`.
    pub(super) fn proxy(&mut self, node: usize, target: SocketAddr) -> SocketAddr {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.shared.clone());
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !shared.faults.lock().unwrap().closed) {
                let shared = shared.clone();
                thread::spawn(move || shared.connect(socket, node, target));
            }
        });
        self.proxies.push(address);
        address
    }

    /// As a firewall would, ends the connections that `from` makes to `to`. Those that `to` makes go on.
    pub fn cut(&self, from: usize, to: usize) {
        self.shared.faults.lock().unwrap().cut.insert((from, to));
    }

    /// Holds back every byte from `from` to `to`, whichever of them has dialled, and tells neither.
    pub fn stall(&self, from: usize, to: usize) {
        self.shared.faults.lock().unwrap().stalled.insert((from, to));
    }

    /// Pauses before each piece of up to 64 KiB from `from` to `to`, which limits each connection's bandwidth.
    pub fn slow_down(&self, from: usize, to: usize, pause: Duration) {
        self.shared.faults.lock().unwrap().pauses.insert((from, to), pause);
    }

    /// Stalls both ways between each of `these` and each of `those`.
    pub fn separate(&self, these: &[usize], those: &[usize]) {
        for (this, that) in these.iter().flat_map(|&this| those.iter().map(move |&that| (this, that))) {
            self.stall(this, that);
            self.stall(that, this);
        }
    }

    pub fn set_round_trip(&self, time: Duration) {
        self.shared.faults.lock().unwrap().delay = time / 2;
    }

    /// What was held back arrives late.
    pub fn heal(&self) {
        *self.shared.faults.lock().unwrap() = Faults::default();
        self.shared.healed.notify_all();
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        *self.shared.faults.lock().unwrap() = Faults { closed: true, ..Faults::default() };
        self.shared.healed.notify_all();
        // Wakes each listener, which then ends.
        self.proxies.iter().for_each(|proxy| _ = TcpStream::connect(proxy));
    }
}

impl Shared {
    fn connect(&self, mut caller: TcpStream, node: usize, target: SocketAddr) -> io::Result<()> {
        let (from, hello) = read_hello(&mut caller)?;
        let callee = TcpStream::connect(target)?;
        caller.set_nodelay(true).and(callee.set_nodelay(true))?;
        let carry = |source: &mut dyn Read, sink: &TcpStream, way| {
            // The bound stands for TCP's window.
            let (sent, on_the_way) = mpsc::sync_channel(64);
            thread::scope(|scope| {
                scope.spawn(|| deliver(on_the_way, sink));
                self.carry(source, sent, way, (from, node));
            });
        };
        thread::scope(|scope| {
            scope.spawn(|| carry(&mut &callee, &caller, (node, from)));
            carry(&mut hello.chain(&caller), &callee, (from, node));
        });
        Ok(())
    }

    fn carry(&self, source: &mut dyn Read, sink: mpsc::SyncSender<(Instant, Vec<u8>)>, way: Way, dialled: Way) {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let size = source.read(&mut buffer).unwrap_or(0);
            let pause = self.faults.lock().unwrap().pauses.get(&way).copied();
            pause.into_iter().for_each(thread::sleep);
            let faults = self.healed.wait_while(self.faults.lock().unwrap(), |faults| faults.stalled.contains(&way));
            let (is_cut, delay) = faults.map(|faults| (faults.cut.contains(&dialled), faults.delay)).unwrap();
            if is_cut || size == 0 || sink.send((Instant::now() + delay, buffer[..size].to_vec())).is_err() {
                return;
            }
        }
    }
}

/// Writes each piece at its time, and then ends the connection.
fn deliver(pieces: mpsc::Receiver<(Instant, Vec<u8>)>, mut sink: &TcpStream) {
    _ = pieces.into_iter().try_for_each(|(due, bytes)| {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        sink.write_all(&bytes)
    });
    _ = sink.shutdown(Shutdown::Both);
}

/// The number of the node that is dialling, which gives its name as the server's, and the record that said so.
fn read_hello(socket: &mut TcpStream) -> io::Result<(usize, io::Cursor<Vec<u8>>)> {
    let (mut record, mut acceptor) = (vec![0; 5], Acceptor::default());
    socket.read_exact(&mut record)?;
    socket.take(u16::from_be_bytes([record[3], record[4]]).into()).read_to_end(&mut record)?;
    acceptor.read_tls(&mut &record[..])?;
    let accepted = acceptor.accept().ok().flatten().ok_or(io::ErrorKind::InvalidData)?;
    let from = (0..100).find(|&node| accepted.client_hello().server_name() == Some(&Cluster::name(node)));
    Ok((from.ok_or(io::ErrorKind::InvalidData)?, io::Cursor::new(record)))
}
