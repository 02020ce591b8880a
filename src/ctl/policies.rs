//! Commands about policies and operator policies.

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::{Value, json};

use super::failure::{Exit, Failure};
use super::input::{Matcher, json_object};
use super::losses::{self, DryRun};
use super::{Context, checks, list};

const COLUMNS: [&str; 6] = ["vhost", "name", "pattern", "apply-to", "definition", "priority"];

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Give arguments to the queues and exchanges whose names match
    SetPolicy(Policy),
    /// Remove a policy
    ClearPolicy(Name),
    /// List a virtual host's policies
    ListPolicies,
    /// Put limits on the queues whose names match, whatever their arguments and policies say
    SetOperatorPolicy(Policy),
    /// Remove an operator policy
    ClearOperatorPolicy(Name),
    /// List a virtual host's operator policies
    ListOperatorPolicies,
    /// List the policies whose pattern and kind match a queue or an exchange, the highest priority first
    ListPoliciesThatMatch {
        #[arg(value_parser = NonEmpty::new())]
        name: String,
        #[arg(long = "object-type", default_value = "queue", value_parser = ["queue", "exchange"])]
        object_type: String,
    },
    /// List the policies of all virtual hosts that have the key ha-mode
    ListPoliciesWithClassicQueueMirroring,
    /// The same for operator policies
    ListOperatorPoliciesWithClassicQueueMirroring,
}

#[derive(clap::Args)]
pub struct Name {
    #[arg(value_parser = NonEmpty::new())]
    name: String,
    #[command(flatten)]
    dry_run: DryRun,
}

#[derive(clap::Args)]
pub struct Policy {
    #[arg(value_parser = NonEmpty::new())]
    name: String,
    /// A regular expression
    pattern: String,
    /// Such as {"max-length": 1000}
    definition: String,
    /// Of the policies that match, the highest applies
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// all, exchanges, queues, classic_queues, quorum_queues or streams
    #[arg(long, default_value = "all")]
    apply_to: String,
    #[command(flatten)]
    dry_run: DryRun,
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    match command {
        Command::SetPolicy(policy) => set(context, "policies", "policy", policy).await,
        Command::SetOperatorPolicy(policy) => {
            set(context, "operator-policies", "operator policy override", policy).await
        }
        Command::ClearPolicy(name) => clear(context, "policies", "policy", name).await,
        Command::ClearOperatorPolicy(name) => clear(context, "operator-policies", "operator policy", name).await,
        Command::ListPolicies => show(context, "policies", "policies").await,
        Command::ListOperatorPolicies => show(context, "operator-policies", "operator policy overrides").await,
        Command::ListPoliciesThatMatch { name, object_type } => show_matching(context, &name, &object_type).await,
        Command::ListPoliciesWithClassicQueueMirroring => show_mirroring(context, "policies").await,
        Command::ListOperatorPoliciesWithClassicQueueMirroring => show_mirroring(context, "operator-policies").await,
    }
}

async fn set(context: &Context, route: &str, noun: &str, policy: Policy) -> Result<(), Failure> {
    let (Context { output, vhost, .. }, Policy { name, pattern, definition, priority, apply_to, dry_run }) =
        (context, policy);
    output.banner(format_args!(
        "Setting {noun} \"{name}\" for pattern \"{pattern}\" to \"{definition}\" with priority \"{priority}\" \
         for vhost \"{vhost}\" ..."
    ))?;
    let definition = json_object(&definition)?;
    let policy = json!({"pattern": pattern, "definition": definition, "priority": priority, "apply-to": apply_to});
    losses::change(context, (Method::PUT, &[route, vhost, &name], policy), dry_run).await
}

async fn clear(context: &Context, route: &str, noun: &str, Name { name, dry_run }: Name) -> Result<(), Failure> {
    let Context { output, vhost, .. } = context;
    output.banner(format_args!("Clearing {noun} \"{name}\" on vhost \"{vhost}\" ..."))?;
    let cleared = losses::change(context, (Method::DELETE, &[route, vhost, &name], json!({})), dry_run).await;
    cleared.map_err(|failure| failure.if_missing(Exit::Unavailable))
}

async fn show(context: &Context, route: &str, noun: &str) -> Result<(), Failure> {
    context.output.banner(format_args!("Listing {noun} for vhost \"{}\" ...", context.vhost))?;
    list::table(context, &[route, &context.vhost], &COLUMNS, cell).await
}

async fn show_matching(context: &Context, name: &str, kind: &str) -> Result<(), Failure> {
    let Context { client, output, vhost, .. } = context;
    output.banner(format_args!("Listing policies that match {kind} '{name}' in vhost '{vhost}' ..."))?;
    let route = format!("{kind}s");
    let object: Value = client.query(&[&route, vhost, name], "columns=type").await?;
    let of_type = match object["type"].as_str().filter(|_| kind == "queue") {
        Some("stream") => "streams".into(),
        other => format!("{}_queues", other.unwrap_or_default()),
    };
    let mut matching = Vec::new();
    for policy in client.query::<Vec<Value>>(&["policies", vhost], "sort=priority&sort_reverse=true").await? {
        let is_meant = ["all", &route, &of_type].iter().any(|target| policy["apply-to"] == *target);
        if is_meant && Matcher::new(policy["pattern"].as_str().unwrap_or_default())?.matches(name)? {
            matching.push(policy);
        }
    }
    list::rows(context, &matching, &COLUMNS, cell)
}

async fn show_mirroring(context: &Context, route: &str) -> Result<(), Failure> {
    context.output.banner("Listing policies with classic queue mirroring ...")?;
    list::rows(context, &checks::mirroring(context, route).await?, &COLUMNS, cell)
}

fn cell(policy: &Value, column: &str) -> Value {
    if column == "definition" { policy[column].to_string().into() } else { policy[column].clone() }
}
