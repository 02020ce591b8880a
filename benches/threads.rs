//! Independent queues on more and more worker threads. What a message costs the broker should stay flat.

mod support;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use support::workload::{Span, Workload};
use support::{Login, Node};

const WORKERS: [usize; 4] = [1, 2, 8, 32];
const TRANSIENT: Workload =
    Workload { prefetch: Some(100), queues: 32, publishers: 32, consumers: 32, ..Workload::of(256) };
const PERSISTENT: Workload = Workload { persistent: true, confirms: Some(100), ..TRANSIENT };

/// `FUTEX_WAIT` and `FUTEX_WAIT_BITSET`, with the flags that glibc, std and parking_lot give them.
const FUTEX_WAITS: &str = "op == 0 || op == 9 || op == 128 || op == 137 || op == 265 || op == 393";
/// Parts of the names of the functions in which a thread waits for a lock: parking_lot's and dashmap's, std's, glibc's.
const LOCKS: [&str; 8] = [
    "lock_slow",
    "lock_shared_slow",
    "lock_exclusive_slow",
    "wait_for_readers",
    "lock_contended",
    "read_contended",
    "write_contended",
    "lll_lock_wait",
];

struct Waits {
    for_locks: f64,
    others: f64,
}

fn main() {
    println!(
        "{} cores. CPU is for one message, and the counts are for 1,000.",
        std::thread::available_parallelism().unwrap()
    );
    for (name, workload) in [("transient", TRANSIENT), ("persistent", PERSISTENT)] {
        println!("{name:<12}{:>12}{:>12}{:>12}{:>12}{:>12}", "Rate", "CPU", "Switches", "Lock waits", "Other waits");
        WORKERS.into_iter().for_each(|workers| measure(workload, workers));
    }
}

fn measure(workload: Workload, workers: usize) {
    let node = Node::start_on(workers);
    let (login, process) = (&Login::guest(node.address), node.process());
    assert!(process.status("Threads:").unwrap().parse::<usize>().unwrap() > workers, "the node has too few threads");
    let costs = || (process.cpu_seconds().unwrap(), process.context_switches().unwrap());

    workload.declare(login, "timed");
    let before = costs();
    let outcome = workload.run(login, "timed", Span::Flow(Duration::from_secs(2)));
    let (after, messages) = (costs(), outcome.deliveries as f64);
    let (cpu, switches) = ((after.0 - before.0) * 1e6 / messages, (after.1 - before.1) * 1e3 / messages);

    // A run of its own, since recording stacks costs the broker CPU time.
    workload.declare(login, "traced");
    let waits = count_waits(&node, || workload.run(login, "traced", Span::Flow(Duration::from_millis(500))).deliveries);
    let [for_locks, others] = match waits {
        Some(Waits { for_locks, others }) => [for_locks, others].map(|count| format!("{:.3}", count * 1e3)),
        None => ["unknown"; 2].map(String::from),
    };
    let rate = outcome.rate();
    println!("{workers:>2} threads  {rate:>10.0}/s{cpu:>9.2} µs{switches:>12.2}{for_locks:>12}{others:>12}");
}

/// For each of the messages that `work` counts. `None` unless perf has recorded every wait, and can name its caller.
fn count_waits(node: &Node, work: impl FnOnce() -> u64) -> Option<Waits> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("waits");
    // It records for as long as `cat` runs, whose echo shows that it has begun.
    let mut perf = Command::new("perf")
        .args(["record", "-q", "-N", "-B", "-e", "syscalls:sys_enter_futex", "--filter", FUTEX_WAITS])
        .args(["--call-graph", "dwarf,512", "-p", &node.process().0.to_string(), "-o"])
        .arg(&file)
        .args(["--", "cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let has_begun =
        writeln!(perf.stdin.as_ref()?).is_ok() && BufReader::new(perf.stdout.as_mut()?).lines().next().is_some();
    let messages = has_begun.then(work);
    let messages = perf.wait().ok().filter(|status| status.success()).and(messages)? as f64;

    let options = ["script", "-F", "tid,ip,sym", "--no-inline", "--max-stack", "3", "--show-lost-events", "-i"];
    let report = Command::new("perf").args(options).arg(&file).output().ok().filter(|done| done.status.success())?;
    let report = String::from_utf8_lossy(&report.stdout);
    let stacks = Vec::from_iter(report.split("\n\n").filter(|stack| !stack.trim().is_empty()));
    // Only Rust's functions have paths. There are none if perf cannot unwind, or the program has no symbols.
    if report.contains("PERF_RECORD_LOST") || !report.contains("::") {
        return None;
    }
    let for_locks = stacks.iter().filter(|stack| LOCKS.iter().any(|name| stack.contains(name))).count();
    Some(Waits { for_locks: for_locks as f64 / messages, others: (stacks.len() - for_locks) as f64 / messages })
}
