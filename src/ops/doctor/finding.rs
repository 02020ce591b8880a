//! One thing that needs attention, and the order in which such things are shown.

use std::borrow::Cow;
use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

const MOST_OF_A_KIND: usize = 20;
/// Of those that follow from another finding, which is the one to act on.
const MOST_EFFECTS_OF_A_KIND: usize = 5;

/// For how many milliseconds an unroutable or dropped message is mentioned.
pub const REPORTED_FOR: u64 = 10 * 60 * 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Critical,
    Warning,
    Notice,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Split,
    Alarm,
    LoginBackend,
    NoMajority,
    NoHome,
    NodeDown,
    Lagging,
    Blocked,
    DiskFilling,
    Certificate,
    HungConsumer,
    Redelivery,
    LinkDown,
    NoUpstream,
    DeadLettersStuck,
    DeadLettersDropped,
    Dropping,
    DeadEnd,
    Overdue,
    Growing,
    NoConsumers,
    Unroutable,
    Churn,
    BadPattern,
    DefaultPassword,
    Tracing,
    Drained,
}

impl Kind {
    /// Whether only the node that it happens on can know of it.
    pub(super) fn is_local(self) -> bool {
        matches!(
            self,
            Self::Alarm
                | Self::LoginBackend
                | Self::Blocked
                | Self::DiskFilling
                | Self::Certificate
                | Self::HungConsumer
                | Self::Redelivery
                | Self::Churn
                | Self::LinkDown
                | Self::Unroutable
                | Self::BadPattern
                | Self::DefaultPassword
                | Self::Tracing
        )
    }
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub(super) kind: Kind,
    pub(super) severity: Severity,
    /// The kind of the findings that this one follows from, and that it is listed after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cause: Option<Kind>,
    /// Only in a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) node: Option<String>,
    pub(super) vhost: Option<String>,
    pub(super) queue: Option<String>,
    pub(super) exchange: Option<String>,
    /// The culprit's tag, and the name of its connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) consumer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) connection: Option<String>,
    /// How many messages that consumer holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) held: Option<u64>,
    pub(super) summary: String,
    pub(super) remedy: Cow<'static, str>,
    /// How many messages or connections it concerns, to put the worst of a kind first.
    #[serde(skip)]
    pub(super) size: u64,
}

impl Finding {
    pub(super) fn new(kind: Kind, severity: Severity, summary: String, remedy: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            severity,
            cause: None,
            node: None,
            vhost: None,
            queue: None,
            exchange: None,
            consumer: None,
            held: None,
            connection: None,
            summary,
            remedy: remedy.into(),
            size: 0,
        }
    }

    fn rank(&self) -> impl Ord {
        (self.kind, self.cause, self.severity, Reverse(self.size), &self.vhost, &self.queue, &self.exchange)
    }
}

/// Lost nodes come first, then what follows from them, and then the worst of the rest. Of each kind there are only a few.
pub fn worst(mut all: Vec<Finding>) -> Vec<Finding> {
    all.sort_unstable_by(|a, b| a.rank().cmp(&b.rank()));
    let mut kept = Vec::new();
    let mut all = all.into_iter().peekable();
    while let Some((kind, cause)) = all.peek().map(|finding| (finding.kind, finding.cause)) {
        let mut same = std::iter::from_fn(|| all.next_if(|finding| (finding.kind, finding.cause) == (kind, cause)));
        kept.extend(same.by_ref().take(if cause.is_some() { MOST_EFFECTS_OF_A_KIND } else { MOST_OF_A_KIND }));
        if let Some(next) = same.next() {
            let summary = more(kind, 1 + same.count() as u64);
            kept.push(Finding { cause, ..Finding::new(kind, next.severity, summary, next.remedy) });
        }
    }
    kept.sort_by_key(|finding| (finding.kind != Kind::NodeDown, finding.cause.is_none(), finding.severity));
    kept
}

fn more(kind: Kind, count: u64) -> String {
    let (things, state) = match kind {
        Kind::DeadLettersStuck => ("more queue", " with dead letters that cannot leave"),
        Kind::DeadLettersDropped => ("more queue", " with dropped dead letters"),
        Kind::HungConsumer => ("more consumer", " with messages held and none settled"),
        Kind::Redelivery => ("more queue", " with a message that keeps coming back"),
        Kind::Dropping => ("more queue", " with dropped messages"),
        Kind::DeadEnd => ("more queue", " with a dead-letter exchange that leads nowhere"),
        Kind::Churn => ("more client", " with a connection or channel for each message"),
        Kind::LinkDown => ("more link", " or shovel in trouble"),
        Kind::NoUpstream => ("more policy setting", " without an upstream"),
        Kind::Overdue => ("more exchange", " with overdue messages"),
        Kind::Growing => ("more queue", " with a growing backlog"),
        Kind::NoConsumers => ("more queue", " with messages and no consumer"),
        Kind::Unroutable => ("more exchange", " with unroutable messages"),
        Kind::BadPattern => ("more pattern", " with a failure"),
        Kind::DefaultPassword => ("more user", " with the default password"),
        Kind::Tracing => ("more vhost", " with the firehose on"),
        Kind::NoMajority => ("more queue", " without a leader"),
        Kind::NoHome => ("more queue", " on a node that is out of reach"),
        Kind::Split
        | Kind::Alarm
        | Kind::LoginBackend
        | Kind::Blocked
        | Kind::DiskFilling
        | Kind::Certificate
        | Kind::NodeDown
        | Kind::Lagging
        | Kind::Drained => ("more finding", ""),
    };
    format!("{}{state}", counted(count, things))
}

pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
