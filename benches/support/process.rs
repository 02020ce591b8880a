//! A process's figures from `/proc`. Each is `None` if it cannot be read.

use std::fs;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn own() -> Self {
        Self(std::process::id())
    }

    /// Of the threads that it has now.
    pub fn cpu_seconds(self) -> Option<f64> {
        Some(self.sum_over_threads("schedstat", |line| line.split(' ').next()?.parse().ok())? / 1e9)
    }

    /// Of the threads that it has now, whether they went to sleep or were preempted.
    pub fn context_switches(self) -> Option<f64> {
        let count = |status: &str, label| word_after(status, label)?.parse::<f64>().ok();
        self.sum_over_threads("status", |status| {
            Some(count(status, "\nvoluntary_ctxt_switches:")? + count(status, "nonvoluntary_ctxt_switches:")?)
        })
    }

    /// A size in its status file, such as `VmRSS:`.
    pub fn mebibytes(self, label: &str) -> Option<f64> {
        Some(self.status(label)?.parse::<f64>().ok()? / 1024.0)
    }

    pub fn status(self, label: &str) -> Option<String> {
        word_after(&fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?, label).map(Into::into)
    }

    /// Itself and its descendants, since some brokers are started by a script.
    pub fn family(self) -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| Some(Self(entry.file_name().to_str()?.parse().ok()?)));
        let parents = Vec::from_iter(all.filter_map(|one| Some((one, one.status("PPid:")?.parse::<u32>().ok()?))));
        let (mut family, mut visited) = (vec![self], 0);
        while let Some(&Self(member)) = family.get(visited) {
            family.extend(parents.iter().filter(|&&(_, parent)| parent == member).map(|&(child, _)| child));
            visited += 1;
        }
        family
    }

    fn sum_over_threads(self, file: &str, figure: impl Fn(&str) -> Option<f64>) -> Option<f64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0)).ok()?.flatten();
        let texts = threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok());
        texts.filter_map(|text| figure(&text)).reduce(|sum, one| sum + one)
    }
}

pub fn word_after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    Some(text.split_once(label)?.1.trim_start().split_once(char::is_whitespace)?.0)
}
