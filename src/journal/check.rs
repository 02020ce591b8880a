//! Verifies a stopped node's directory without changing it.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use bytes::Bytes;

use super::disk::{Directory, Folder};
use super::engine::Engine;
use super::lane::Lane;
use super::replay::Replay;
use super::sizes::Sizes;
use super::{Error, Id, manifest, pages, recovery, segment};

/// What a start on the directory would find.
#[derive(Debug, Default)]
pub struct Report {
    pub definitions: BTreeMap<Id, Bytes>,
    /// How many persistent messages can be read, under the id of their definition.
    pub messages: BTreeMap<Id, u64>,
    pub damage: Vec<Damage>,
}

/// Files are named from the data directory.
#[derive(Debug, PartialEq)]
pub enum Damage {
    /// Blocks that had been synced cannot be read.
    Log { file: String, blocks: u64 },
    /// Unsettled messages cannot be read from this segment or, without one, from the log.
    Messages { queue: Id, messages: u64, segment: Option<String> },
}

/// Reads the manifest, the log since the last checkpoint, and every page that holds an unsettled message.
pub fn check(directory: &Path) -> Result<Report, Error> {
    let check = || {
        let disk = Directory::inspect(directory)?;
        // sled has no way to open its files without writing to them.
        let copy = tempfile::tempdir()?;
        copy_tree(&directory.join(Folder::Manifest.name()), copy.path())?;
        let manifest = manifest::Sled::open(copy.path())?;
        inspect(&Engine::new(Box::new(disk), Box::new(manifest), Sizes::new(0, 0)))
    };
    check().map_err(|error| error.in_directory(directory))
}

pub(super) fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => copy_tree(&entry.path(), &to.join(entry.file_name()))?,
            // Not `fs::copy`, which would make the copy of a read-only backup read-only.
            false => {
                _ = io::copy(&mut fs::File::open(entry.path())?, &mut fs::File::create(to.join(entry.file_name()))?)?
            }
        }
    }
    Ok(())
}

pub(super) fn inspect(engine: &Engine) -> Result<Report, Error> {
    /// Replayed pages are of no use here, and are dropped whenever they come to this much.
    const PAGES: usize = 8 << 20;
    let found = recovery::survey(engine)?;
    let mut replay = Replay::new(engine, found.definitions, found.checkpoint.first_block);
    replay.run(&found.log_files[found.first_file..], || {
        for queue_store in if engine.memory() > PAGES { engine.all_queue_stores() } else { Vec::new() } {
            queue_store.lock(engine).contents.lanes.iter_mut().for_each(Lane::forget_pages);
        }
    })?;

    let path = |folder: Folder, name: String| format!("{}/{name}", folder.name());
    let mut report = Report::default();
    for &(file, blocks) in &replay.damaged {
        report.damage.push(Damage::Log { file: path(Folder::Log, file.name()), blocks });
    }
    for (queue, messages) in replay.lost() {
        report.damage.push(Damage::Messages { queue, messages, segment: None });
    }
    for queue_store in
        engine.all_queue_stores().iter().filter(|queue_store| replay.definitions.contains_key(&queue_store.id))
    {
        for lane in &queue_store.lock(engine).contents.lanes {
            let mut readable = lane.summary.live.len();
            for listed in &lane.segments {
                let missing = pages::read_all(engine, listed, &lane.summary.live, |_| Ok(()))?;
                let messages = missing.ids.len();
                if messages > 0 {
                    readable -= messages;
                    let segment = Some(path(Folder::Segments, segment::name(missing.segment)));
                    report.damage.push(Damage::Messages { queue: queue_store.id, messages, segment });
                }
            }
            *report.messages.entry(queue_store.id).or_default() +=
                if lane.summary.id.holds_messages() { readable } else { 0 };
        }
    }
    Ok(Report { definitions: replay.definitions, ..report })
}
