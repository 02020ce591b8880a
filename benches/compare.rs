//! The first table of docs/performance.md, for this checkout and for any other AMQP 0-9-1 broker beside it.

mod support;

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};
use percent_encoding::percent_decode_str;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::broker::{Broker, Source};
use support::workload::{Route, Span, Workload};
use support::{Client, Login, Process};

#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compare --")]
struct Options {
    /// [default: all]
    #[arg(value_parser = PossibleValuesParser::new(WORK.map(|(name, _)| name)))]
    work: Vec<String>,
    /// Also measure the broker that this runs in the foreground, on $PORT and with its data in $DIR
    #[arg(long, value_name = "COMMAND", conflicts_with = "uri")]
    start: Option<String>,
    /// Also measure a running broker, at amqp://[USER:PASSWORD@]HOST[:PORT][/VHOST]
    #[arg(long, value_parser = login)]
    uri: Option<Login>,
    /// That broker's process, for its memory
    #[arg(long, requires = "uri")]
    pid: Option<u32>,
    /// How often each work runs; the table has the medians
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long each run of traffic takes
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u64).range(1..))]
    seconds: u64,
    /// Let the broker and the generator share all cores
    #[arg(long)]
    unpinned: bool,
    /// Cargo passes it.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy)]
enum Work {
    Traffic(&'static str, Workload),
    Idle,
    Backlog,
    Connections,
    Queues,
}

const SAFE: Workload = Workload { persistent: true, confirms: Some(1000), prefetch: Some(1000), ..Workload::of(1024) };
const SHORT: Workload = Workload::of(256);
const WORK: [(&str, Work); 14] = [
    ("small", Work::Traffic("16 B, no acks", Workload::of(16))),
    ("transient", Work::Traffic("1 KiB, each acked", Workload { prefetch: Some(1000), ..Workload::of(1024) })),
    ("safe", Work::Traffic("1 KiB, persistent, 1,000 confirms in flight, each acked", SAFE)),
    (
        "safe-many",
        Work::Traffic(
            "The same over 32 queues, publishers and consumers, with 100 in flight each",
            Workload { confirms: Some(100), prefetch: Some(100), queues: 32, publishers: 32, consumers: 32, ..SAFE },
        ),
    ),
    (
        "safe-single",
        Work::Traffic(
            "1 KiB, persistent, waiting for each confirm",
            Workload { confirms: Some(1), prefetch: Some(100), ..SAFE },
        ),
    ),
    (
        "workers",
        Work::Traffic(
            "256 B to 32 consumers with a prefetch of 1",
            Workload { prefetch: Some(1), consumers: 32, max_backlog: 2000, ..SHORT },
        ),
    ),
    (
        "fanout",
        Work::Traffic(
            "256 B to 16 queues by fanout, counting deliveries",
            Workload { route: Route::Fanout, queues: 16, consumers: 16, ..SHORT },
        ),
    ),
    (
        "topic",
        Work::Traffic(
            "256 B through 2,000 wildcard bindings",
            Workload { route: Route::Topic(2000), queues: 4, publishers: 4, consumers: 4, ..SHORT },
        ),
    ),
    ("large", Work::Traffic("1 MiB", Workload { max_backlog: 8, ..Workload::of(1 << 20) })),
    ("latency", Work::Traffic("Latency at 10,000/s, 99th percentile", Workload { rate: Some(10_000), ..SHORT })),
    ("idle", Work::Idle),
    ("backlog", Work::Backlog),
    ("connections", Work::Connections),
    ("queues", Work::Queues),
];
const BACKLOG: u64 = 2_000_000;
/// Of connections, and of queues.
const MANY: u64 = 5000;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    PerSecond,
    Seconds,
    Milliseconds,
    Mebibytes,
}

/// A row's title, and what a run has found. `None` if that cannot be measured on this broker.
type Figure = (&'static str, Unit, Option<f64>);

fn main() {
    let options = Options::parse();
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).unwrap();
    let cpu = if options.unpinned { None } else { Some(reserve_cpu()) };
    let mut sources = vec![Source::leveret(cpu)];
    sources.extend(options.start.map(|command| Source::Command { command, cpu }));
    sources.extend(options.uri.map(|login| Source::Running { login, process: options.pid.map(Process) }));

    let has_other = sources.len() > 1;
    println!("| Work | leveret |{}", if has_other { " Other | Times better |" } else { "" });
    println!("| --- |{}", " ---: |".repeat(if has_other { 3 } else { 1 }));
    let is_chosen = |name: &str| options.work.is_empty() || options.work.iter().any(|chosen| chosen == name);
    for (_, work) in WORK.into_iter().filter(|(name, _)| is_chosen(name)) {
        // The brokers take turns, so that a slow spell of the machine affects both.
        let mut runs = vec![Vec::new(); sources.len()];
        for _ in 0..options.rounds {
            for (source, runs) in sources.iter().zip(&mut runs) {
                runs.push(measure(work, &mut source.start(), Duration::from_secs(options.seconds)));
            }
        }
        for (row, &(title, unit, _)) in runs[0][0].iter().enumerate() {
            print_row(title, unit, &Vec::from_iter(runs.iter().map(|runs| median(runs, row))));
        }
    }
}

fn measure(work: Work, broker: &mut Broker<'_>, time: Duration) -> Vec<Figure> {
    let (login, name) = (&broker.login.clone(), &format!("leveret-compare-{:08x}", fastrand::u32(..)));
    let start_time = |broker: &Broker<'_>| broker.start_time.map(|time| time.as_secs_f64());
    let memory_at_rest = |broker: &Broker<'_>| {
        sleep(Duration::from_secs(1));
        broker.memory()
    };
    let rate_since = |start: Instant| Some(MANY as f64 / start.elapsed().as_secs_f64());
    match work {
        Work::Traffic(title, workload) => {
            workload.declare(login, name);
            let outcome = workload.run(login, name, Span::Flow(time));
            workload.delete(login, name);
            vec![match outcome.latencies.get(outcome.latencies.len() * 99 / 100) {
                Some(latency) => (title, Unit::Milliseconds, Some(latency.as_secs_f64() * 1e3)),
                None => (title, Unit::PerSecond, Some(outcome.rate())),
            }]
        }
        Work::Idle => {
            let _client = Client::log_in(login, None);
            vec![
                ("Idle: time to start", Unit::Seconds, start_time(broker)),
                ("Idle: memory", Unit::Mebibytes, memory_at_rest(broker)),
            ]
        }
        Work::Backlog => {
            SAFE.declare(login, name);
            let (fill, memory) = (SAFE.run(login, name, Span::Fill(BACKLOG)), broker.memory());
            broker.restart();
            let drain = SAFE.run(login, name, Span::Drain(BACKLOG));
            SAFE.delete(login, name);
            vec![
                ("Backlog of 2,000,000 × 1 KiB, persistent: filling", Unit::PerSecond, Some(fill.rate())),
                ("Backlog: memory", Unit::Mebibytes, memory),
                ("Backlog: restart", Unit::Seconds, start_time(broker)),
                ("Backlog: draining", Unit::PerSecond, Some(drain.rate())),
            ]
        }
        Work::Connections => {
            let start = Instant::now();
            let _clients = Vec::from_iter((0..MANY).map(|_| Client::log_in(login, None)));
            vec![
                ("5,000 connections: opening", Unit::PerSecond, rate_since(start)),
                ("5,000 connections: memory", Unit::Mebibytes, memory_at_rest(broker)),
            ]
        }
        Work::Queues => {
            let (workload, start) = (Workload { queues: MANY, ..SHORT }, Instant::now());
            workload.declare(login, name);
            let figures = vec![
                ("5,000 queues: declaring", Unit::PerSecond, rate_since(start)),
                ("5,000 queues: memory", Unit::Mebibytes, memory_at_rest(broker)),
            ];
            // The data of a broker that was started here is thrown away.
            if broker.start_time.is_none() {
                workload.delete(login, name);
            }
            figures
        }
    }
}

fn median(runs: &[Vec<Figure>], row: usize) -> Option<f64> {
    let mut values: Vec<_> = runs.iter().map(|figures| figures[row].2).collect::<Option<_>>()?;
    values.sort_by(f64::total_cmp);
    Some(values[values.len() / 2])
}

fn print_row(title: &str, unit: Unit, values: &[Option<f64>]) {
    let symbol = match unit {
        Unit::PerSecond => "/s",
        Unit::Seconds => " s",
        Unit::Milliseconds => " ms",
        Unit::Mebibytes => " MiB",
    };
    let mut cells = Vec::from_iter(values.iter().map(|value| value.map(|value| rounded(value) + symbol)));
    if let &[ours, theirs] = values {
        let (over, under) = if unit == Unit::PerSecond { (ours, theirs) } else { (theirs, ours) };
        cells.push(over.zip(under).map(|(over, under)| rounded(over / under)));
    }
    let cells = Vec::from_iter(cells.iter().map(|cell| cell.as_deref().unwrap_or("unknown")));
    println!("| {title} | {} |", cells.join(" | "));
}

/// To three digits, with commas between the thousands.
fn rounded(value: f64) -> String {
    fn grouped(number: u64) -> String {
        if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
    }
    let value = format!("{value:.2e}").parse::<f64>().unwrap();
    if value < 1000.0 { value.to_string() } else { grouped(value as u64) }
}

/// Moves this process off the first core that it may use, and returns that core.
fn reserve_cpu() -> u32 {
    let list = Process::own().status("Cpus_allowed_list:").unwrap();
    let mut cpus = list.split(',').flat_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<u32>().unwrap()..=last.parse().unwrap()
    });
    let (reserved, others) = (cpus.next().unwrap(), Vec::from_iter(cpus.map(|cpu| cpu.to_string())));
    assert!(!others.is_empty(), "there is only one core; use --unpinned");
    let arguments = ["-pc", &others.join(","), &Process::own().0.to_string()];
    let status = Command::new("taskset").args(arguments).stdout(Stdio::null()).status();
    assert!(status.is_ok_and(|status| status.success()), "taskset has failed; install it, or use --unpinned");
    reserved
}

fn login(uri: &str) -> anyhow::Result<Login> {
    let uri = url::Url::parse(uri)?;
    anyhow::ensure!(uri.scheme() == "amqp" && uri.query().is_none(), "expected amqp://, and no options");
    let part = |text: &str, default: &str| {
        percent_decode_str(if text.is_empty() { default } else { text }).decode_utf8_lossy().into_owned()
    };
    Ok(Login {
        address: *uri.socket_addrs(|| Some(5672))?.first().ok_or_else(|| anyhow::anyhow!("the host has no address"))?,
        user: part(uri.username(), "guest"),
        password: part(uri.password().unwrap_or_default(), "guest"),
        vhost: part(uri.path().trim_start_matches('/'), "/"),
    })
}
