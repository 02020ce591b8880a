//! A wall clock for one broker that a test can set, through libfaketime.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::UNIX_EPOCH;

use leveret::journal::Journal;
use tempfile::TempDir;

use super::{Broker, Ended, Value};

pub struct WallClock {
    folder: TempDir,
    variables: Vec<String>,
}

impl WallClock {
    pub fn new() -> Self {
        let folders = fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path()).chain(["/usr/lib".into()]);
        let mut libraries = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1"));
        let library = libraries.find(|path| path.exists()).expect("libfaketime is missing; run tests/set-up");
        let folder = TempDir::new().unwrap();
        let variables = vec![
            format!("LD_PRELOAD={}", library.display()),
            format!("FAKETIME_TIMESTAMP_FILE={}", folder.path().join("offset").display()),
            "FAKETIME_NO_CACHE=1".into(),
            "FAKETIME_DONT_FAKE_MONOTONIC=1".into(),
            "FAKETIME_FORCE_MONOTONIC_FIX=0".into(),
        ];
        let clock = Self { folder, variables };
        clock.set(0);
        clock
    }

    /// A minute after a fixture was written, so that nothing in it has expired.
    pub fn after(archive: &str) -> Self {
        let clock = Self::new();
        Ended::run(Command::new("tar").args(["xzf", archive, "definitions.json"]).current_dir(&clock.folder)).output();
        let written = fs::metadata(clock.folder.path().join("definitions.json")).unwrap().mtime();
        clock.set(written + 60 - UNIX_EPOCH.elapsed().unwrap().as_secs() as i64);
        clock
    }

    /// So many seconds ahead of the true time.
    pub fn set(&self, seconds: i64) {
        let new = self.folder.path().join("new");
        fs::write(&new, format!("{seconds:+}\n")).unwrap();
        fs::rename(new, self.folder.path().join("offset")).unwrap();
    }

    /// For [`Broker::wrapped`] and [`Broker::resume_wrapped`].
    pub fn wrapper(&self) -> Vec<&str> {
        ["env"].into_iter().chain(self.variables.iter().map(String::as_str)).collect()
    }
}

impl Broker {
    /// Makes a stopped broker's data look as if it were from before the machine's last boot.
    pub fn forget_boot(&self) {
        const PREFIX: &[u8] = b"#clock\n";
        let (journal, definitions) = Journal::open(&self.data(), 1 << 24).unwrap();
        let (&id, note) = definitions.iter().find(|(_, value)| value.starts_with(PREFIX)).unwrap();
        let mut note: Value = serde_json::from_slice(&note[PREFIX.len()..]).unwrap();
        (note["boot"], note["at_boot"]) = ("another".into(), 0.into());
        journal.define(vec![(id, Some([PREFIX, note.to_string().as_bytes()].concat().into()))]);
        journal.close().unwrap();
        drop(journal);
        // sled lets go of its lock a moment later.
        let catalog = fs::File::open(self.data().join("catalog/db")).unwrap();
        catalog.lock().unwrap();
        catalog.unlock().unwrap();
    }
}
