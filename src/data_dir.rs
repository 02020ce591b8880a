//! A node's data directory as the daemon and `leveretctl` both see it: its place, its lock and its admin socket.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{self, SocketAddr};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use tokio::net::{UnixListener, UnixSocket, UnixStream};

pub const DEFAULT_NODE_NAME: &str = "leveret";
pub const SOCKET: &str = "admin.sock";
const PACKAGED_CTL: &str = "/usr/bin/leveretctl";
const SERVICE_DIR: &str = "/var/lib/leveret";
/// Those of the nodes that run as `rabbitmq-server` are in here.
const RABBITMQ_DIRS: &str = "/var/lib/rabbitmq/mnesia";

/// Checks a node's name. It names the default directory, so it must be one harmless path component.
pub fn node_name(name: &str) -> Result<String, String> {
    let legal = name.len() <= 255
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    match legal {
        true => Ok(name.to_owned()),
        false => Err("a node name is a letter or digit, then up to 254 letters, digits and `-_.@`".into()),
    }
}

/// Where this user's node of that name keeps its data unless told otherwise.
pub fn default_for(node_name: &str) -> Result<PathBuf, String> {
    let base = etcetera::choose_base_strategy().map_err(|error| format!("{error}; give --data-dir"))?;
    Ok(base.data_dir().join("leveret").join(node_name))
}

/// The directory of this user's running node of that name, or else the default one.
pub fn find(node_name: &str) -> Result<PathBuf, String> {
    let default = default_for(node_name)?;
    let places = links(node_name).filter_map(|link| link.canonicalize().ok()).chain(default.canonicalize());
    let mut running: BTreeSet<_> = places.filter(|place| answers(place)).collect();
    if running.len() > 1 {
        let places: Vec<_> = running.iter().map(|place| place.to_string_lossy()).collect();
        return Err(format!("several nodes are named {node_name}; choose with --data-dir: {}", places.join(", ")));
    }
    Ok(running.pop_first().unwrap_or(default))
}

/// `own`, unless no node runs there and this is the `leveretctl` of the Debian package or the image: then the service's
/// directory. No other copy of the program, such as one under test, reaches the service unasked.
pub fn or_service(own: PathBuf) -> PathBuf {
    let is_packaged = std::env::current_exe().is_ok_and(|program| program == Path::new(PACKAGED_CTL));
    if !is_packaged || answers(&own) {
        return own;
    }
    let as_rabbitmq = fs::read_dir(RABBITMQ_DIRS).into_iter().flatten().flatten().map(|entry| entry.path());
    match <[_; 1]>::try_from(Vec::from_iter(as_rabbitmq.filter(|place| answers(place)))) {
        Ok([only]) if !answers(Path::new(SERVICE_DIR)) => only,
        _ if Path::new(SERVICE_DIR).is_dir() => SERVICE_DIR.into(),
        _ => own,
    }
}

/// Whether this is the directory of a RabbitMQ node, or one such as `/var/lib/rabbitmq` that has those below it.
pub fn holds_rabbitmq_data(directory: &Path) -> bool {
    const MARKS: [&str; 5] = ["schema.DAT", "msg_stores", "coordination", "quorum", "cluster_nodes.config"];
    let is_node = |place: &Path| MARKS.iter().any(|mark| place.join(mark).exists());
    let below = [directory.to_owned(), directory.join("mnesia")].into_iter().flat_map(fs::read_dir).flatten().flatten();
    let mut nodes = below.filter(|entry| entry.file_name().as_bytes().contains(&b'@'));
    is_node(directory) || nodes.any(|entry| is_node(&entry.path()))
}

/// A link to a running node's data directory, by which [`find`] knows of it. It lasts until this is dropped.
pub struct Registration(PathBuf);

impl Registration {
    /// `None` for a node in its default directory, which is found without one.
    pub fn new(node_name: &str, data_dir: &Path) -> io::Result<Option<Self>> {
        if default_for(node_name).is_ok_and(|default| default == data_dir) {
            return Ok(None);
        }
        let folder = links_folder(node_name)?;
        let own = folder.join(format!("{:08x}", crc32fast::hash(data_dir.as_os_str().as_bytes())));
        // A node that was killed has left its link.
        links(node_name).filter(|link| *link == own || !answers(link)).for_each(|link| _ = fs::remove_file(link));
        let linked = fs::create_dir_all(&folder).and_then(|()| symlink(data_dir, &own));
        linked.map_err(|error| io::Error::other(format!("cannot write to {}: {error}", folder.display())))?;
        Ok(Some(Self(own)))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

fn links_folder(node_name: &str) -> io::Result<PathBuf> {
    let base = etcetera::choose_base_strategy().map_err(io::Error::other)?;
    Ok(base.state_dir().unwrap_or_else(|| base.cache_dir()).join("leveret/nodes").join(node_name))
}

fn links(node_name: &str) -> impl Iterator<Item = PathBuf> {
    links_folder(node_name).and_then(fs::read_dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Whether a node has kept its data here, and none listens here now.
pub fn is_stopped(data_dir: &Path) -> bool {
    let connected = DataDir::open(data_dir).and_then(|dir| net::UnixStream::connect(dir.socket_address()));
    let is_absent =
        |error: io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused);
    connected.is_err_and(is_absent) && data_dir.join("format").is_file()
}

fn answers(data_dir: &Path) -> bool {
    DataDir::open(data_dir).and_then(|dir| net::UnixStream::connect(dir.socket_address())).is_ok()
}

/// An open data directory.
pub struct DataDir {
    path: PathBuf,
    handle: File,
}

impl DataDir {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), handle: File::open(path)? })
    }

    /// Takes every right away from the group and from others.
    pub fn make_private(&self) -> io::Result<()> {
        const STICKY: u32 = 0o1000;
        match self.handle.metadata()?.permissions().mode() {
            mode if mode & 0o077 == 0 => Ok(()),
            mode if mode & STICKY != 0 => Err(io::Error::other("it is meant to be shared, as /tmp is")),
            mode => self.handle.set_permissions(Permissions::from_mode(mode & 0o7700)),
        }
    }

    /// Blocks until no node's journal has the directory locked.
    pub fn wait_until_released(self) -> io::Result<()> {
        self.handle.lock_shared()
    }

    /// Opens the admin socket to its owner alone. The journal's lock proves that one already there is a dead node's.
    pub fn listen(&self) -> io::Result<UnixListener> {
        self.remove_socket()?;
        let socket = UnixSocket::new_stream()?;
        socket.bind(self.socket_address())?;
        // Nobody can connect before `listen`, so the umask's mode is never in force.
        fs::set_permissions(self.path.join(SOCKET), Permissions::from_mode(0o600))?;
        socket.listen(128)
    }

    pub fn remove_socket(&self) -> io::Result<()> {
        match fs::remove_file(self.path.join(SOCKET)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    pub async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(self.socket_address()).await
    }

    /// A socket's address holds about a hundred bytes, so a deeper directory is reached through its descriptor.
    fn socket_address(&self) -> PathBuf {
        let plain = self.path.join(SOCKET);
        match SocketAddr::from_pathname(&plain) {
            Ok(_) => plain,
            Err(_) => format!("/proc/self/fd/{}/{SOCKET}", self.handle.as_raw_fd()).into(),
        }
    }
}
