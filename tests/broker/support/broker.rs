//! The broker's process.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};

use lapin::{Channel, Connection, ConnectionProperties};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Client, Ended, Request, Tune, confined, eventually, leveretctl};

const LISTENING: &str = "listening for AMQP address=";

pub struct Broker {
    process: Child,
    folder: TempDir,
    pub address: SocketAddr,
}

impl Broker {
    pub fn start() -> Self {
        Self::with_config("")
    }

    pub fn with_config(config: &str) -> Self {
        Self::wrapped(config, &[])
    }

    /// Starts the broker, this once, through a command that ends by executing its arguments.
    pub fn wrapped(config: &str, wrapper: &[&str]) -> Self {
        let mut broker = Self::launched(config, wrapper);
        broker.await_listener();
        broker
    }

    /// The same, for a broker that may never listen.
    pub fn launched(config: &str, wrapper: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("leveret.toml"), config).unwrap();
        let process = spawn(wrapper, &folder, "log");
        Self { process, folder, address: ([127, 0, 0, 1], 0).into() }
    }

    /// With a `rabbitmq.conf` and an `advanced.config` in place of TOML.
    pub fn with_rabbitmq_files(conf: &str, advanced: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("rabbitmq.conf"), conf).unwrap();
        fs::write(folder.path().join("advanced.config"), advanced).unwrap();
        let process = spawn(&[], &folder, "log");
        let mut broker = Self { process, folder, address: ([127, 0, 0, 1], 0).into() };
        broker.await_listener();
        broker
    }

    /// For its next start.
    pub fn edit_config(&self, edit: impl FnOnce(String) -> String) {
        let path = self.folder.path().join("leveret.toml");
        fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// Stops the broker with SIGTERM and starts it again on the same data.
    pub fn restart(&mut self) {
        self.terminate();
        self.resume();
    }

    /// Stops the broker with SIGKILL and starts it again on the same data.
    pub fn crash(&mut self) {
        self.kill();
        self.resume();
    }

    pub fn terminate(&mut self) {
        kill_process(self.pid(), Signal::TERM).unwrap();
        let status = exit_status(&mut self.process);
        assert!(status.success(), "{status}");
    }

    pub fn kill(&mut self) {
        assert_eq!(self.process.try_wait().unwrap(), None, "the broker had already ended");
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn resume(&mut self) {
        self.launch();
        self.await_listener();
    }

    /// See [`Broker::wrapped`].
    pub fn resume_wrapped(&mut self, wrapper: &[&str]) {
        self.process = spawn(wrapper, &self.folder, "log");
        self.await_listener();
    }

    /// Like [`Broker::resume`], for a broker that may never listen.
    pub fn launch(&mut self) {
        self.process = spawn(&[], &self.folder, "log");
    }

    /// Runs another process on the same data directory, and returns how it ended and what it said.
    pub fn second_process(&self) -> (ExitStatus, String) {
        let status = exit_status(&mut spawn(&[], &self.folder, "second-log"));
        (status, fs::read_to_string(self.folder.path().join("second-log")).unwrap())
    }

    /// Runs `leveretctl` against this broker, and returns what it printed.
    #[track_caller]
    pub fn ctl(&self, arguments: &[&str]) -> String {
        self.try_ctl(arguments).output()
    }

    pub fn try_ctl(&self, arguments: &[&str]) -> Ended {
        Ended::run(leveretctl(self.folder.path()).arg("--data-dir").arg(self.data()).args(arguments))
    }

    /// Where `leveretctl status` says that this protocol is served.
    pub fn listener(&self, protocol: &str) -> Option<SocketAddr> {
        let status = self.try_ctl(&["status", "--formatter", "json"]).json();
        let listener = status["listeners"].as_array()?.iter().find(|listener| listener["protocol"] == protocol)?;
        format!("{}:{}", listener["interface"].as_str()?, listener["port"]).parse().ok()
    }

    /// Writes the config file anew, sends SIGHUP, and returns what the broker logs about it.
    pub fn reload(&self, config: &str) -> String {
        fs::write(self.folder.path().join("leveret.toml"), config).unwrap();
        let before = self.log().len();
        kill_process(self.pid(), Signal::HUP).unwrap();
        let ends = ["reloaded the settings", "cannot reload"];
        eventually(true, || self.log().ends_with('\n') && ends.iter().any(|end| self.log()[before..].contains(end)));
        self.log().split_off(before)
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// A client with channel 1 open.
    pub fn client(&self) -> Client {
        self.client_tuned(Tune::default())
    }

    pub fn client_tuned(&self, tune: Tune) -> Client {
        self.open(tune, "/")
    }

    pub fn client_in(&self, vhost: &str) -> Client {
        self.open(Tune::default(), vhost)
    }

    fn open(&self, tune: Tune, vhost: &str) -> Client {
        let mut client = Client::connect(self.address);
        client.handshake(tune, vhost).unwrap();
        client.open_channel(1);
        client
    }

    pub async fn lapin(&self) -> (Connection, Channel) {
        let uri = format!("amqp://guest:guest@{}/%2f", self.address);
        let connection = Connection::connect(&uri, ConnectionProperties::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        (connection, channel)
    }

    /// Sends each row's requests on a new connection, and checks how the refusal starts.
    #[track_caller]
    pub fn assert_refuses<'a>(&self, rows: impl IntoIterator<Item = (Vec<Request>, &'a str)>) {
        let mut wrong = Vec::new();
        for (requests, expected) in rows {
            let outcome = self.client().attempt(requests).err().unwrap_or("accepted".into());
            if !outcome.starts_with(expected) {
                wrong.push(format!("expected: {expected}\n     got: {outcome}"));
            }
        }
        assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
    }

    /// A figure from the process's `/proc/PID/status`.
    pub fn status(&self, label: &str) -> u64 {
        figure(&fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap(), label)
    }

    /// How often the threads that it has now have gone to sleep.
    pub fn wake_ups(&self) -> u64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap().flatten();
        let statuses = threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
        statuses.map(|status| figure(&status, "voluntary_ctxt_switches:")).sum()
    }

    /// With all that has been logged so far: the thread that writes it sleeps only when no line waits.
    pub fn log(&self) -> String {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).into_iter().flatten().flatten();
        for stat in threads.map(|thread| thread.path().join("stat")) {
            let is_writing = |stat: String| stat.contains("(logging) R") || stat.contains("(logging) D");
            (0..1000).take_while(|_| fs::read_to_string(&stat).is_ok_and(is_writing)).for_each(|_| {
                std::thread::sleep(std::time::Duration::from_millis(1));
            });
        }
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub fn await_listener(&mut self) {
        let mut address = None;
        eventually(true, || {
            assert_eq!(self.process.try_wait().unwrap(), None, "the broker did not start");
            address = self
                .log()
                .split_once(LISTENING)
                .and_then(|(_, rest)| rest.split_once(char::is_whitespace)?.0.parse().ok());
            address.is_some()
        });
        self.address = address.unwrap();
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // Either fails only if the process has been stopped already.
        let _ = self.process.kill();
        let _ = self.process.wait();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("The broker's log:\n{log}");
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

fn figure(status: &str, label: &str) -> u64 {
    status.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn spawn(wrapper: &[&str], folder: &TempDir, log: &str) -> Child {
    let words = [wrapper, &[env!("CARGO_BIN_EXE_leveret")]].concat();
    let config = if folder.path().join("rabbitmq.conf").exists() { "rabbitmq.conf" } else { "leveret.toml" };
    confined(words[0], folder.path())
        .args(&words[1..])
        .args(["--config", config, "--amqp-listen", "127.0.0.1:0"])
        .args(["--http-listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--data-dir"])
        .arg(folder.path().join("data"))
        .stderr(File::create(folder.path().join(log)).unwrap())
        .spawn()
        .unwrap()
}

fn exit_status(process: &mut Child) -> ExitStatus {
    eventually(true, || process.try_wait().unwrap().is_some());
    process.wait().unwrap()
}
