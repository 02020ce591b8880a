//! How each kind of value is written, and its limits. Checking while parsing is what gives an error its line.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{Deserialize, Deserializer, Error};
use toml::Value;
use tracing::level_filters::LevelFilter;

use crate::auth::PermissionSpec;
use crate::broker::{Definition, QueueType};
use crate::data_dir;
use crate::logging::{self, Console, Format};
use crate::protocol::amqp::Mechanism;
use crate::resources::Watermark;
pub use crate::secret::Secret;
use crate::tls::{CertificateName, RevocationCheck, Version};

/// Far longer than anyone waits, and far from overflowing a deadline.
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// `HOST:PORT` or `off`.
#[derive(Clone, Copy, Debug)]
pub struct Listen(pub Option<SocketAddr>);

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if is_off(text) {
            return Ok(Self(None));
        }
        let addresses = text.to_socket_addrs().map_err(|error| format!("expected HOST:PORT or off: {error}"))?;
        let address = addresses.min_by_key(SocketAddr::is_ipv6).ok_or("the host has no address")?;
        Ok(Self(Some(address)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientCertificate {
    Required,
    Optional,
}

fn is_off(text: &str) -> bool {
    text.eq_ignore_ascii_case("off")
}

/// Parses a string or a number by its text, so that it means the same in the file and in a variable.
pub fn parsed<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    match Value::deserialize(from)? {
        Value::String(text) => parse(&text),
        Value::Integer(number) => parse(&number.to_string()),
        Value::Float(number) => parse(&format!("{number:?}")),
        other => Err(format!("unexpected {}", other.type_str())),
    }
    .map_err(D::Error::custom)
}

pub fn path<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    parsed(from, |text| if text.is_empty() { Err("the path is empty".into()) } else { Ok(text.into()) })
}

pub fn optional_path<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
    path(from).map(Some)
}

pub fn node_name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    parsed(from, data_dir::node_name)
}

pub fn listen<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SocketAddr>, D::Error> {
    parsed(from, |text| Ok(text.parse::<Listen>()?.0))
}

/// Any number of places to listen on.
pub fn addresses<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<SocketAddr>, D::Error> {
    let items = match Value::deserialize(from)? {
        Value::Array(items) => items,
        Value::String(text) => text.split(',').map(|item| item.trim().into()).collect(),
        other => vec![other],
    };
    let each = items.into_iter().filter_map(|item| listen(item).transpose());
    let given: Vec<_> = each.collect::<Result<_, _>>().map_err(|error| D::Error::custom(error.message()))?;
    // `[::]` takes every address of its port, those of IPv4 too. Each port 0 is another port.
    let is_everywhere = |address: &SocketAddr| address.is_ipv6() && address.ip().is_unspecified();
    let is_covered = |index: usize, address: &SocketAddr| {
        let covers = |other: &SocketAddr| other != address && other.port() == address.port() && is_everywhere(other);
        address.port() != 0 && (given[..index].contains(address) || given.iter().any(covers))
    };
    Ok(given
        .iter()
        .enumerate()
        .filter(|&(index, address)| !is_covered(index, address))
        .map(|(_, &kept)| kept)
        .collect())
}

/// `NAME`, `NAME:PORT` or `off`.
pub fn host<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    parsed(from, |text| {
        let (name, port) = text.split_once(':').unwrap_or((text, "1"));
        let is_name =
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        match is_name && matches!(port.parse::<u16>(), Ok(1..)) {
            true => Ok((!is_off(text)).then(|| text.into())),
            false => Err("expected a DNS name with or without a port, such as mq.example.com:25672, or off".into()),
        }
    })
}

/// Without a port.
pub fn optional_host<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    parsed(from, |text| match text.parse::<std::net::IpAddr>().is_ok() || url::Host::parse(text).is_ok() {
        true => Ok((!is_off(text)).then(|| text.into())),
        false => Err("expected a DNS name or an address without a port, or off".into()),
    })
}

pub fn optional_port<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u16>, D::Error> {
    parsed(from, |text| match text.parse() {
        Ok(port @ 1..) => Ok(Some(port)),
        _ if is_off(text) => Ok(None),
        _ => Err("expected a port from 1 to 65535, or off".into()),
    })
}

/// Of a user or a vhost.
pub fn name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    parsed(from, |text| (1..=255).contains(&text.len()).then(|| text.into()).ok_or("must have 1 to 255 bytes".into()))
}

pub fn optional_name<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    name(from).map(Some)
}

pub fn permission<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    parsed(from, |text| {
        let spec =
            PermissionSpec { user: String::new(), configure: text.into(), write: String::new(), read: String::new() };
        let checked = Definition::Permission { vhost: String::new(), spec }.check_patterns();
        checked.map(|()| text.into()).map_err(|_| "expected a regular expression".into())
    })
}

/// With a slash before it and none after it, so the root is empty.
pub fn url_prefix<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    parsed(from, |text| match text.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~".contains(c)) {
        true => Ok(text.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect()),
        false => Err("expected a path of letters, digits and `/-_.~`".into()),
    })
}

pub fn url_path<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    url_prefix(from).map(|path| if path.is_empty() { "/".into() } else { path })
}

/// A list, or what a variable can hold: names between commas, or `none`.
pub fn names<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(from)? {
        Value::Array(items) => {
            items.into_iter().map(name).collect::<Result<_, _>>().map_err(|error| error.message().into())
        }
        Value::String(text) if text.eq_ignore_ascii_case("none") => Ok(Vec::new()),
        // Taken as names, this would leave the users that were meant unprotected.
        Value::String(text) if text.contains(['[', '"']) => Err("in a string, only commas go between names".into()),
        Value::String(text) => {
            Ok(text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect())
        }
        _ => Err("expected a list of names".to_owned()),
    }
    .map_err(D::Error::custom::<String>)
}

pub fn level<'de, D: Deserializer<'de>>(from: D) -> Result<LevelFilter, D::Error> {
    parsed(from, logging::level)
}

pub fn log_format<'de, D: Deserializer<'de>>(from: D) -> Result<Format, D::Error> {
    one_of(from, &[("text", Format::Text), ("json", Format::Json)])
}

pub fn client_certificate<'de, D: Deserializer<'de>>(from: D) -> Result<Option<ClientCertificate>, D::Error> {
    one_of(from, &[("required", ClientCertificate::Required), ("optional", ClientCertificate::Optional)]).map(Some)
}

pub fn console<'de, D: Deserializer<'de>>(from: D) -> Result<Console, D::Error> {
    one_of(from, &[("auto", Console::Auto), ("stdout", Console::Stdout), ("stderr", Console::Stderr)])
}

pub fn tls_version<'de, D: Deserializer<'de>>(from: D) -> Result<Version, D::Error> {
    one_of(from, &[("1.2", Version::Tls12), ("1.3", Version::Tls13)])
}

pub fn queue_type<'de, D: Deserializer<'de>>(from: D) -> Result<QueueType, D::Error> {
    one_of(from, &[QueueType::Classic, QueueType::Quorum, QueueType::Stream].map(|kind| (kind.name(), kind)))
}

pub fn certificate_name<'de, D: Deserializer<'de>>(from: D) -> Result<CertificateName, D::Error> {
    parsed(from, |text| Ok(text.parse::<CertificateName>()?))
}

pub fn optional_certificate_name<'de, D: Deserializer<'de>>(from: D) -> Result<Option<CertificateName>, D::Error> {
    parsed(from, |text| match is_off(text) {
        true => Ok(None),
        false => text.parse().map(Some).map_err(|expected| format!("{expected}, or off")),
    })
}

pub fn revocation_check<'de, D: Deserializer<'de>>(from: D) -> Result<Option<RevocationCheck>, D::Error> {
    use RevocationCheck::{BestEffort, Chain, Peer};
    one_of(from, &[("chain", Chain), ("peer", Peer), ("best_effort", BestEffort)]).map(Some)
}

pub fn mechanisms<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Mechanism>, D::Error> {
    let chosen = choices(from, &Mechanism::ALL.map(|mechanism| (mechanism.name(), mechanism)))?;
    if chosen.is_empty() { Err(D::Error::custom("no client could log in")) } else { Ok(chosen) }
}

pub fn one_of<'de, D: Deserializer<'de>, T: Clone>(from: D, known: &[(&str, T)]) -> Result<T, D::Error> {
    parsed(from, |text| choose(text, known))
}

pub fn choices<'de, D: Deserializer<'de>, T: Clone>(from: D, known: &[(&str, T)]) -> Result<Vec<T>, D::Error> {
    names(from)?.iter().map(|name| choose(name, known)).collect::<Result<_, _>>().map_err(D::Error::custom)
}

fn choose<T: Clone>(text: &str, known: &[(&str, T)]) -> Result<T, String> {
    let chosen = known.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    let words = || Vec::from_iter(known.iter().map(|&(word, _)| word)).join(" or ");
    chosen.map(|(_, value)| value.clone()).ok_or_else(|| format!("expected {}", words()))
}

pub fn max_files<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    parsed(from, |text| {
        text.parse().ok().filter(|count| (1..=1000).contains(count)).ok_or("expected a number from 1 to 1000".into())
    })
}

pub fn channel_max<'de, D: Deserializer<'de>>(from: D) -> Result<u16, D::Error> {
    parsed(from, |text| text.parse().ok().filter(|&max| max > 0).ok_or("expected a number from 1 to 65535".into()))
}

pub fn max_inflight<'de, D: Deserializer<'de>>(from: D) -> Result<u16, D::Error> {
    parsed(from, |text| {
        text.parse().ok().filter(|max| (1..=10_000).contains(max)).ok_or("expected a number from 1 to 10000".into())
    })
}

pub fn protocol_version<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    use crate::cluster::OLDEST_VERSION;
    parsed(from, |text| match text.parse() {
        Ok(version @ OLDEST_VERSION..) => Ok(Some(version)),
        _ if is_off(text) => Ok(None),
        _ => Err(format!("expected {OLDEST_VERSION} or more, since this release speaks no older version, or off")),
    })
}

pub fn optional_count<'de, D: Deserializer<'de>>(from: D) -> Result<Option<usize>, D::Error> {
    parsed(from, |text| match text.parse() {
        Ok(count @ 1..) => Ok(Some(count)),
        _ if is_off(text) => Ok(None),
        _ => Err("expected a number above 0, or off".into()),
    })
}

pub fn size<'de, D: Deserializer<'de>, T: TryFrom<u64>, const MIN: u64, const MAX: u64>(
    from: D,
) -> Result<T, D::Error> {
    parsed(from, |text| parse_size(text, MIN, MAX))
}

fn parse_size<T: TryFrom<u64>>(text: &str, min: u64, max: u64) -> Result<T, String> {
    // A fraction with no unit would be cut to whole bytes.
    let size = text.parse().ok().filter(|_| !text.contains('.') || text.ends_with(char::is_alphabetic));
    let ByteSize(bytes) = size.ok_or("expected a size such as \"16MiB\"")?;
    let allowed = T::try_from(bytes).ok().filter(|_| (min..=max).contains(&bytes));
    allowed.ok_or_else(|| format!("must be from {:.0} to {:.0}", ByteSize(min), ByteSize(max)))
}

pub fn memory_watermark<'de, D: Deserializer<'de>>(from: D) -> Result<Watermark, D::Error> {
    parsed(from, |text| match (text.parse(), text.parse()) {
        (Ok(fraction @ 0.0..=1.0), _) => Ok(Watermark::Relative(fraction)),
        // A smaller number, such as 60, was hardly meant as bytes.
        (_, Ok(ByteSize(bytes @ bytesize::MIB..))) => Ok(Watermark::Absolute(bytes)),
        _ => Err("expected a fraction from 0 to 1, or a size of at least 1 MiB".into()),
    })
}

pub fn disk_watermark<'de, D: Deserializer<'de>>(from: D) -> Result<Watermark, D::Error> {
    parsed(from, |text| match text.eq_ignore_ascii_case("auto") {
        true => Ok(Watermark::WorkingSpace),
        false => match text.strip_suffix("x memory").map(str::parse) {
            Some(Ok(factor @ 0.0..=1000.0)) => Ok(Watermark::Relative(factor)),
            Some(_) => Err("expected a factor from 0 to 1000".into()),
            None => parse_size(text, 0, bytesize::PIB).map(Watermark::Absolute),
        },
    })
}

pub fn heartbeat<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    parsed(from, |text| {
        let interval = if is_off(text) { Duration::ZERO } else { duration(text)? };
        let fits_the_wire = interval.subsec_nanos() == 0 && u16::try_from(interval.as_secs()).is_ok();
        fits_the_wire.then_some(interval).ok_or("must be whole seconds, at most 65535".into())
    })
}

pub fn timeout<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    parsed(from, parse_timeout)
}

pub fn optional_timeout<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    parsed(from, |text| if is_off(text) { Ok(None) } else { parse_timeout(text).map(Some) })
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = duration(text)?;
    let allowed = Duration::from_millis(1)..=LONGEST_TIMEOUT;
    allowed.contains(&timeout).then_some(timeout).ok_or("must be from 1ms to 365d".into())
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|error| format!("expected a duration such as \"30s\": {error}"))
}
