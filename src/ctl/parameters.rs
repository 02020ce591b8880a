//! Commands about runtime parameters, global parameters and the cluster's name.

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::{Value, json};

use super::failure::{Exit, Failure};
use super::input::Name;
use super::{Context, list};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Set a virtual host's runtime parameter
    SetParameter {
        #[command(flatten)]
        parameter: Parameter,
        /// In JSON
        value: String,
    },
    /// Remove a runtime parameter
    ClearParameter(Parameter),
    /// List a virtual host's runtime parameters
    ListParameters,
    /// Keep a value for the whole node
    SetGlobalParameter {
        #[command(flatten)]
        name: Name,
        /// In JSON
        value: String,
    },
    /// Remove a global parameter
    ClearGlobalParameter(Name),
    /// List the global parameters
    ListGlobalParameters,
    /// Change the name by which clients know the cluster
    SetClusterName(Name),
}

#[derive(clap::Args)]
pub struct Parameter {
    /// federation-upstream, federation-upstream-set, operator_policy, shovel or vhost-limits
    #[arg(value_parser = NonEmpty::new())]
    component: String,
    #[arg(value_parser = NonEmpty::new())]
    name: String,
}

/// No banner or error quotes a value, since a shovel's holds passwords.
pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, vhost, .. } = context;
    let missing = |failure: Failure| failure.if_missing(Exit::Unavailable);
    match command {
        Command::SetParameter { parameter: Parameter { component, name }, value } => {
            output.banner(format_args!(
                "Setting runtime parameter \"{name}\" for component \"{component}\" in vhost \"{vhost}\" ..."
            ))?;
            client.put(&["parameters", &component, vhost, &name], setting(&value)?).await?;
        }
        Command::ClearParameter(Parameter { component, name }) => {
            output.banner(format_args!(
                "Clearing runtime parameter \"{name}\" for component \"{component}\" on vhost \"{vhost}\" ..."
            ))?;
            client.send(Method::DELETE, &["parameters", &component, vhost, &name]).await.map_err(missing)?;
        }
        Command::ListParameters => {
            output.banner(format_args!("Listing runtime parameters for vhost \"{vhost}\" ..."))?;
            client.send(Method::GET, &["vhost-limits", vhost]).await?;
            let mut all: Vec<Value> = client.get(&["parameters"]).await?;
            all.retain(|parameter| parameter["vhost"] == *vhost);
            return list::rows(context, &all, &["component", "name", "value"], cell);
        }
        Command::SetGlobalParameter { name: Name { name }, value } => {
            output.banner(format_args!("Setting global runtime parameter \"{name}\" ..."))?;
            client.put(&["global-parameters", &name], setting(&value)?).await?;
        }
        Command::ClearGlobalParameter(Name { name }) => {
            output.banner(format_args!("Clearing global runtime parameter \"{name}\" ..."))?;
            client.send(Method::DELETE, &["global-parameters", &name]).await.map_err(missing)?;
        }
        Command::ListGlobalParameters => {
            output.banner("Listing global runtime parameters ...")?;
            return list::table(context, &["global-parameters"], &["name", "value"], cell).await;
        }
        Command::SetClusterName(Name { name }) => {
            output.banner(format_args!("Setting cluster name to {name} ..."))?;
            client.put(&["cluster-name"], json!({"name": name})).await?;
        }
    }
    output.done()
}

fn setting(text: &str) -> Result<Value, Failure> {
    let value = serde_json::from_str::<Value>(text);
    Ok(json!({"value": value.map_err(|error| Exit::Unavailable.because(format!("the value is not JSON: {error}")))?}))
}

fn cell(parameter: &Value, column: &str) -> Value {
    if column == "value" { parameter[column].to_string().into() } else { parameter[column].clone() }
}
