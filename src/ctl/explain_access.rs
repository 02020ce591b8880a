//! `explain_access`.

use serde::Deserialize;
use serde_json::json;

use super::Context;
use super::failure::{Exit, Failure};
use super::output::Format;
use super::users::read_if_missing;
use crate::ops::explain_access::{Check, Explanation, Operation, User};
use crate::text::Printable;

#[derive(clap::Args)]
pub struct Options {
    /// Without a password, the user is looked up as if a certificate had named them
    #[arg(required_unless_present = "token")]
    user: Option<String>,
    /// Explain this token. Asked for, or read from standard input, if left out or -
    #[arg(long, value_name = "TOKEN", num_args = 0..=1, default_missing_value = "-", conflicts_with = "user")]
    token: Option<String>,
    /// Log in with the user's password, which is asked for or read from standard input
    #[arg(long, conflicts_with = "token")]
    with_password: bool,
    /// What to ask about, in the vhost of -p
    #[arg(long)]
    operation: Option<Operation>,
    /// The operation's queue
    #[arg(long, value_name = "NAME", requires = "operation")]
    queue: Option<String>,
    /// The operation's exchange
    #[arg(long, value_name = "NAME", requires = "operation")]
    exchange: Option<String>,
    /// The operation's key, for a topic exchange
    #[arg(long, value_name = "KEY", requires = "operation")]
    routing_key: Option<String>,
    #[arg(skip)]
    secret: Option<String>,
}

impl Options {
    /// Comes before the timeout starts, since a person may be typing.
    pub fn read_secret(&mut self) -> Result<(), Failure> {
        self.secret = self.token.clone().filter(|token| token != "-");
        if self.with_password || self.token.is_some() { read_if_missing(&mut self.secret) } else { Ok(()) }
    }
}

pub async fn run(Context { client, output, vhost, .. }: &Context, options: Options) -> Result<(), Failure> {
    if output.format == Format::Csv {
        return Err(Exit::Usage.because("explain_access has no CSV format; use --formatter json".into()));
    }
    let Options { user, operation, queue, exchange, routing_key, secret, .. } = options;
    let whose = user.as_ref().map_or("a token".into(), |user| format!("user \"{user}\""));
    output.banner(format_args!("Explaining the access of {whose} to vhost \"{vhost}\" ..."))?;
    let inquiry = json!({
        "user": user.unwrap_or_default(),
        "secret": secret,
        "vhost": vhost,
        "operation": operation,
        "queue": queue,
        "exchange": exchange,
        "routing_key": routing_key,
    });
    let reply = client.post(&["auth", "explain"], inquiry).await?;
    let explanation = Explanation::deserialize(&reply)
        .map_err(|error| Exit::Unavailable.because(format!("cannot read the node's reply: {error}")))?;
    let mut lines = lines(&explanation);
    if explanation.user.is_none() && secret.is_none() {
        lines.push("A back end may need the password: add --with-password".into());
    }
    output.report(&reply, &String::from_iter(lines.iter().map(|line| format!("{}\n", Printable(line)))))
}

fn lines(Explanation { refusals, user, checks, .. }: &Explanation) -> Vec<String> {
    let refusal = |Check { subject, reason, .. }: &Check| format!("Back end {subject} refuses the login: {reason}");
    let mut lines = Vec::from_iter(refusals.iter().map(refusal));
    let Some(User { name, authenticated_by, authorized_by, tags, expires, loopback_only, rights }) = user else {
        lines.push("Refused: no back end admits this login".into());
        return lines;
    };
    lines.push(format!("User '{name}' is authenticated by {authenticated_by}, and authorised by {authorized_by}"));
    lines.push(format!("  Tags: {}", if tags.is_empty() { "none".into() } else { tags.join(", ") }));
    lines.extend(expires.iter().map(|expires| format!("  Expires: {expires}")));
    lines.extend(loopback_only.then(|| "  Can only connect from loopback".into()));
    lines.extend(rights.iter().map(|right| format!("  {right}")));
    let verdict = |Check { subject, allowed, reason }: &Check| {
        format!("{}: {subject}: {reason}", if *allowed { "Allowed" } else { "Refused" })
    };
    lines.extend(checks.iter().map(verdict));
    lines
}
