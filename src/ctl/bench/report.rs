//! A line for each second, and the summary.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::{Map, Value, json};

use super::meter::Tally;
use super::options::Options;
use crate::ctl::failure::Failure;
use crate::ctl::output::{Format, Output, print};

/// Each by its heading and its name in JSON.
const PERCENTILES: [(&str, &str, f64); 6] = [
    ("min", "min", 0.0),
    ("median", "p50", 50.0),
    ("95%", "p95", 95.0),
    ("99%", "p99", 99.0),
    ("99.9%", "p99_9", 99.9),
    ("max", "max", 100.0),
];
/// Those that fit on a second's line.
const LIVE: [(&str, &str, f64); 3] = [PERCENTILES[1], PERCENTILES[3], PERCENTILES[5]];

pub struct Report<'a> {
    output: &'a Output,
    options: &'a Options,
    /// What counts towards the rates, and the time that it took.
    in_time: Tally,
    time: Duration,
    /// With what was still on its way at the end.
    pub total: Tally,
    intervals: Vec<Value>,
}

impl<'a> Report<'a> {
    pub fn new(output: &'a Output, options: &'a Options) -> Self {
        let (in_time, time, total, intervals) = Default::default();
        Self { output, options, in_time, time, total, intervals }
    }

    /// Takes what has happened between the last call and `time`.
    pub fn add(&mut self, tally: &Tally, time: Duration) -> Duration {
        self.in_time.add(tally);
        self.total.add(tally);
        time - std::mem::replace(&mut self.time, time)
    }

    /// The same, and shows it.
    pub fn interval(&mut self, tally: &Tally, time: Duration) -> Result<(), Failure> {
        let (is_first, span) = (self.time.is_zero(), self.add(tally, time));
        if self.output.format == Format::Json {
            self.intervals.push(self.figures(tally, (tally, span)).into());
            return Ok(());
        }
        let rates = self.counts(tally).into_iter().map(|(name, count)| (name.into(), per_second(count, span)));
        // Latency to the consumer if that is measured, and otherwise to the confirm.
        let timed = self.latencies(tally).pop().into_iter();
        let timed = timed.flat_map(|(_, all)| LIVE.map(|(heading, _, share)| (heading.into(), latency(all, share))));
        let (headings, cells): (Vec<_>, Vec<_>) = rates.chain(timed).unzip();
        let header = if is_first && self.output.headers { row("time", headings) + "\n" } else { String::new() };
        let remark = if tally.blocked { "  blocked" } else { "" };
        print(|out| writeln!(out, "{header}{}{remark}", row(&format!("{} s", time.as_secs()), cells)))
    }

    /// How many deliveries are still to come.
    pub fn undelivered(&self) -> u64 {
        let accepted = self.total.published - self.total.nacked;
        (accepted * self.options.copies()).saturating_sub(self.total.received.len())
    }

    pub fn unconfirmed(&self) -> u64 {
        let Tally { published, confirmed, nacked, .. } = &self.total;
        if self.options.confirms > 0 { published - confirmed.len() - nacked } else { 0 }
    }

    /// `cores` is how many this process kept busy.
    pub fn summary(self, broker: String, interrupted: bool, cores: f64) -> Result<(), Failure> {
        let mut object = Map::from_iter([("broker".into(), broker.into()), ("settings".into(), json!(self.options))]);
        object.extend(self.figures(&self.total, (&self.in_time, self.time)));
        let prose = self.prose(interrupted, cores);
        let more = [
            ("unconfirmed", json!(self.unconfirmed())),
            ("undelivered", json!(self.undelivered())),
            ("interrupted", json!(interrupted)),
            ("cores_used", json!((cores * 100.0).round() / 100.0)),
            ("intervals", self.intervals.into()),
        ];
        object.extend(more.map(|(name, value)| (name.into(), value)));
        self.output.report(&object.into(), &prose)
    }

    fn prose(&self, interrupted: bool, cores: f64) -> String {
        let mut lines = vec![String::new(), row("", ["messages".into(), "rate".into()])];
        for ((name, all), (_, in_time)) in self.counts(&self.total).into_iter().zip(self.counts(&self.in_time)) {
            lines.push(row(name, [grouped(all), per_second(in_time, self.time)]));
        }
        for (index, (name, all)) in self.latencies(&self.total).into_iter().enumerate() {
            if index == 0 {
                lines.extend([String::new(), row("latency", PERCENTILES.map(|(heading, ..)| heading.into()))]);
            }
            lines.push(row(name, PERCENTILES.map(|(.., share)| latency(all, share))));
        }
        lines.push(String::new());
        let remarks = [
            ("Refused with a nack", self.total.nacked),
            ("Still unconfirmed at the end", self.unconfirmed()),
            ("Still undelivered at the end", self.undelivered()),
        ];
        let remarks = remarks.into_iter().filter(|&(_, count)| count > 0);
        lines.extend(remarks.map(|(what, count)| format!("{what}: {}", grouped(count))));
        lines.extend(self.total.blocked.then(|| "An alarm on the broker blocked publishers.".into()));
        let (end, seconds) = (if interrupted { "Interrupted after" } else { "Ran for" }, self.time.as_secs_f64());
        lines.push(format!("{end} {seconds:.1} s, in which leveretctl itself used {cores:.2} cores.\n"));
        lines.join("\n")
    }

    fn figures(&self, all: &Tally, (in_time, span): (&Tally, Duration)) -> Map<String, Value> {
        let mut figures = Map::from_iter([("seconds".into(), json!(self.time.as_millis() as f64 / 1000.0))]);
        for ((name, count), (_, in_time)) in self.counts(all).into_iter().zip(self.counts(in_time)) {
            figures.insert(name.into(), json!({"messages": count, "rate": rate(in_time, span)}));
        }
        for (name, all) in self.latencies(all) {
            let each = PERCENTILES.map(|(_, name, share)| (name.to_owned(), json!(percentile(all, share))));
            figures[name]["latency_us"] = Map::from_iter(each).into();
        }
        figures.extend([("nacked".into(), all.nacked.into()), ("blocked".into(), all.blocked.into())]);
        figures
    }

    fn counts(&self, tally: &Tally) -> Vec<(&'static str, u64)> {
        let timed = self.latencies(tally).into_iter().map(|(name, all)| (name, all.len()));
        [("published", tally.published)].into_iter().chain(timed).collect()
    }

    /// Those that this run measures.
    fn latencies<'t>(&self, tally: &'t Tally) -> Vec<(&'static str, &'t Histogram<u64>)> {
        let confirmed = (self.options.confirms > 0).then_some(("confirmed", &tally.confirmed));
        confirmed.into_iter().chain((self.options.consumers > 0).then_some(("received", &tally.received))).collect()
    }
}

fn row(label: &str, cells: impl IntoIterator<Item = String>) -> String {
    format!("{label:9}") + &String::from_iter(cells.into_iter().map(|cell| format!(" {cell:>11}")))
}

fn rate(count: u64, span: Duration) -> u64 {
    (count as f64 / span.as_secs_f64()).round() as u64
}

fn per_second(count: u64, span: Duration) -> String {
    grouped(rate(count, span)) + "/s"
}

fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

fn percentile(all: &Histogram<u64>, share: f64) -> Option<u64> {
    (!all.is_empty()).then(|| all.value_at_percentile(share))
}

fn latency(all: &Histogram<u64>, share: f64) -> String {
    match percentile(all, share) {
        None => "-".into(),
        Some(micros @ ..10_000) => format!("{:.2} ms", micros as f64 / 1e3),
        Some(micros @ ..1_000_000) => format!("{:.1} ms", micros as f64 / 1e3),
        Some(micros) => format!("{:.2} s", micros as f64 / 1e6),
    }
}
