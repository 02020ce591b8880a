//! The two programs, run from a command line.

use std::io::{Seek, read_to_string};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::{PATIENCE, Value, eventually};

pub fn leveret(home: &Path) -> Command {
    confined(env!("CARGO_BIN_EXE_leveret"), home)
}

pub fn leveretctl(home: &Path) -> Command {
    confined(env!("CARGO_BIN_EXE_leveretctl"), home)
}

/// A command that can see neither the developer's settings nor their own node, and takes none of its ports.
pub fn confined(program: &str, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home).envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir(home);
    command.env("LEVERET_HTTP_LISTEN", "off").env("LEVERET_METRICS_LISTEN", "off");
    command
}

/// Returns once all the child's threads have stopped, which may be well after the signal.
pub fn freeze(child: Pid) {
    kill_process(child, Signal::STOP).unwrap();
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    eventually(true, || waitid(WaitId::Pid(child), options).unwrap().is_some());
}

/// How a program ended, and what it said.
#[derive(Debug)]
pub struct Ended {
    /// `None` if it had to be killed.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn run(command: &mut Command) -> Self {
        let [out, err] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let mut process = command.stdout(out.try_clone().unwrap()).stderr(err.try_clone().unwrap()).spawn().unwrap();
        let start = Instant::now();
        while process.try_wait().unwrap().is_none() {
            if start.elapsed() > PATIENCE {
                process.kill().unwrap();
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let [stdout, stderr] = [out, err].map(|mut file| file.rewind().and_then(|()| read_to_string(file)).unwrap());
        Self { code: process.wait().unwrap().code(), stdout, stderr }
    }

    /// What a program that must have succeeded printed.
    #[track_caller]
    pub fn output(self) -> String {
        assert!(self.code == Some(0) && self.stderr.is_empty(), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.output()).unwrap()
    }

    #[track_caller]
    pub fn assert_fails(&self, code: i32, cause: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(cause), "expected {code} and {cause:?}: {self:?}");
    }
}
