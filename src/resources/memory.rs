//! How much memory the process has and may have, as Linux tells it.

use std::fs;
use std::path::Path;

pub fn resident_memory() -> Option<u64> {
    kilobytes(Path::new("/proc/self/status"), "VmRSS:")
}

/// The least of the machine's memory and the limits of the process's control groups. `root` is `/` but in tests.
pub fn total_memory(root: &Path) -> Option<u64> {
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let limits = groups.lines().filter_map(|line| group_limit(&root.join("sys/fs/cgroup"), line));
    limits.chain(kilobytes(&root.join("proc/meminfo"), "MemTotal:")).min()
}

/// For message pages in RAM. Each core may keep a few busy queues going, so the budget grows with their number.
pub fn default_page_memory() -> usize {
    const LEAST: usize = 16 << 20;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let share = total_memory(Path::new("/")).map_or(LEAST, |total| (total / 32) as usize);
    (cores * (4 << 20)).min(share).max(LEAST)
}

/// `line` is `ID:CONTROLLERS:PATH`, with no controllers in version 2.
fn group_limit(mounts: &Path, line: &str) -> Option<u64> {
    let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
    let files: &[&str] = match controllers {
        "" => &["memory.max", "memory.high"],
        "memory" => &["memory.limit_in_bytes"],
        _ => return None,
    };
    // A parent's limit holds too, and a container may see its own group as the top one.
    let folders = Path::new(group).ancestors().map(|group| mounts.join(controllers).join(group));
    let paths = folders.flat_map(|folder| files.iter().map(move |file| folder.join(file)));
    paths.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
}

fn kilobytes(file: &Path, label: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let figure = text.lines().find_map(|line| line.strip_prefix(label))?;
    figure.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts() {
        for (case, groups, limits, expected) in [
            ("no limit", "0::/a", &[("a/memory.max", "max\n")][..], 8192),
            ("above the machine", "0::/a", &[("a/memory.max", "9000\n")], 8192),
            ("own group", "0::/a/b", &[("a/b/memory.max", "500\n"), ("c/memory.max", "1\n")], 500),
            ("parent", "0::/a/b", &[("a/b/memory.max", "500\n"), ("a/memory.max", "400\n")], 400),
            ("throttled first", "0::/", &[("memory.max", "500\n"), ("memory.high", "300\n")], 300),
            ("version 1", "5:cpu:/\n4:memory:/a\n0::/", &[("memory/a/memory.limit_in_bytes", "600\n")], 600),
            ("container", "4:memory:/docker/f00", &[("memory/memory.limit_in_bytes", "700\n")], 700),
        ] {
            let root = tempfile::tempdir().unwrap();
            let write = |path: &str, text: &str| {
                let path = root.path().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            };
            write("proc/meminfo", "MemTotal:       8 kB\nMemFree:        1 kB\n");
            write("proc/self/cgroup", groups);
            limits.iter().for_each(|(path, limit)| write(&format!("sys/fs/cgroup/{path}"), limit));
            assert_eq!(total_memory(root.path()), Some(expected), "{case}");
        }
    }
}
