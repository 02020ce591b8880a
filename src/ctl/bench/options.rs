//! What to measure, and which broker.

use std::time::Duration;

use bytesize::ByteSize;
use clap::{ValueEnum, value_parser};
use serde::Serialize;
use serde_json::Value;

use super::meter::Stamp;
use crate::ctl::client::Client;
use crate::ctl::failure::{Exit, Failure};
use crate::ctl::global::{self, Global};
use crate::ctl::node;
use crate::ops::shovel::Uri;

const LARGEST: u64 = 128 * bytesize::MIB;
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, clap::Args, Serialize)]
#[group(skip)]
pub struct Options {
    /// The broker, as amqp[s]://[USER:PASSWORD@]HOST[:PORT][/VHOST] [default: the local node]
    #[serde(skip)]
    uri: Option<String>,
    /// The version of AMQP that carries the messages
    #[arg(long, value_name = "VERSION", value_enum, default_value = "0-9-1")]
    pub protocol: Protocol,
    /// With AMQP 1.0, use this address and declare no queue; all that it holds is consumed
    #[arg(long, conflicts_with = "queue_type")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Connections that publish
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1000))]
    pub publishers: u16,
    /// Connections that consume
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(0..=1000))]
    pub consumers: u16,
    /// Of each message's body, such as 16 or 4KiB
    #[arg(long, default_value = "1KiB", value_parser = size)]
    pub size: usize,
    /// Messages a second, of all publishers together [default: as many as the broker takes]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// How many messages of each publisher may await their confirms; 0 turns confirms off
    #[arg(long, value_name = "N", default_value_t = 200)]
    pub confirms: u16,
    /// Publish persistent messages
    #[arg(long)]
    pub persistent: bool,
    /// How many deliveries to each consumer may await their acks; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 200)]
    pub prefetch: u16,
    /// Consume without acks
    #[arg(long, conflicts_with = "prefetch")]
    pub auto_ack: bool,
    /// The type of the queue [default: the vhost's default]
    #[arg(long, value_name = "TYPE", value_enum)]
    pub queue_type: Option<QueueType>,
    /// How long to publish, such as 30s or 5m
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    #[serde(skip)]
    pub duration: Duration,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
pub enum Protocol {
    #[value(name = "0-9-1")]
    #[serde(rename = "0-9-1")]
    Amqp091,
    #[value(name = "1.0")]
    #[serde(rename = "1.0")]
    Amqp10,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum QueueType {
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = text.parse().ok().filter(|ByteSize(bytes)| (size_of::<Stamp>() as u64..=LARGEST).contains(bytes));
    Ok(bytes.ok_or("expected a size from 8, which holds the time of sending, to 128MiB")?.0 as usize)
}

fn duration(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).ok().filter(|time| !time.is_zero() && *time <= LONGEST);
    Ok(time.ok_or("expected a time with its unit, such as 30s or 5m, of up to 24h")?)
}

impl Options {
    /// How many times each message is delivered.
    pub fn copies(&self) -> u64 {
        if self.queue_type == Some(QueueType::Stream) { self.consumers } else { self.consumers.min(1) }.into()
    }

    /// No error quotes the URI, which may hold a password.
    pub async fn broker(&self, args: &Global) -> Result<Uri, Failure> {
        let mut uri = match &self.uri {
            Some(_) if args.names_a_node() => {
                return Err(Exit::Usage.because("give a URI, or else --data-dir or -n; bench takes no --url".into()));
            }
            Some(text) => Uri::parse_trusting(text, Some(&args.remote.ca_file))
                .and_then(|uri| if uri.host.is_some() { Ok(uri) } else { Err("it has no host".into()) })
                .map_err(|reason| Exit::Usage.because(format!("cannot use the URI: {reason}")))?,
            None => Uri { host: Some(local_listener(args).await?), ..Uri::default() },
        };
        match &args.vhost {
            Some(vhost) if uri.vhost != "/" && uri.vhost != *vhost => {
                return Err(Exit::Usage.because("the URI and -p name different vhosts".into()));
            }
            Some(vhost) if vhost.len() > 255 => return Err(Exit::Usage.because("a vhost has up to 255 bytes".into())),
            Some(vhost) => uri.vhost.clone_from(vhost),
            None => {}
        }
        if let (None, Some((host, _))) = (&uri.login, &uri.host) {
            uri.login = Some(args.remote.amqp_login(host)?);
        }
        Ok(uri)
    }
}

async fn local_listener(args: &Global) -> Result<(String, u16), Failure> {
    let afar = || Exit::Usage.because("for a node on another machine, give bench its amqp:// URI".into());
    if args.remote.url.is_some() {
        return Err(afar());
    }
    let client = global::choose(args, args.client()?, false).await?;
    let Client::Local(_) = client else { return Err(afar()) };
    let status: Value = client.get(node::STATUS).await?;
    let address = |listener: &Value| {
        let host = match listener["interface"].as_str()?.trim_matches(['[', ']']) {
            "0.0.0.0" => "127.0.0.1",
            "::" => "::1",
            host => host,
        };
        Some((host.into(), listener["port"].as_u64()?.try_into().ok()?))
    };
    let mut listeners = status["listeners"].as_array().into_iter().flatten();
    let plain = listeners.find(|listener| listener["protocol"] == "amqp").and_then(address);
    plain.ok_or_else(|| Exit::Unavailable.because("the node has no listener for plain AMQP; give a URI".into()))
}
