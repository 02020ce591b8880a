//! An explanation as JSON, with a summary in prose.

use serde_json::{Value, json};

use super::{Explanation, NearMiss, Step};
use crate::ops::definitions::describe;
use crate::routing::Rule;

/// How many of the queues that are reached are named: in the list, and in the summary.
const MOST_QUEUES: usize = 100;
const FIRST_QUEUES: usize = 5;

pub fn report(vhost: &str, explanation: &Explanation) -> Value {
    let Explanation { steps, exchanges, queues, .. } = explanation;
    json!({
        "routed": !queues.is_empty(),
        "summary": outcome(explanation),
        "queues": Vec::from_iter(queues.iter().take(MOST_QUEUES)),
        "queue_count": queues.len(),
        "steps": Vec::from_iter(steps.iter().map(|step| describe_step(vhost, step))),
        "step_count": exchanges,
    })
}

fn outcome(Explanation { steps, queues, failed_at, .. }: &Explanation) -> String {
    let named = Vec::from_iter(queues.iter().take(FIRST_QUEUES).map(|name| format!("'{name}'"))).join(", ");
    let outcome = match (failed_at, queues.len()) {
        (Some(name), _) => format!("The message is refused, since the plugin of exchange '{name}' fails."),
        (None, 0) => "The message reaches no queue.".into(),
        (None, 1) => format!("The message reaches the queue {named}."),
        (None, count @ ..=FIRST_QUEUES) => format!("The message reaches {count} queues: {named}."),
        (None, count) => format!("The message reaches {count} queues, among them {named}."),
    };
    match steps.first() {
        Some(first) if first.exchange.spec.internal => outcome + " No client may publish to this internal exchange.",
        _ => outcome,
    }
}

fn describe_step(vhost: &str, step: &Step) -> Value {
    let binding = |spec, name: &str, more: Value| {
        let mut fields = describe::binding(vhost, spec);
        fields[name] = more;
        fields
    };
    let near_misses = step.near_misses.iter();
    json!({
        "exchange": step.exchange.spec.name,
        "type": step.exchange.spec.kind,
        "summary": summary(step),
        "binding_count": step.bindings,
        "match_count": step.matched,
        "matches": Vec::from_iter(step.matches.iter().map(|(spec, fate)| binding(spec, "fate", json!(fate)))),
        "near_misses": Vec::from_iter(
            near_misses.map(|NearMiss { binding: spec, differences }| binding(spec, "differences", json!(differences)))
        ),
        "alternate": step.alternate.as_ref().map(|(name, fate)| json!({"exchange": name, "fate": fate})),
        "failure": step.failure,
    })
}

fn summary(Step { exchange, rule, bindings, matched, failure, .. }: &Step) -> String {
    let some = format!("{matched} of {bindings} binding{}", if *bindings == 1 { "" } else { "s" });
    match (failure, rule) {
        (Some(why), _) => format!("its plugin fails: {why}"),
        _ if exchange.is_default() && *matched == 0 => "no queue has the key as its name".into(),
        _ if exchange.is_default() => "the key is the name of a queue".into(),
        _ if *bindings == 0 => "it has no bindings".into(),
        (_, Rule::Hash) => format!("the hash picks {some}"),
        (_, Rule::Random) => format!("it picks {some} at random, and would pick this one next"),
        (_, Rule::Plugin) => format!("its plugin chooses {some}"),
        (_, Rule::Direct | Rule::Fanout | Rule::Topic | Rule::Headers) => format!("the message matches {some}"),
    }
}
