//! `explain_route`.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Context;
use super::failure::{Exit, Failure};
use super::output::Format;
use crate::text::Printable;

/// Those that an exchange can route by.
const PROPERTIES: [&str; 3] = ["message_id", "correlation_id", "timestamp"];

#[derive(clap::Args)]
pub struct Options {
    /// amq.default, or the empty name, is the default one
    exchange: String,
    /// The routing key
    key: String,
    /// A header. Its value is read as JSON, such as 7, true or '"7"', or else as text
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, Value)>,
    /// The message_id, correlation_id or timestamp, for an exchange that hashes one
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = property)]
    properties: Vec<(String, Value)>,
}

fn header(text: &str) -> Result<(String, Value), String> {
    let (name, value) = super::input::name_and_value(text)?;
    Ok((name, serde_json::from_str(&value).unwrap_or(value.into())))
}

fn property(text: &str) -> Result<(String, Value), String> {
    let known = text.split_once('=').filter(|(name, _)| PROPERTIES.contains(name));
    let (name, value) = known.ok_or_else(|| format!("expected NAME=VALUE, for one of {}", PROPERTIES.join(", ")))?;
    Ok((name.into(), value.into()))
}

fn table(pairs: Vec<(String, Value)>) -> Result<Map<String, Value>, Failure> {
    let mut table = Map::new();
    for (name, value) in pairs {
        if table.insert(name.clone(), value).is_some() {
            return Err(Exit::Usage.because(format!("'{name}' is given twice")));
        }
    }
    Ok(table)
}

#[derive(Deserialize)]
struct Explanation {
    summary: String,
    steps: Vec<Step>,
    step_count: usize,
}

#[derive(Deserialize)]
struct Step {
    exchange: String,
    r#type: String,
    summary: String,
    match_count: usize,
    matches: Vec<Binding>,
    near_misses: Vec<Binding>,
    alternate: Option<Alternate>,
}

#[derive(Deserialize)]
struct Binding {
    destination: String,
    destination_type: String,
    routing_key: String,
    arguments: Map<String, Value>,
    #[serde(default)]
    fate: String,
    #[serde(default)]
    differences: Vec<Difference>,
}

#[derive(Deserialize)]
struct Difference {
    text: String,
}

#[derive(Deserialize)]
struct Alternate {
    exchange: String,
    fate: String,
}

pub async fn run(Context { client, output, vhost, .. }: &Context, options: Options) -> Result<(), Failure> {
    if output.format == Format::Csv {
        return Err(Exit::Usage.because("explain_route has no CSV format; use --formatter json".into()));
    }
    let (exchange, key) = (shown(&options.exchange), &options.key);
    let mut properties = table(options.properties)?;
    properties.insert("headers".into(), table(options.headers)?.into());
    output.banner(format_args!("Explaining the route of \"{key}\" from \"{exchange}\" in vhost \"{vhost}\" ..."))?;
    let question = json!({"routing_key": key, "properties": properties});
    let reply = client.post(&["exchanges", vhost, exchange, "explain"], question).await?;
    let explanation = Explanation::deserialize(&reply)
        .map_err(|error| Exit::Unavailable.because(format!("cannot read the node's reply: {error}")))?;
    output.report(&reply, &String::from_iter(explanation.lines().iter().map(|line| format!("{}\n", Printable(line)))))
}

fn shown(exchange: &str) -> &str {
    if exchange.is_empty() { "amq.default" } else { exchange }
}

fn remark(fate: &str) -> &'static str {
    match fate {
        "repeat" => " (reached already)",
        "cycle" => " (a cycle, which ends here)",
        "missing" => " (does not exist)",
        _ => "",
    }
}

impl Explanation {
    fn lines(self) -> Vec<String> {
        let more = self.step_count.saturating_sub(self.steps.len());
        let more = (more > 0).then(|| format!("Exchanges not shown: {more}"));
        self.steps.iter().flat_map(Step::lines).chain(more).chain([self.summary]).collect()
    }
}

impl Step {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("Exchange '{}' ({}): {}", shown(&self.exchange), self.r#type, self.summary)];
        lines.extend(self.matches.iter().map(|one| format!("  -> {}{}", one.describe(), remark(&one.fate))));
        if self.match_count > self.matches.len() {
            lines.push(format!("  -> and {} more", self.match_count - self.matches.len()));
        }
        for miss in &self.near_misses {
            lines.push(format!("  nearly {}", miss.describe()));
            lines.extend(miss.differences.iter().map(|difference| format!("    {}", difference.text)));
        }
        if let Some(Alternate { exchange, fate }) = &self.alternate {
            lines.push(format!("  -> alternate exchange '{}'{}", shown(exchange), remark(fate)));
        }
        lines
    }
}

impl Binding {
    fn describe(&self) -> String {
        let Self { destination, destination_type, routing_key, arguments, .. } = self;
        let by = match (routing_key.as_str(), arguments.is_empty()) {
            (key, true) => format!("'{key}'"),
            ("", false) => json!(arguments).to_string(),
            (key, false) => format!("'{key}' and {}", json!(arguments)),
        };
        format!("{destination_type} '{destination}', bound with {by}")
    }
}
