//! A node's files of history. As a file ages, its frames are merged into longer steps, and at last it goes.
//!
//! A file is named by the length of its steps and the time at which it ends, both in milliseconds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, RwLock};

use super::file::{HistoryFile, Rows};
use super::row::Levels;
use super::series::{Series, Step};
use crate::message::Millis;

/// The shortest, in milliseconds.
pub const STEP: u64 = 5000;
const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;

struct Tier {
    step: u64,
    /// Of a file. It is a whole number of the next tier's steps.
    span: u64,
    kept_for: u64,
}

const TIERS: [Tier; 4] = [
    Tier { step: STEP, span: 5 * MINUTE, kept_for: 10 * MINUTE },
    Tier { step: MINUTE, span: HOUR, kept_for: HOUR },
    Tier { step: 10 * MINUTE, span: 6 * HOUR, kept_for: 24 * HOUR },
    Tier { step: HOUR, span: 24 * HOUR, kept_for: 7 * 24 * HOUR },
];

pub struct History {
    /// Locked to write while files change.
    directory: RwLock<PathBuf>,
    /// Of the node, its vhosts and the queues that it serves, as last recorded.
    current: Mutex<BTreeMap<u64, Levels>>,
}

struct Listed {
    tier: usize,
    end: u64,
    path: PathBuf,
}

fn round_up(time: Millis, length: u64) -> u64 {
    time.0.div_ceil(length).saturating_mul(length)
}

/// Oldest first.
fn list(directory: &Path) -> io::Result<Vec<Listed>> {
    let listed = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (step, end) = name.to_str()?.split_once('-')?;
        let tier = TIERS.iter().position(|tier| step.parse() == Ok(tier.step))?;
        Some(Listed { tier, end: end.parse().ok()?, path: entry.path() })
    };
    let mut all = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => Vec::from_iter(entries?.flatten().filter_map(listed)),
    };
    all.sort_unstable_by_key(|file| (std::cmp::Reverse(file.tier), file.end));
    Ok(all)
}

impl Tier {
    fn file_for(&self, directory: &Path, end: Millis) -> io::Result<HistoryFile> {
        HistoryFile::open(&directory.join(format!("{}-{}", self.step, round_up(end, self.span))), true)
    }
}

impl History {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory: directory.into(), current: Mutex::default() }
    }

    /// `None` for a subject that has gone from this node.
    pub fn set_current(&self, key: u64, levels: Option<Levels>) {
        match levels {
            Some(levels) => self.current.lock().insert(key, levels),
            None => self.current.lock().remove(&key),
        };
    }

    /// This and what follows it block.
    pub fn append(&self, end: Millis, rows: &Rows) -> io::Result<()> {
        let directory = &*self.directory.write();
        fs::create_dir_all(directory)?;
        let is_old = |file: &Listed| file.end.saturating_add(TIERS[file.tier].kept_for) < end.0;
        // The finest first, so that a file has all its frames before it is merged in turn.
        while let Some(old) = list(directory)?.into_iter().filter(is_old).min_by_key(|file| (file.tier, file.end)) {
            if let Some(next) = TIERS.get(old.tier + 1) {
                coarsen(&HistoryFile::open(&old.path, false)?, next, directory)?;
            }
            fs::remove_file(old.path)?;
        }
        TIERS[0].file_for(directory, end)?.append(end, rows)
    }

    /// The end of the last step that has a frame.
    pub fn last_step(&self) -> io::Result<Option<Millis>> {
        let directory = &*self.directory.read();
        let Some(last) = list(directory)?.pop() else { return Ok(None) };
        Ok(HistoryFile::open(&last.path, false)?.frames.last().map(|frame| frame.end))
    }

    /// For each key, its steps that end after `since`.
    pub fn read(&self, keys: &BTreeSet<u64>, since: Millis) -> io::Result<BTreeMap<u64, Series>> {
        let series = |key: &u64| (*key, Series { steps: Vec::new(), current: self.current.lock().get(key).copied() });
        let (mut all, directory) = (BTreeMap::from_iter(keys.iter().map(series)), &*self.directory.read());
        for Listed { tier, path, .. } in list(directory)?.into_iter().filter(|file| file.end > since.0) {
            let file = HistoryFile::open(&path, false)?;
            for frame in file.frames.iter().filter(|frame| frame.end > since) {
                for (key, row) in file.rows(frame, Some(keys))? {
                    all.entry(key).or_default().steps.push(Step { end: frame.end, length: TIERS[tier].step, row });
                }
            }
        }
        all.values_mut().for_each(|series| series.steps.sort_by_key(|step| step.end));
        Ok(all)
    }
}

fn coarsen(file: &HistoryFile, into: &Tier, directory: &Path) -> io::Result<()> {
    for frames in file.frames.chunk_by(|a, b| round_up(a.end, into.step) == round_up(b.end, into.step)) {
        let (end, mut rows) = (Millis(round_up(frames[0].end, into.step)), Rows::new());
        for frame in frames {
            for (key, row) in file.rows(frame, None)? {
                rows.entry(key).and_modify(|earlier| earlier.absorb(row)).or_insert(row);
            }
        }
        let coarse = into.file_for(directory, end)?;
        // It has the frame already if a crash came before the finer file was removed.
        if !rows.is_empty() && coarse.frames.iter().all(|frame| frame.end != end) {
            coarse.append(end, &rows)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::history::Row;

    #[test]
    fn nothing_is_lost_as_steps_grow_and_a_week_is_kept() {
        for seed in 0..4 {
            let (mut random, directory) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
            let (history, mut now, mut written) = (History::new(directory.path().into()), Millis(1 << 40), Vec::new());
            for ready in 1..400 {
                let pause = [STEP, STEP, MINUTE, 4 * HOUR][random.usize(..4)];
                now = Millis(round_up(now.plus(pause), STEP));
                let row = Row { counts: [3; 11], before: None, after: Levels { ready, ..Levels::default() } };
                history.append(now, &Rows::from_iter((0..100).map(|key| (key * 7, row)))).unwrap();
                written.push((now, ready));
            }
            let series = &history.read(&[70 * 7, 1].into(), Millis(0)).unwrap()[&(70 * 7)];
            let start = series.steps[0].end.0 - series.steps[0].length;
            assert!((7 * 24 * HOUR - 5 * HOUR..9 * 24 * HOUR).contains(&(now.0 - start)), "seed {seed}");
            let kept = written.iter().filter(|(time, _)| time.0 > start).count() as u64;
            assert_eq!(series.totals(&[now], |row| row.counts[0]), [3 * kept], "seed {seed}");
            for &(time, ready) in written.iter().filter(|(time, _)| time.plus(10 * MINUTE) >= now) {
                assert_eq!(series.levels_at(time).map(|levels| levels.ready), Some(ready), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_frame_that_is_cut_short_costs_only_itself() {
        let directory = tempfile::tempdir().unwrap();
        let (history, rows) = (History::new(directory.path().into()), Rows::from([(1, Row::default())]));
        [5000, 10_000].into_iter().for_each(|end| history.append(Millis(end), &rows).unwrap());
        let file = fs::File::options().write(true).open(directory.path().join("5000-300000")).unwrap();
        file.set_len(file.metadata().unwrap().len() - 3).unwrap();
        history.append(Millis(15_000), &rows).unwrap();
        let steps = &history.read(&[1].into(), Millis(0)).unwrap()[&1].steps;
        assert_eq!(Vec::from_iter(steps.iter().map(|step| step.end.0)), [5000, 15_000]);
    }
}
