//! Commands about policies and operator policies.

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::{Value, json};

use super::failure::{Exit, Failure};
use super::input::json_object;
use super::losses::{self, DryRun};
use super::{Context, list};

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
    let cell = |policy: &Value, column: &str| match column {
        "definition" => policy[column].to_string().into(),
        _ => policy[column].clone(),
    };
    list::table(context, &[route, &context.vhost], &COLUMNS, cell).await
}
