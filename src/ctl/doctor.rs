//! `doctor`: what needs attention, as the console's overview lists it.

use serde_json::Value;

use super::Context;
use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::output::{Format, print};

const COLUMNS: [&str; 11] =
    ["severity", "kind", "node", "vhost", "queue", "exchange", "summary", "remedy", "cause", "consumer", "connection"];

/// For all vhosts, unless one is given.
pub async fn run(Context { client, output, .. }: &Context, vhost: Option<&str>) -> Result<(), Failure> {
    output.banner("Looking for what needs attention ...")?;
    let findings: Vec<Value> = client.get(&Vec::from_iter(["attention"].into_iter().chain(vhost))).await?;
    if output.format != Format::Table {
        let rows = findings.iter().map(|finding| COLUMNS.map(|column| finding[column].clone()).into());
        output.table(&COLUMNS.map(String::from), rows)?;
    } else if findings.is_empty() {
        output.banner("Nothing needs attention.")?;
    } else {
        print(|out| out.write_all(prose(&findings).as_bytes()))?;
    }
    let has = |severity: &str| findings.iter().any(|finding| finding["severity"] == severity);
    match (has("critical"), has("warning")) {
        (true, _) => Err(Exit::Critical.because("the worst finding is critical".into())),
        (_, true) => Err(Exit::Warning.because("the worst finding is a warning".into())),
        _ => Ok(()),
    }
}

/// Effects stand under their causes, and go without a remedy of their own.
fn prose(findings: &[Value]) -> String {
    let mut text = String::new();
    for run in findings.chunk_by(|a, b| a["cause"] == b["cause"]) {
        if run[0]["cause"].is_null() {
            text.extend(
                run.iter()
                    .map(|one| format!("{}: {}\n  {}\n", Cell(&one["severity"]), summary(one), Cell(&one["remedy"]))),
            );
        } else {
            text += "  As a result:\n";
            text.extend(run.iter().map(|one| format!("  - {}\n", summary(one))));
        }
    }
    text
}

fn summary(finding: &Value) -> String {
    let subject = |kind: &str| match finding[kind].as_str()? {
        "" => Some(format!("{kind} 'amq.default'")),
        _ => Some(format!("{kind} '{}'", Cell(&finding[kind]))),
    };
    let subjects = Vec::from_iter(["queue", "exchange", "vhost", "node"].into_iter().filter_map(subject));
    let place = if subjects.is_empty() { String::new() } else { format!(" ({})", subjects.join(", ")) };
    format!("{}{place}", Cell(&finding["summary"]))
}
