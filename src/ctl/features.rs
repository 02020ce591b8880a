//! Commands about feature flags and deprecated features.

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;

use super::failure::{Exit, Failure};
use super::{Context, list};

const FLAG_COLUMNS: [&str; 6] = ["name", "state", "stability", "provided_by", "desc", "doc_url"];
const DEPRECATED_COLUMNS: [&str; 6] = ["name", "deprecation_phase", "state", "provided_by", "desc", "doc_url"];

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// List RabbitMQ's feature flags, and whether leveret has what each stands for
    ListFeatureFlags {
        #[arg(value_delimiter = ',', value_parser = FLAG_COLUMNS, default_value = "name,state")]
        columns: Vec<String>,
    },
    /// Succeed if the flag is enabled. All that can be, are
    EnableFeatureFlag {
        /// A flag, or `all`
        #[arg(value_parser = NonEmpty::new())]
        name: String,
        /// No flag is experimental here
        #[arg(short, long = "opt-in", short_alias = 'e', alias = "experimental")]
        opt_in: bool,
    },
    /// List the deprecated features. leveret has none
    ListDeprecatedFeatures {
        #[arg(value_delimiter = ',', value_parser = DEPRECATED_COLUMNS, default_value = "name,deprecation_phase")]
        columns: Vec<String>,
        /// Only those in use
        #[arg(long)]
        used: bool,
    },
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, .. } = context;
    match command {
        Command::ListFeatureFlags { columns } => {
            output.banner("Listing feature flags ...")?;
            list::fields(context, &["feature-flags"], &columns).await
        }
        Command::EnableFeatureFlag { name, .. } if name == "all" => {
            output.banner("Enabling all feature flags ...")?;
            client.send(Method::GET, &["feature-flags"]).await?;
            output.done()
        }
        Command::EnableFeatureFlag { name, .. } => {
            output.banner(format_args!("Enabling feature flag \"{name}\" ..."))?;
            // First, so that only a refusal of the flag gets rabbitmqctl's code for that.
            client.send(Method::GET, &["feature-flags"]).await?;
            let enabled = client.send(Method::PUT, &["feature-flags", &name, "enable"]).await;
            enabled.map_err(|failure| match failure.exit {
                Exit::Unavailable => Exit::Usage.because(failure.reason),
                _ => failure,
            })?;
            output.done()
        }
        Command::ListDeprecatedFeatures { columns, used } => {
            output.banner(format_args!("Listing deprecated features {}...", if used { "in use " } else { "" }))?;
            let path = Vec::from_iter(["deprecated-features"].into_iter().chain(used.then_some("used")));
            list::fields(context, &path, &columns).await
        }
    }
}
