//! Topics and filters, and the routing keys that stand for them.

use super::fault::{Fault, Reason};
use crate::client::{Operation, Session};
use crate::exception::Exception;

/// That of a routing key.
const MAX_LENGTH: usize = 255;
pub const SHARE: &str = "$share/";

/// Slashes and dots change places, so the same step leads from a topic to its key and back.
#[inline]
pub fn swap(byte: u8) -> u8 {
    match byte {
        b'/' => b'.',
        b'.' => b'/',
        other => other,
    }
}

/// For a topic or a filter.
pub fn key(text: &str) -> String {
    let swapped = |letter: char| if letter.is_ascii() { swap(letter as u8).into() } else { letter };
    text.chars().map(|letter| if letter == '+' { '*' } else { swapped(letter) }).collect()
}

/// Whether a publish would be allowed. It may wait for a back end.
pub async fn ask_publish(session: &Session, topic: &str) -> Result<(), Exception> {
    let (exchange, key) = (exchange(session), &key(topic));
    session.await_rights(Operation::Publish { exchange, key }).await?;
    session.check_publish(exchange, key)
}

/// `None` if no topic has this key.
pub fn from_key(key: &[u8]) -> Option<String> {
    String::from_utf8(key.iter().copied().map(swap).collect()).ok().filter(|topic| is_name(topic))
}

pub fn is_name(topic: &str) -> bool {
    !topic.is_empty() && !topic.bytes().any(|byte| matches!(byte, b'+' | b'#' | 0))
}

#[inline]
pub fn check_name(topic: &str) -> Result<(), Fault> {
    if !is_name(topic) {
        return Err(Reason::BadTopic.because("a topic is not empty, and has no '+', '#' or null character"));
    }
    check_length(topic, Reason::BadTopic)
}

fn check_length(text: &str, reason: Reason) -> Result<(), Fault> {
    match text.len() {
        ..=MAX_LENGTH => Ok(()),
        length => Err(reason.because(format_args!("a topic or filter has at most {MAX_LENGTH} bytes, not {length}"))),
    }
}

/// The filter within a shared subscription's `$share/GROUP/FILTER`.
pub fn shared(filter: &str) -> Option<&str> {
    let (group, filter) = filter.strip_prefix(SHARE)?.split_once('/')?;
    is_name(group).then_some(filter)
}

pub fn check_filter(whole: &str) -> Result<(), Fault> {
    let filter = if whole.starts_with(SHARE) { shared(whole).unwrap_or_default() } else { whole };
    let mut levels = filter.rsplit('/').enumerate();
    let is_level = |(from_end, level): (usize, &str)| {
        level.is_empty() || is_name(level) || level == "+" || level == "#" && from_end == 0
    };
    if filter.is_empty() || !levels.all(is_level) {
        return Err(Reason::BadFilter.because("not a topic filter"));
    }
    check_length(whole, Reason::BadFilter)
}

/// What every topic that matches the filter starts with.
pub fn prefix(filter: &str) -> &str {
    // `a/#` matches `a`.
    filter.find(['+', '#']).map_or(filter, |wildcard| &filter[..wildcard.saturating_sub(1)])
}

pub fn matches(filter: &str, topic: &str) -> bool {
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.as_bytes().split(|&byte| byte == b'/');
    for wanted in filter.as_bytes().split(|&byte| byte == b'/') {
        if wanted == b"#" {
            return true;
        } else if levels.next().is_none_or(|level| wanted != b"+" && wanted != level) {
            return false;
        }
    }
    levels.next().is_none()
}

/// The exchange that all topics go through.
#[inline]
pub fn exchange(session: &Session) -> &str {
    session.connections.mqtt_exchange.get().map_or("amq.topic", String::as_str)
}
