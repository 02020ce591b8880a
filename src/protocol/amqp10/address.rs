//! Addresses: the paths by which links and messages name exchanges and queues.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

pub const MANAGEMENT: &str = "/management";
const TOPICS: &str = "amq.topic";
/// For a name or a routing key.
pub const MAX_LENGTH: usize = 255;

#[derive(Clone, Debug, PartialEq)]
pub enum Address<'a> {
    Queue(Cow<'a, str>),
    Exchange {
        name: Cow<'a, str>,
        key: Cow<'a, str>,
    },
    /// The rest are of version 1. This queue is declared if it is not there.
    NewQueue(Cow<'a, str>),
    /// As a target without a key it takes each message's `subject`. As a source it is bound to a new queue.
    Binding {
        exchange: Cow<'a, str>,
        key: Option<Cow<'a, str>>,
    },
}

impl<'a> Address<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        match text.starts_with("/queues/") || text.starts_with("/exchanges/") {
            true => Self::parse_v2(text),
            false => Self::parse_v1(text),
        }
    }

    /// Only these may stand in a message's `to`.
    pub fn parse_v2(text: &'a str) -> Option<Self> {
        if let Some(queue) = text.strip_prefix("/queues/") {
            return decode(queue).filter(|name| !name.is_empty()).map(Self::Queue);
        }
        let path = text.strip_prefix("/exchanges/")?;
        let (name, key) = path.split_once('/').unwrap_or((path, ""));
        let name = decode(name).filter(|name| !name.is_empty() && name != "amq.default")?;
        Some(Self::Exchange { name, key: decode(key).filter(|_| !key.contains('/'))? })
    }

    fn parse_v1(text: &'a str) -> Option<Self> {
        let parts = Vec::from_iter(text.splitn(5, '/'));
        let name = |part: &'a str| unescape(part).filter(|name| !name.is_empty());
        Some(match parts[..] {
            [queue] | ["", "queue", queue] if !has_line_end(queue) => Self::NewQueue(name(queue)?),
            ["", "queue"] => Self::Binding { exchange: "".into(), key: None },
            ["", "amq", "queue", queue] => Self::Queue(name(queue)?),
            ["", "topic", key] => Self::Binding { exchange: TOPICS.into(), key: Some(name(key)?) },
            ["", "exchange", exchange] | ["", "exchange", exchange, ""] => {
                Self::Binding { exchange: name(exchange)?, key: None }
            }
            ["", "exchange", exchange, key] => Self::Binding { exchange: name(exchange)?, key: Some(name(key)?) },
            _ => return None,
        })
    }

    /// The exchange and the routing key that lead there. Without a key, it is the message's `subject`.
    pub fn route(&self) -> (&str, Option<&str>) {
        match self {
            Self::Queue(name) | Self::NewQueue(name) => ("", Some(name)),
            Self::Exchange { name, key } => (name, Some(key)),
            Self::Binding { exchange, key } => (exchange, key.as_deref()),
        }
    }
}

/// AMQP 0-9-1 drops line ends from a name, so it could not reach a queue that was declared with one.
pub fn has_line_end(name: &str) -> bool {
    name.contains(['\r', '\n'])
}

/// `None` unless it is UTF-8, and each `%` is followed by two hexadecimal digits.
pub fn percent_decode(part: &str) -> Option<Cow<'_, str>> {
    let is_escape =
        |rest: &str| rest.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    percent_decode_str(part).decode_utf8().ok().filter(|_| part.split('%').skip(1).all(is_escape))
}

fn decode(part: &str) -> Option<Cow<'_, str>> {
    percent_decode(part).filter(|decoded| decoded.len() <= MAX_LENGTH)
}

/// Version 1 escapes nothing but the slash.
fn unescape(part: &str) -> Option<Cow<'_, str>> {
    let text = if part.contains("%2F") { Cow::Owned(part.replace("%2F", "/")) } else { part.into() };
    (text.len() <= MAX_LENGTH).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_its_route_or_is_refused() {
        let long = format!("/queues/{}", "q".repeat(256));
        for (text, route) in [
            ("/queues/a%2Fb%20%C3%A9", Some(("", Some("a/b é")))),
            ("/exchanges/x", Some(("x", Some("")))),
            ("/exchanges/x/a%2Fb", Some(("x", Some("a/b")))),
            ("/exchanges/x/a/b", None),
            ("/exchanges//key", None),
            ("/exchanges/amq.default/key", None),
            ("/queues/", None),
            ("/queues/100%", None),
            ("/queues/%ff", None),
            (&long, None),
            ("a%2Fb%20", Some(("", Some("a/b%20")))),
            ("/queue/q", Some(("", Some("q")))),
            ("/queue", Some(("", None))),
            ("/amq/queue/q", Some(("", Some("q")))),
            ("/topic/a.*", Some(("amq.topic", Some("a.*")))),
            ("/exchange/x", Some(("x", None))),
            ("/exchange/x/key", Some(("x", Some("key")))),
            ("/exchange/x/key/more", None),
            ("/temp-queue/q", None),
            ("a/b", None),
            ("a\nb", None),
            ("/queue/a\r", None),
            ("", None),
        ] {
            assert_eq!(Address::parse(text).as_ref().map(Address::route), route, "{text}");
        }
    }
}
