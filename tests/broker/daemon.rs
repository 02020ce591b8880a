//! Starting and stopping: settings, the data directory, signals, and what a failed start says.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::tempdir;

use crate::support::*;

/// A broker that is started and reached as a user would, without [`Broker`]'s flags.
struct Daemon(Child);

impl Daemon {
    /// Returns the broker and its status, once `ctl` can reach it.
    fn start(command: &mut Command, ctl: &mut Command) -> (Self, Value) {
        let daemon = Self(command.spawn().unwrap());
        ctl.args(["status", "--formatter", "json"]);
        eventually(Some(0), || Ended::run(ctl).code);
        (daemon, Ended::run(ctl).json())
    }

    fn exit_code(&mut self) -> Option<i32> {
        eventually(true, || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Either fails only if the process has been stopped already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The daemon, kept off the standard port and out of the tests' output.
fn quiet_leveret(home: &Path) -> Command {
    let mut command = leveret(home);
    command.env("LEVERET_AMQP_LISTEN", "off").stderr(Stdio::null());
    command
}

#[track_caller]
fn assert_refused(command: &mut Command, cause: &str) {
    let ended = Ended::run(command);
    ended.assert_fails(1, cause);
    assert_eq!(ended.stderr.lines().count(), 1, "{}", ended.stderr);
}

#[test]
fn leveretctl_finds_a_node_by_default_or_by_name_from_anywhere() {
    let (home, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let ctl = || {
        let mut ctl = leveretctl(home.path());
        ctl.current_dir(&elsewhere);
        ctl
    };
    let (mut bare, status) = Daemon::start(&mut quiet_leveret(home.path()), &mut ctl());
    assert_eq!(status["data_directory"], json!(home.path().join(".local/share/leveret/leveret")));
    let (named, status) = Daemon::start(quiet_leveret(home.path()).args(["--node-name", "b"]), ctl().args(["-n", "b"]));
    assert_eq!((&status["pid"], &status["listeners"]), (&json!(named.0.id()), &json!([])));

    Ended::run(ctl().arg("stop")).output();
    assert_eq!(bare.exit_code(), Some(0));
    Ended::run(ctl().args(["-n", "b", "status"])).output();
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let home = tempdir().unwrap();
    fs::write(home.path().join("leveret.toml"), "\u{feff}data_dir = 'data'\r\nnode_name = 'file'\r\n").unwrap();
    let variable = [("LEVERET_NODE_NAME", "variable")];
    for (variables, flags, name) in
        [(&[][..], &[][..], "file"), (&variable, &[], "variable"), (&variable, &["--node-name", "flag"], "flag")]
    {
        let mut command = quiet_leveret(home.path());
        command.env("LEVERET_CONFIG", "leveret.toml").envs(variables.iter().copied()).args(flags);
        let (_daemon, status) = Daemon::start(&mut command, leveretctl(home.path()).env("LEVERET_DATA_DIR", "data"));
        assert_eq!(status["name"], name);
    }
}

#[test]
fn a_deep_data_directory_works_and_is_its_owners_alone() {
    let home = tempdir().unwrap();
    let dir = home.path().join("long name ".repeat(20));
    let _daemon = Daemon::start(
        quiet_leveret(home.path()).arg("--data-dir").arg(&dir),
        leveretctl(home.path()).arg("--data-dir").arg(&dir),
    );
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&dir), mode(&dir.join("admin.sock"))), (0o700, 0o600));
}

#[test]
fn a_signal_stops_it_cleanly_even_if_nobody_reads_the_log() {
    for signal in [Signal::TERM, Signal::INT] {
        let home = tempdir().unwrap();
        let (mut daemon, status) =
            Daemon::start(quiet_leveret(home.path()).stderr(Stdio::piped()), &mut leveretctl(home.path()));
        drop(daemon.0.stderr.take());
        kill_process(Pid::from_child(&daemon.0), signal).unwrap();
        assert_eq!(daemon.exit_code(), Some(0));
        assert!(!Path::new(status["data_directory"].as_str().unwrap()).join("admin.sock").exists());
    }
}

#[test]
fn a_start_that_fails_says_why_in_one_line() {
    let home = tempdir().unwrap();
    fs::write(home.path().join("typo.toml"), "[amqp]\nhartbeat = '5s'").unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (flags, cause) in [
        (["--config", "typo.toml"], "typo.toml, line 2: amqp.hartbeat: unknown field"),
        (["--config", "absent.toml"], "cannot read absent.toml: No such file"),
        (["--amqp-listen", &address], &format!("cannot listen for AMQP on {address}: Address already in use")),
        (["--data-dir", "typo.toml/data"], "typo.toml/data: Not a directory"),
    ] {
        assert_refused(quiet_leveret(home.path()).args(flags), cause);
    }

    // In a user namespace without a mapping, modes bind even root.
    let (dir, mut unshare) = (tempdir().unwrap(), confined("unshare", home.path()));
    fs::set_permissions(&dir, Permissions::from_mode(0o500)).unwrap();
    unshare.args(["--user", env!("CARGO_BIN_EXE_leveret"), "--amqp-listen", "127.0.0.1:0", "--data-dir"]);
    assert_refused(unshare.arg(dir.path()), "Permission denied");
}

#[test]
fn a_second_process_leaves_the_first_its_directory_and_socket() {
    let (broker, home) = (Broker::start(), tempdir().unwrap());
    let mut second = quiet_leveret(home.path());
    second.arg("--data-dir").arg(broker.data()).args(["--amqp-listen", &broker.address.to_string()]);
    assert_refused(&mut second, &format!("{} is in use", broker.data().display()));
    assert_eq!(broker.try_ctl(&["status", "--formatter", "json"]).json()["pid"], broker.pid().as_raw_pid());
}

#[test]
fn a_start_that_fails_is_not_taken_for_a_crash() {
    let (mut broker, home) = (Broker::start(), tempdir().unwrap());
    broker.client().run([queue("q"), put("q", "1")]);
    broker.terminate();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut failing = quiet_leveret(home.path());
    failing.arg("--data-dir").arg(broker.data()).args(["--amqp-listen", &taken.local_addr().unwrap().to_string()]);
    assert_refused(&mut failing, "Address already in use");
    broker.resume();
    assert!(!broker.client().fetch("q").redelivered);
}
