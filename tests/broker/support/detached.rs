//! A broker that has been started with `--detached`, and so is nobody's child.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::{Ended, leveret, leveretctl};

pub struct Detached {
    home: PathBuf,
    data: PathBuf,
    pub pid: Pid,
    pub address: SocketAddr,
}

impl Detached {
    /// `data` is relative to `home`, and `variables` are the broker's settings.
    #[track_caller]
    pub fn start(home: &Path, data: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = leveret(home);
        command.args(["--detached", "--amqp-listen", "127.0.0.1:0", "--data-dir", data]);
        // Through pipes, which a node that kept them would never let end.
        let started = command.envs(variables.iter().copied()).output().unwrap();
        assert!(started.status.success() && started.stdout.is_empty() && started.stderr.is_empty(), "{started:?}");
        let status = Ended::run(leveretctl(home).args(["--data-dir", data, "status", "--formatter", "json"])).json();
        Self {
            home: home.into(),
            data: home.join(data),
            pid: Pid::from_raw(status["pid"].as_i64().unwrap() as i32).unwrap(),
            address: format!("127.0.0.1:{}", status["listeners"][0]["port"]).parse().unwrap(),
        }
    }

    pub fn ctl(&self, arguments: &[&str]) -> Ended {
        Ended::run(leveretctl(&self.home).arg("--data-dir").arg(&self.data).args(arguments))
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.ctl(&["stop"]);
    }
}
