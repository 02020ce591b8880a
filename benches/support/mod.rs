//! The real binary, its figures from `/proc`, and a verdict on each.
#![allow(dead_code, unused_imports, reason = "each benchmark uses a part")]

pub mod broker;
mod client;
mod process;
pub mod workload;

use std::fmt::Display;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub use client::{Client, Letter, Login};
pub use process::{Process, word_after};

pub struct Node {
    process: Child,
    folder: TempDir,
    pub address: SocketAddr,
    workers: Option<usize>,
    /// Of the processes before this one.
    earlier_peak: f64,
}

impl Node {
    /// With default settings, and a limit of 1,024 open files.
    pub fn start() -> Self {
        Self::start_with("")
    }

    pub fn start_with(config: &str) -> Self {
        Self::launch(config, None)
    }

    /// With this many worker threads, however many cores there are.
    pub fn start_on(workers: usize) -> Self {
        Self::launch("", Some(workers))
    }

    fn launch(config: &str, workers: Option<usize>) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::write(folder.path().join("leveret.toml"), config).unwrap();
        let (process, address) = spawn(folder.path(), workers);
        Self { process, folder, address, workers, earlier_peak: 0.0 }
    }

    /// Kills the process, and returns the seconds from starting another until it has opened a channel.
    pub fn crash(&mut self) -> f64 {
        self.earlier_peak = self.peak_memory();
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        let start = Instant::now();
        (self.process, self.address) = spawn(self.folder.path(), self.workers);
        self.client();
        start.elapsed().as_secs_f64()
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address)
    }

    /// `title` is as in the log.
    pub fn listener(&self, title: &str) -> SocketAddr {
        loop {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
            if let Some(address) = word_after(&log, &format!("listening for {title} address=")) {
                return address.parse().unwrap();
            }
            std::thread::yield_now();
        }
    }

    /// Returns what it has printed.
    pub fn ctl(&self, words: &[&str]) -> String {
        let mut ctl = Command::new(env!("CARGO_BIN_EXE_leveretctl"));
        let done = ctl.arg("--data-dir").arg(self.folder.path().join("data")).args(words).output().unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap()
    }

    /// Runs `work`, which returns how many operations it did. Prints their rate and the node's CPU time for each.
    pub fn measure(&self, name: impl Display, work: impl FnOnce() -> u64) {
        let (before, start) = (self.cpu_seconds(), Instant::now());
        let count = work() as f64;
        let (rate, each) = (count / start.elapsed().as_secs_f64(), (self.cpu_seconds() - before) * 1e6 / count);
        println!("  {:<58}{rate:>10.0}/s {each:>8.2} µs of CPU each", name.to_string());
    }

    pub fn process(&self) -> Process {
        Process(self.process.id())
    }

    fn cpu_seconds(&self) -> f64 {
        self.process().cpu_seconds().unwrap()
    }

    /// Sizes are in MiB.
    pub fn memory(&self) -> f64 {
        self.process().mebibytes("VmRSS:").unwrap()
    }

    pub fn peak_memory(&self) -> f64 {
        self.process().mebibytes("VmHWM:").unwrap().max(self.earlier_peak)
    }

    pub fn disk(&self) -> f64 {
        blocks(&self.folder.path().join("data")) as f64 / 2048.0
    }

    pub fn descriptors(&self) -> f64 {
        fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap().count() as f64
    }

    pub fn logged_errors(&self) -> f64 {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
        log.lines().filter(|line| line.contains("ERROR")).inspect(|line| eprintln!("{line}")).count() as f64
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn spawn(folder: &Path, workers: Option<usize>) -> (Child, SocketAddr) {
    let mut process = Command::new("sh")
        .args(["-c", "ulimit -n 1024 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_leveret")])
        .args(["--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--metrics-listen", "off", "--data-dir"])
        .arg(folder.join("data"))
        .arg("--config")
        .arg(folder.join("leveret.toml"))
        .envs(workers.map(|workers| ("TOKIO_WORKER_THREADS", workers.to_string())))
        .stderr(File::create(folder.join("log")).unwrap())
        .spawn()
        .unwrap();
    loop {
        let log = fs::read_to_string(folder.join("log")).unwrap();
        if let Some(address) = word_after(&log, "listening for AMQP address=") {
            return (process, address.parse().unwrap());
        }
        assert!(process.try_wait().unwrap().is_none(), "the node did not start: {log}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Files may go while they are counted.
fn blocks(path: &Path) -> u64 {
    let inside = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| blocks(&entry.path()));
    path.metadata().map_or(0, |metadata| metadata.blocks()) + inside.sum::<u64>()
}

#[derive(Default)]
pub struct Report {
    missed: bool,
}

impl Report {
    pub fn check(&mut self, what: impl Display, figure: f64, bound: f64) {
        self.missed |= figure > bound;
        let verdict = if figure > bound { "MISSED" } else { "ok" };
        println!("  {:<52}{figure:>9.2}  at most {bound:<8.1}{verdict}", what.to_string());
    }

    pub fn exit_code(&self) -> ExitCode {
        if self.missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

/// Whether a part with this name is to run: all are, unless the command line has parts of names.
pub fn is_chosen(name: &str) -> bool {
    arguments().is_empty() || arguments().iter().any(|part| name.contains(part))
}

/// What follows `--` on cargo's command line.
pub fn arguments() -> Vec<String> {
    std::env::args().skip(1).filter(|argument| argument != "--bench").collect()
}
