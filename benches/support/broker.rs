//! Any AMQP 0-9-1 broker: one that a command starts, or one that is running already.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use leveret::wire::PROTOCOL_HEADER;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::client::Login;
use super::process::Process;

/// For a start and for a stop.
const TIMEOUT: Duration = Duration::from_secs(120);

pub enum Source {
    /// A shell command that runs a broker in the foreground, on `$PORT` and with its data in `$DIR`.
    Command {
        command: String,
        cpu: Option<u32>,
    },
    Running {
        login: Login,
        process: Option<Process>,
    },
}

pub struct Broker<'a> {
    source: &'a Source,
    folder: TempDir,
    child: Option<Child>,
    pub login: Login,
    /// From its last start until it answered. `None` for one that was running already.
    pub start_time: Option<Duration>,
}

impl Source {
    /// This checkout's, with default settings but for its ports.
    pub fn leveret(cpu: Option<u32>) -> Self {
        let command = r#""$BINARY" --config /dev/null --data-dir "$DIR" --amqp-listen 127.0.0.1:$PORT"#;
        Self::Command { command: format!("{command} --http-listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0"), cpu }
    }

    /// A command gets an empty directory.
    pub fn start(&self) -> Broker<'_> {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::create_dir(folder.path().join("data")).unwrap();
        let login = match self {
            Self::Command { .. } => Login::guest(TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()),
            Self::Running { login, .. } => login.clone(),
        };
        let mut broker = Broker { source: self, folder, child: None, login, start_time: None };
        broker.restart();
        broker
    }
}

impl Broker<'_> {
    /// Leaves alone one that was running already.
    pub fn restart(&mut self) {
        let Source::Command { command, cpu } = self.source else { return };
        self.stop();
        let (log, pin) = (self.folder.path().join("log"), cpu.map_or(String::new(), |cpu| format!("taskset -c {cpu}")));
        let (output, start) = (File::create(&log).unwrap(), Instant::now());
        let child = Command::new("sh")
            .args(["-c", &format!("exec {pin} env {command}")])
            .env("BINARY", env!("CARGO_BIN_EXE_leveret"))
            .env("DIR", self.folder.path().join("data"))
            .env("PORT", self.login.address.port().to_string())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn();
        let child = self.child.insert(child.unwrap());
        while !answers(self.login.address) {
            let is_starting = child.try_wait().unwrap().is_none() && start.elapsed() < TIMEOUT;
            assert!(is_starting, "the broker did not start:\n{}", fs::read_to_string(&log).unwrap_or_default());
            sleep(Duration::from_millis(2));
        }
        self.start_time = Some(start.elapsed());
    }

    /// Resident, in MiB. `None` if its process is not known.
    pub fn memory(&self) -> Option<f64> {
        let process = match self.source {
            Source::Command { .. } => Process(self.child.as_ref()?.id()),
            Source::Running { process, .. } => (*process)?,
        };
        process.family().into_iter().filter_map(|one| one.mebibytes("VmRSS:")).reduce(|sum, one| sum + one)
    }

    fn stop(&mut self) {
        let Some(mut child) = self.child.take() else { return };
        let (start, mut signal) = (Instant::now(), Some(Signal::TERM));
        while matches!(child.try_wait(), Ok(None)) {
            if let Some(signal) = signal.take().or((start.elapsed() > TIMEOUT).then_some(Signal::KILL)) {
                _ = kill_process(Pid::from_child(&child), signal);
            }
            sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Broker<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Whether a broker begins the handshake.
fn answers(address: SocketAddr) -> bool {
    let greet = |mut socket: TcpStream| {
        let mut kind = [0];
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.write_all(&PROTOCOL_HEADER)?;
        socket.read_exact(&mut kind).map(|()| kind == [1])
    };
    TcpStream::connect(address).and_then(greet).unwrap_or(false)
}
