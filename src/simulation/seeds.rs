//! Runs each seed in a process of its own, where no counter or other state is left from an earlier one.

use std::io::Read;
use std::ops::Range;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fmt, panic, thread};

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use super::random;
use crate::host::simulated_time;

/// Has a test run this one seed in its own process, and print the nodes' logs.
const ONE_SEED: &str = "CLUSTER_SEED";
/// In real time. A seed that takes longer has a task that spins, or a deadlock.
const LONGEST_RUN: Duration = Duration::from_secs(240);

/// `CLUSTER_SEEDS=100..200` takes the place of `usual`.
pub fn chosen(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var("CLUSTER_SEEDS") else { return usual };
    let (first, end) = text.split_once("..").expect("CLUSTER_SEEDS is a range, such as 10..20");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Runs the scenario for each seed, and returns their logs. `test` is the name of the test that calls this.
pub fn run(test: &str, seeds: impl Iterator<Item = u64> + Send, scenario: fn(u64)) -> Vec<String> {
    if let Ok(seed) = env::var(ONE_SEED) {
        run_here(seed.parse().unwrap(), scenario);
    }
    let (seeds, logs, failures) = (Mutex::new(seeds), Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    let next = || seeds.lock().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                for seed in std::iter::from_fn(next) {
                    match run_apart(test, seed) {
                        Ok(log) => logs.lock().push(log),
                        Err(log) => {
                            println!("{ONE_SEED}={seed} fails: {}", log.lines().last().unwrap_or_default());
                            failures.lock().push(seed);
                        }
                    }
                }
            });
        }
    });
    assert_eq!(failures.into_inner(), [0; 0], "to repeat one of these, set {ONE_SEED} and pass --nocapture");
    logs.into_inner()
}

fn run_apart(test: &str, seed: u64) -> Result<String, String> {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", &format!("simulation::tests::{test}")]).env(ONE_SEED, seed.to_string());
    let (mut child, mut log) = (command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap(), String::new());
    child.stderr.take().unwrap().read_to_string(&mut log).unwrap();
    // A wrong name would run no test, and succeed.
    if child.wait().unwrap().success() && log.ends_with("passed\n") { Ok(log) } else { Err(log) }
}

fn run_here(seed: u64, scenario: fn(u64)) -> ! {
    // Any panic ends the run, also one that tokio would catch.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{}", panic.to_string().replace('\n', " "));
        std::process::exit(1);
    }));
    let time: fn(&mut Writer<'_>) -> fmt::Result = |out| write!(out, "{:7.2?}", simulated_time().unwrap_or_default());
    let targets = env::var("CLUSTER_LOG").map(|targets| targets.parse().unwrap());
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_timer(time);
    let targets = targets.unwrap_or_else(|_| Targets::new().with_target("leveret", Level::INFO));
    tracing_subscriber::registry().with(lines.with_target(false)).with(targets).init();
    thread::spawn(move || {
        random::seed(seed);
        scenario(seed);
        eprintln!("passed");
        std::process::exit(0);
    });
    thread::sleep(LONGEST_RUN);
    panic!("the simulated time stands still");
}
