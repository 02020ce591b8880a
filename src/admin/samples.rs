//! The `samples` that RabbitMQ's `lengths_age` and `msg_rates_age` ask for, from the history of all nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Api, Body, Error, Object, Others, Routes, Scope, State, Who, traffic};
use crate::broker::Queue;
use crate::message::Millis;
use crate::metrics::Stat;
use crate::metrics::history::{COUNTED, Levels, Row, STEP, Series, Subject};

const PATH: &str = "/api/history";
const MAX_SAMPLES: u64 = 10_000;
/// A longer list has no samples.
const MAX_SUBJECTS: usize = 500;
/// For all subjects of a request together.
const MAX_SAMPLES_IN_ALL: usize = 100_000;
/// How many milliseconds after its end a step has been written.
const WRITTEN_WITHIN: u64 = 500;

pub fn routes() -> Routes {
    Routes::new().post(PATH, Who::Management, own_series)
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    since: Millis,
    subjects: Vec<Subject>,
}

/// For other nodes: this one's part, in the order of the subjects.
async fn own_series(api: State, scope: Scope, Body(wanted): Body<Wanted>) -> Result<Json<Vec<Series>>, Error> {
    let is_visible = |subject: &Subject| match subject {
        Subject::Node => scope.caller.is(Who::Monitoring),
        Subject::Vhost(vhost) => scope.caller.is(Who::Monitoring) || scope.has_vhost(vhost),
        Subject::Queue { vhost, .. } => scope.has_vhost(vhost),
    };
    if wanted.subjects.len() > MAX_SUBJECTS {
        return Err(Error::bad_request(format_args!("subjects: at most {MAX_SUBJECTS}")));
    } else if !wanted.subjects.iter().all(is_visible) {
        return Err(Error::unauthorized("access to a subject's vhost refused"));
    }
    read(&api, &wanted).await.map(Json)
}

async fn read(api: &Api, Wanted { since, subjects }: &Wanted) -> Result<Vec<Series>, Error> {
    let (history, since, keys) = (api.node.history.clone(), *since, Vec::from_iter(subjects.iter().map(Subject::key)));
    let read = move || {
        let mut all = history.read(&keys.iter().copied().collect(), since).map_err(Error::internal)?;
        Ok(keys.iter().map(|key| all.remove(key).unwrap_or_default()).collect())
    };
    api.offload(read).await?
}

/// The times that are asked for, oldest first. Each list is empty unless its age is given.
#[derive(Clone, Default)]
pub struct Sampling {
    lengths: Vec<Millis>,
    rates: Vec<Millis>,
}

impl FromRequestParts<Arc<Api>> for Sampling {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<Api>) -> Result<Self, Error> {
        let Query(asked) = Query::<BTreeMap<String, String>>::try_from_uri(&parts.uri).map_err(Error::bad_request)?;
        let invalid = |why: String| Error::bad_request(why).called("invalid_range_parameters");
        let millis =
            |name: String| match asked.get(&name).filter(|text| !text.is_empty()).map(|text| text.parse::<u32>()) {
                None => Ok(None),
                Some(Ok(seconds @ 1..)) => Ok(Some(u64::from(seconds) * 1000)),
                Some(_) => Err(invalid(format!("{name} must be a whole number of seconds, above 0"))),
            };
        let now = Millis::now().0.saturating_sub(WRITTEN_WITHIN);
        let times = |prefix: &str| {
            let (age, step) = (millis(format!("{prefix}_age"))?, millis(format!("{prefix}_incr"))?.unwrap_or(STEP));
            let Some(age) = age else { return Ok(Vec::new()) };
            if age / step > MAX_SAMPLES {
                return Err(invalid(format!(
                    "{prefix}_age asks for more than {MAX_SAMPLES} samples; raise {prefix}_incr"
                )));
            }
            // No later than the last step that is over, of which there is no newer.
            let last = now - now % STEP;
            Ok(Vec::from_iter((0..=age / step).rev().filter_map(|back| last.checked_sub(back * step)).map(Millis)))
        };
        Ok(Self { lengths: times("lengths")?, rates: times("msg_rates")? })
    }
}

impl Sampling {
    /// `subjects` is called only if samples are asked for.
    pub async fn fetch(
        self,
        api: &Api,
        others: &Others,
        subjects: impl FnOnce() -> Vec<Subject>,
    ) -> Result<Samples, Error> {
        let Some(&since) = self.lengths.first().into_iter().chain(self.rates.first()).min() else {
            return Ok(Samples::default());
        };
        let wanted = Wanted { since, subjects: subjects() };
        let count = wanted.subjects.len();
        if count > MAX_SUBJECTS || count * self.lengths.len().max(self.rates.len()) > MAX_SAMPLES_IN_ALL {
            return Ok(Samples::default());
        }
        let (own, theirs) = tokio::join!(read(api, &wanted), others.post_at(PATH, json!(wanted).to_string().into()));
        let theirs = theirs.iter().filter_map(|text| serde_json::from_slice::<Vec<Series>>(text).ok());
        let mut series = BTreeMap::<_, Vec<_>>::new();
        for of_node in [own?].into_iter().chain(theirs) {
            wanted
                .subjects
                .iter()
                .zip(of_node)
                .for_each(|(subject, one)| series.entry(subject.key()).or_default().push(one));
        }
        Ok(Samples { times: self, series })
    }
}

#[derive(Default)]
pub struct Samples {
    times: Sampling,
    /// By key, with one for each node.
    series: BTreeMap<u64, Vec<Series>>,
}

type Gauge = fn(Millis, &Levels) -> u64;

pub fn subject(queue: &Queue) -> Subject {
    Subject::Queue { vhost: queue.vhost.clone(), name: queue.spec.name.clone() }
}

impl Samples {
    pub fn add_to_queue(&self, queue: &Queue, out: &mut Object<'_>) {
        let Some(parts) = self.series.get(&subject(queue).key()).filter(|_| out.has_stats()) else { return };
        let mut whole = Series::default();
        parts.iter().for_each(|part| whole.merge(part.clone()));
        self.add(&[&whole], &[], out);
    }

    /// The sums of these subjects. `depths` is where the object has those.
    pub fn add_sums(&self, subjects: &[Subject], depths: &[&str], out: &mut Object<'_>) {
        let parts = Vec::from_iter(subjects.iter().filter_map(|subject| self.series.get(&subject.key())).flatten());
        if !parts.is_empty() && out.has_stats() {
            self.add(&parts, depths, out);
        }
    }

    fn add(&self, parts: &[&Series], depths: &[&str], out: &mut Object<'_>) {
        let Sampling { lengths, rates } = &self.times;
        let sum_at =
            |&time: &Millis| Some((time, parts.iter().filter_map(|part| part.levels_at(time)).reduce(Levels::plus)?));
        let levels = Vec::from_iter(lengths.iter().filter_map(sum_at));
        let gauges: [(&str, Gauge); 4] = [
            ("messages_details", |_, levels| levels.messages()),
            ("messages_ready_details", |_, levels| levels.ready),
            ("messages_unacknowledged_details", |_, levels| levels.unacked),
            ("oldest_message_age_details", |time, levels| {
                levels.oldest.map_or(0, |oldest| time.0.saturating_sub(oldest.0))
            }),
        ];
        for (name, read) in gauges.into_iter().filter(|_| !lengths.is_empty()) {
            out.add_within(depths, name, || {
                details(levels.iter().map(|(time, levels)| (*time, read(*time, levels))).collect())
            });
        }

        let handed_out = [Stat::Deliver, Stat::DeliverNoAck, Stat::Get, Stat::GetNoAck];
        let counters = traffic::OF_QUEUE
            .iter()
            .chain(&traffic::OF_CLIENTS)
            .map(|(name, stat)| (*name, std::slice::from_ref(stat)));
        for (name, stats) in counters.chain([("deliver_get", &handed_out[..])]).filter(|_| !rates.is_empty()) {
            let field = format!("{name}_details");
            if out.find(&["message_stats", &field]).is_none() {
                continue;
            }
            let count = |row: &Row| {
                COUNTED.iter().zip(row.counts).filter(|(stat, _)| stats.contains(stat)).map(|(_, n)| n).sum()
            };
            // The last of these is all that has been recorded.
            let times = [&rates[..], &[Millis::NEVER]].concat();
            let mut totals = vec![0; times.len()];
            for part in parts {
                totals.iter_mut().zip(part.totals(&times, count)).for_each(|(sum, more)| *sum += more);
            }
            // So that they lead up to the count of now, unless a restart has set that back.
            let now = out.find(&["message_stats", name]).and_then(Value::as_u64).unwrap_or(0);
            let start = now.saturating_sub(totals.pop().unwrap_or(0));
            let samples = rates.iter().zip(totals).map(|(time, total)| (*time, start + total)).collect();
            out.add_within(&["message_stats"], &field, || details(samples));
        }
    }
}

/// As in RabbitMQ, the newest comes first.
fn details(samples: Vec<(Millis, u64)>) -> Value {
    let listed = samples.iter().rev().map(|(time, value)| json!({"sample": value, "timestamp": time.unix_millis()}));
    let mut details = json!({"samples": Value::from_iter(listed)});
    if let [(start, first), .., (end, last)] = samples[..] {
        details["avg"] = (samples.iter().map(|&(_, value)| value as f64).sum::<f64>() / samples.len() as f64).into();
        details["avg_rate"] = ((last as f64 - first as f64) * 1000.0 / (end.0 - start.0) as f64).into();
    }
    details
}
