//! Which events are wanted.

use std::cmp::Reverse;
use std::time::{SystemTime, UNIX_EPOCH};

use memchr::memmem::Finder;
use serde_json::Value;

use super::event::Event;
use crate::message::Millis;

/// What every line starts with, before its time.
const LINE_START: &[u8] = br#"{"time":""#;

/// All conditions must hold.
#[derive(Default)]
pub struct Query {
    pub since: Option<Millis>,
    pub until: Option<Millis>,
    pub vhost: Option<String>,
    pub user: Option<String>,
    pub name: Option<String>,
    /// Whole kinds, or their first words. Without any, all are wanted.
    pub kinds: Vec<String>,
    /// How many of the newest.
    pub limit: usize,
}

/// Reads a time such as `2026-03-01T03:00:00Z`, or how long ago it was, such as `10m`.
pub fn parse_time(text: &str) -> Result<Millis, String> {
    let millis = |duration: std::time::Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
    if let Ok(ago) = humantime::parse_duration(text) {
        return Ok(Millis(Millis::now().0.saturating_sub(millis(ago))));
    }
    let time = humantime::parse_rfc3339(text).map_err(|_| {
        format!("expected how long ago, such as 10m, or a time in UTC, such as 2026-03-01T03:00:00Z, not '{text:.40}'")
    })?;
    Ok(Millis::from_unix_millis(millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())))
}

impl Query {
    pub(super) fn start(&self) -> SystemTime {
        UNIX_EPOCH + std::time::Duration::from_millis(self.since.map_or(0, Millis::unix_millis))
    }

    /// Those among `lines` that are wanted, last first.
    pub(super) fn search<'a>(&'a self, lines: &'a [u8]) -> impl Iterator<Item = Event> + 'a {
        let [since, until] = [self.since, self.until].map(|time| time.map(Millis::to_rfc3339));
        let is_in_time = move |line: &&[u8]| {
            let time = line.strip_prefix(LINE_START).and_then(|rest| rest.split(|&byte| byte == b'"').next());
            time.is_some_and(|time| {
                since.as_ref().is_none_or(|since| since.as_bytes() <= time)
                    && until.as_ref().is_none_or(|until| time <= until.as_bytes())
            })
        };
        // Searching is many times quicker than parsing.
        let fields = [("vhost", &self.vhost), ("user", &self.user), ("name", &self.name)];
        let finders = Vec::from_iter(fields.into_iter().filter_map(|(field, wanted)| {
            Some(Finder::new(&format!("\"{field}\":{}", Value::from(wanted.as_deref()?))).into_owned())
        }));
        let mut end = lines.len();
        let starts = memchr::memrchr_iter(b'\n', lines).map(|at| at + 1).chain([0]);
        (starts.map(move |start| &lines[start..std::mem::replace(&mut end, start)]))
            .filter(is_in_time)
            .filter(move |line| finders.iter().all(|finder| finder.find(line).is_some()))
            .filter_map(|line| serde_json::from_slice(line).ok())
            .filter(|event| self.admits(event))
    }

    fn admits(&self, event: &Event) -> bool {
        let fields = [(&self.vhost, &event.vhost), (&self.user, &event.user), (&self.name, &event.name)];
        let is_of_kind =
            |kind: &String| event.kind.strip_prefix(kind).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        fields.iter().all(|(wanted, found)| wanted.is_none() || wanted == found)
            && (self.kinds.is_empty() || self.kinds.iter().any(is_of_kind))
    }

    /// Puts them in order of time, each once, and keeps the newest. Returns whether any had to go.
    pub fn conclude(&self, events: &mut Vec<Event>) -> bool {
        // Only the node that has served a queue knows how many messages it had.
        events.sort_by(|a, b| (&a.id, Reverse(a.messages), &a.time).cmp(&(&b.id, Reverse(b.messages), &b.time)));
        events.dedup_by(|a, b| a.id == b.id);
        // Ids rise within a node's millisecond.
        events.sort_by(|a, b| a.time.cmp(&b.time));
        events.drain(..events.len().saturating_sub(self.limit)).count() > 0
    }
}
