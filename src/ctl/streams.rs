//! The commands of `rabbitmq-streams` that are about the stream protocol.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::{Value, json};

use super::Context;
use super::failure::{Exit, Failure};
use super::list::{self, among};

const CONNECTIONS: &str = "conn_name pid node port peer_port host peer_host user vhost ssl ssl_protocol ssl_cipher \
    peer_cert_issuer peer_cert_subject peer_cert_validity connection_state auth_mechanism heartbeat frame_max \
    client_properties connected_at";
const CONSUMERS: &str = "connection_pid node subscription_id stream messages_consumed offset offset_lag credits active \
    activity_status properties";
const PUBLISHERS: &str =
    "connection_pid node publisher_id stream reference messages_published messages_confirmed messages_errored";
const GROUPS: &str = "stream reference partition_index consumers";
const MEMBERS: &str = "subscription_id connection_name state";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the stream protocol's connections of all nodes
    #[command(name = "list_stream_connections")]
    Connections {
        #[arg(value_delimiter = ',', value_parser = among(CONNECTIONS), default_value = "node,conn_name")]
        columns: Vec<String>,
    },
    /// List a virtual host's subscriptions to streams, with their lag
    #[command(name = "list_stream_consumers")]
    Consumers {
        #[arg(value_delimiter = ',', value_parser = among(CONSUMERS), default_values = CONSUMERS.split(' ').skip(2))]
        columns: Vec<String>,
    },
    /// List a virtual host's publishers to streams
    #[command(name = "list_stream_publishers")]
    Publishers {
        #[arg(value_delimiter = ',', value_parser = among(PUBLISHERS), default_values = PUBLISHERS.split(' ').skip(2))]
        columns: Vec<String>,
    },
    /// List a virtual host's groups of single active consumers
    #[command(name = "list_stream_consumer_groups")]
    Groups {
        #[arg(value_delimiter = ',', value_parser = among(GROUPS), default_values = GROUPS.split(' '))]
        columns: Vec<String>,
    },
    /// List the members of one group of single active consumers
    #[command(name = "list_stream_group_consumers")]
    Members {
        #[command(flatten)]
        group: Reference,
        #[arg(value_delimiter = ',', value_parser = among(MEMBERS), default_values = MEMBERS.split(' '))]
        columns: Vec<String>,
    },
    /// List a stream's stored offsets, and its named publishers' highest ids
    #[command(name = "list_stream_tracking")]
    Tracking {
        #[arg(value_parser = NonEmpty::new())]
        stream: String,
        /// Both kinds [default]
        #[arg(long, group = "kinds")]
        all: bool,
        /// Only stored offsets
        #[arg(long, group = "kinds")]
        offset: bool,
        /// Only publishers
        #[arg(long, group = "kinds")]
        writer: bool,
    },
    /// Set a consumer's stored offset to 0
    #[command(name = "reset_offset")]
    ResetOffset(Reference),
    /// Create a super stream: an exchange, and the streams that are its partitions
    #[command(name = "add_super_stream")]
    Add(SuperStream),
    /// Delete a super stream with its partitions
    #[command(name = "delete_super_stream")]
    Delete {
        #[arg(value_parser = NonEmpty::new())]
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Reference {
    #[arg(long, value_parser = NonEmpty::new())]
    stream: String,
    /// The consumers' name
    #[arg(long, value_parser = NonEmpty::new())]
    reference: String,
}

#[derive(clap::Args)]
pub struct SuperStream {
    #[arg(value_parser = NonEmpty::new())]
    name: String,
    /// How many there are, each with its number as the key [default: 3]
    #[arg(long, value_name = "N", conflicts_with = "binding_keys")]
    partitions: Option<u32>,
    /// One partition for each of these, with commas between them
    #[arg(long = "binding-keys", alias = "routing-keys", value_name = "KEYS")]
    binding_keys: Option<String>,
    /// Of each partition, such as 20GB
    #[arg(long = "max-length-bytes", value_name = "SIZE")]
    max_length_bytes: Option<ByteSize>,
    /// As in ISO 8601, such as PT10M30S or P5DT8H
    #[arg(long = "max-age", value_name = "DURATION", value_parser = seconds)]
    max_age: Option<u64>,
    /// Kept as an argument. Retention does not depend on it
    #[arg(long = "stream-max-segment-size-bytes", value_name = "SIZE")]
    segment_size: Option<ByteSize>,
    /// Where the leaders go [default: balanced]
    #[arg(long = "leader-locator", value_parser = ["client-local", "balanced", "random", "least-leaders"])]
    leader_locator: Option<String>,
    /// How many replicas each partition has
    #[arg(long = "initial-cluster-size", value_name = "N")]
    initial_cluster_size: Option<u32>,
}

/// A year has 365 days and a month 30, as in RabbitMQ.
fn seconds(text: &str) -> Result<u64, &'static str> {
    fn sum(part: &str, units: [(char, u64); 3]) -> Option<u64> {
        part.split_inclusive(char::is_alphabetic).try_fold(0u64, |sum, term| {
            let (count, size) = units.iter().find_map(|&(unit, size)| Some((term.strip_suffix(unit)?, size)))?;
            sum.checked_add(count.parse::<u64>().ok()?.checked_mul(size)?)
        })
    }
    let total = text.strip_prefix('P').and_then(|rest| {
        let (date, time) = rest.split_once('T').unwrap_or((rest, ""));
        let days = sum(date, [('Y', 365 * 86_400), ('M', 30 * 86_400), ('D', 86_400)])?;
        days.checked_add(sum(time, [('H', 3600), ('M', 60), ('S', 1)])?)
    });
    total.filter(|&seconds| seconds > 0).ok_or("expected a duration as in ISO 8601, such as PT10M30S or P5DT8H")
}

fn cell(object: &Value, column: &str) -> Value {
    match column {
        "conn_name" => object["name"].clone(),
        "connection_state" => object["state"].clone(),
        "heartbeat" => object["timeout"].clone(),
        "connection_name" => object["connection_details"]["name"].clone(),
        "state" if object["active"] == true => "active (connected)".into(),
        "state" => "waiting (connected)".into(),
        _ => object[column.trim_start_matches("messages_")].clone(),
    }
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, vhost, .. } = context;
    let consumers = ["stream", "consumers", vhost];
    match command {
        Command::Connections { columns } => {
            output.banner("Listing stream connections ...")?;
            list::table(context, &["stream", "connections"], &columns, cell).await
        }
        Command::Consumers { columns } => {
            output.banner("Listing stream consumers ...")?;
            list::table(context, &consumers, &columns, cell).await
        }
        Command::Publishers { columns } => {
            output.banner("Listing stream publishers ...")?;
            list::table(context, &["stream", "publishers", vhost], &columns, cell).await
        }
        Command::Groups { columns } => {
            output.banner("Listing stream consumer groups ...")?;
            list::rows(context, &groups(client.get(&consumers).await?), &columns, cell)
        }
        Command::Members { group: Reference { stream, reference }, columns } => {
            output.banner("Listing group consumers ...")?;
            let mut members: Vec<Value> = client.get(&["stream", "consumers", vhost, &stream]).await?;
            members.retain(|consumer| consumer["group"] == *reference);
            if members.is_empty() {
                return Err(Exit::Unavailable.because("The group does not exist".into()));
            }
            list::rows(context, &members, &columns, cell)
        }
        Command::Tracking { stream, offset, writer, .. } => {
            output.banner(format_args!("Listing tracking information for stream {stream} ..."))?;
            let (tracking, mut rows) = (tracking(context, &stream).await?, Vec::new());
            for (kind, field, is_left_out) in [("offset", "offsets", writer), ("writer", "writers", offset)] {
                let values = tracking[field].as_object().filter(|_| !is_left_out).into_iter().flatten();
                rows.extend(values.map(|(name, value)| json!({"type": kind, "name": name, "tracking_value": value})));
            }
            list::rows(context, &rows, &["type", "name", "tracking_value"], cell)
        }
        Command::ResetOffset(Reference { stream, reference }) => {
            output.banner("Resetting stored offset ...")?;
            if tracking(context, &stream).await?["offsets"].get(&reference).is_none() {
                return Err(Exit::Unavailable.because("There is no stored offset for this reference".into()));
            }
            client.put(&["stream", vhost, &stream, "tracking", &reference], json!({"offset": 0})).await?;
            output.done()
        }
        Command::Add(new) => {
            output.banner("Adding a super stream...")?;
            client.put(&["stream", "super-streams", vhost, &new.name], new.declaration()).await?;
            output.conclude(&json!({"result": "ok"}), &format!("Super stream {} has been created", new.name))
        }
        Command::Delete { name } => {
            output.banner("Deleting a super stream...")?;
            client.send(Method::DELETE, &["stream", "super-streams", vhost, &name]).await?;
            output.conclude(&json!({"result": "ok"}), &format!("Super stream {name} has been deleted"))
        }
    }
}

async fn tracking(context: &Context, stream: &str) -> Result<Value, Failure> {
    context.client.get(&["stream", &context.vhost, stream, "tracking"]).await
}

fn groups(consumers: Vec<Value>) -> Vec<Value> {
    let mut groups = BTreeMap::new();
    for consumer in &consumers {
        if let (Some(stream), Some(group)) = (consumer["stream"].as_str(), consumer["group"].as_str()) {
            groups.entry((stream, group)).or_insert((consumer["partition_index"].as_i64().unwrap_or(-1), 0)).1 += 1;
        }
    }
    let describe = |((stream, group), (partition, count))| json!({"stream": stream, "reference": group, "partition_index": partition, "consumers": count});
    groups.into_iter().map(describe).collect()
}

impl SuperStream {
    fn declaration(&self) -> Value {
        let arguments = [
            ("max-length-bytes", self.max_length_bytes.map(|size| size.0.to_string())),
            ("max-age", self.max_age.map(|seconds| format!("{seconds}s"))),
            ("stream-max-segment-size-bytes", self.segment_size.map(|size| size.0.to_string())),
            ("queue-leader-locator", self.leader_locator.clone()),
            ("initial-cluster-size", self.initial_cluster_size.map(|size| size.to_string())),
        ];
        let arguments = Value::from_iter(arguments.into_iter().filter_map(|(key, value)| Some((key, value?))));
        let partitions = self.partitions.or(self.binding_keys.is_none().then_some(3));
        json!({"partitions": partitions, "binding-keys": self.binding_keys, "arguments": arguments})
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_age_is_read_as_iso_8601_has_it() {
        for (text, expected) in [("PT10M30S", Some(630)), ("P5DT8H", Some(460_800)), ("P1M", Some(2_592_000))] {
            assert_eq!(super::seconds(text).ok(), expected, "{text}");
        }
        assert!(["10s", "P", "PT5", "P1H", "P99999999999999999999D"].iter().all(|text| super::seconds(text).is_err()));
    }
}
