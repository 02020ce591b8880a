//! A node's data directory as the daemon and `leveretctl` both see it: its place, its lock and its admin socket.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use tokio::net::{UnixListener, UnixSocket, UnixStream};

pub const DEFAULT_NODE_NAME: &str = "leveret";
pub const SOCKET: &str = "admin.sock";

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

/// An open data directory.
pub struct DataDir {
    path: PathBuf,
    handle: File,
}

impl DataDir {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), handle: File::open(path)? })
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
