//! Destinations: the paths by which STOMP names exchanges and queues.

use super::refusal::Refusal;

const TOPICS: &str = "amq.topic";
pub const TEMP_QUEUE: &str = "/temp-queue/";
pub const REPLY_QUEUE: &str = "/reply-queue/";
pub const PREFIXES: [&str; 6] = ["/temp-queue", "/exchange", "/topic", "/queue", "/amq/queue", REPLY_QUEUE];

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    /// It is declared on first use.
    Queue(String),
    ExistingQueue(String),
    Exchange {
        name: String,
        key: String,
    },
}

impl Destination {
    pub fn parse(text: &str, command: &str) -> Result<Self, Refusal> {
        let Some((prefix, rest)) = PREFIXES.into_iter().find_map(|prefix| Some((prefix, text.strip_prefix(prefix)?)))
        else {
            if !text.is_empty() && !text.contains('/') {
                return Self::Queue(unescape(text)).checked();
            }
            let valid = PREFIXES.join(", ");
            let detail = format!("'{text}' is not a valid destination.\nValid destination types are: {valid}.\n");
            return Err(Refusal::new("Unknown destination", detail));
        };
        let invalid = |detail| Err(Refusal::new("Invalid destination", detail));
        let mut parts = rest.strip_prefix('/').unwrap_or_default().split('/').map(unescape);
        match (prefix, parts.next().filter(|name| !name.is_empty()), parts.next(), parts.next()) {
            (REPLY_QUEUE, ..) => Self::ExistingQueue(rest.into()),
            ("/temp-queue", ..) => return invalid(format!("'{text}' is not a valid destination for '{command}'\n")),
            ("/queue", Some(name), None, _) => Self::Queue(name),
            ("/amq/queue", Some(name), None, _) => Self::ExistingQueue(name),
            ("/topic", Some(key), None, _) => Self::Exchange { name: TOPICS.into(), key },
            ("/exchange", Some(name), key, None) => Self::Exchange { name, key: key.unwrap_or_default() },
            _ => return invalid(format!("'{rest}' is not a valid {} destination\n", prefix.replace('/', ""))),
        }
        .checked()
    }

    fn checked(self) -> Result<Self, Refusal> {
        let (exchange, key) = self.address();
        if exchange.len().max(key.len()) > 255 {
            return Err(Refusal::new("Invalid destination", "a name or a routing key has at most 255 bytes\n"));
        }
        Ok(self)
    }

    /// The exchange and the routing key that lead there.
    pub fn address(&self) -> (&[u8], &[u8]) {
        match self {
            Self::Queue(name) | Self::ExistingQueue(name) => (b"", name.as_bytes()),
            Self::Exchange { name, key } => (name.as_bytes(), key.as_bytes()),
        }
    }
}

fn unescape(part: &str) -> String {
    part.replace("%2F", "/")
}

/// The destination that a message with this address was sent to.
pub fn of_address(exchange: &[u8], key: &[u8]) -> String {
    let [exchange, key] = [exchange, key].map(|part| String::from_utf8_lossy(part).replace('/', "%2F"));
    match exchange.as_str() {
        "" => format!("/queue/{key}"),
        TOPICS => format!("/topic/{key}"),
        _ if key.is_empty() => format!("/exchange/{exchange}"),
        _ => format!("/exchange/{exchange}/{key}"),
    }
}
