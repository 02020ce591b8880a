//! The URI of one end. Neither its `Display` nor any error about it holds a password.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::{Host, ParseError, Url, form_urlencoded};

use crate::endpoint;
use crate::wire::MIN_FRAME_MAX;

#[derive(Clone)]
pub struct Uri {
    /// With the port. `None` is this broker.
    pub host: Option<(String, u16)>,
    /// A user and a password.
    pub login: Option<(String, String)>,
    pub vhost: String,
    /// Whether that was written, and is not the default.
    pub names_vhost: bool,
    pub tls: Option<Tls>,
    /// In seconds; 0 for none.
    pub heartbeat: u16,
    pub connection_timeout: Duration,
    /// 0 leaves it to the broker.
    pub frame_max: u32,
    /// The files of a client certificate and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Whether that certificate is the login.
    pub is_external: bool,
    /// For AMQP 1.0: whether it logs in as ANONYMOUS, and the `hostname` that it opens.
    pub is_anonymous: bool,
    pub hostname: Option<String>,
}

#[derive(Clone)]
pub struct Tls {
    /// `None` for the system's.
    pub authorities: Option<PathBuf>,
    pub server_name: String,
}

fn decode(text: &str) -> Result<String, &'static str> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| "a percent-encoded part is not UTF-8")?.into())
}

/// Stands in for the host of a URI that has none, since `url` wants one after a login.
const NO_HOST: &str = "-";
const BAD_HOST: &str = "its host is neither a name nor an address";
/// In a URI, these stand for themselves. `url` would drop some, and end the URI at `#`.
const LITERAL: &AsciiSet = &CONTROLS.add(b'#');
const KEPT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Reads `USER:PASSWORD@HOST:PORT`, of which any part may be missing.
fn read_authority(text: &str, usual_port: u16) -> Result<Uri, &'static str> {
    let has_host = !text.is_empty() && !text.ends_with('@');
    // A port may have a sign.
    let text = match text.rsplit_once(":+").filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some((rest, port)) => format!("{rest}:{port}"),
        None => text.into(),
    };
    let escaped = format!("amqp://{}{}", utf8_percent_encode(&text, LITERAL), if has_host { "" } else { NO_HOST });
    let url = Url::parse(&escaped).map_err(|error| match error {
        ParseError::InvalidPort => "its port is not a number below 65536",
        ParseError::EmptyHost => "it has a port but no host",
        _ => BAD_HOST,
    })?;
    let host = match url.host().filter(|_| has_host) {
        None => None,
        // Anything else may be a mistyped login, which would then be shown.
        Some(Host::Domain(name)) if name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) => {
            Some(name.to_owned())
        }
        Some(Host::Ipv6(address)) => Some(address.to_string()),
        Some(_) => return Err(BAD_HOST),
    };
    let login = match endpoint::password(&url, &text) {
        Some(password) => Some((decode(url.username())?, decode(password)?)),
        None if text.contains('@') => return Err("it has a user but no password"),
        None => None,
    };
    Ok(Uri { host: host.map(|host| (host, url.port().unwrap_or(usual_port))), login, ..Uri::default() })
}

/// Goes by the first mechanism that can be used. AMQPLAIN sends the same user and password as PLAIN, so PLAIN serves.
fn is_external(mechanisms: &[String], has_certificate: bool) -> Result<bool, &'static str> {
    let usable = |name: &String| match name.as_str() {
        "plain" | "amqplain" => Some(false),
        "external" => has_certificate.then_some(true),
        _ => None,
    };
    let first = if mechanisms.is_empty() { Some(false) } else { mechanisms.iter().find_map(usable) };
    first.ok_or("its auth_mechanism must be plain, amqplain or, with a certfile, external")
}

impl Default for Uri {
    fn default() -> Self {
        let connection_timeout = Duration::from_secs(30);
        Self {
            host: None,
            login: None,
            vhost: "/".into(),
            tls: None,
            heartbeat: 10,
            connection_timeout,
            frame_max: 0,
            identity: None,
            is_external: false,
            names_vhost: false,
            is_anonymous: false,
            hostname: None,
        }
    }
}

impl Uri {
    /// The user and the password for a broker on the network.
    pub fn credentials(&self) -> (&str, &str) {
        self.login.as_ref().map_or(("guest", "guest"), |(user, password)| (user, password))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        Self::read(text, None, false)
    }

    /// The `authorities` are for an `amqps://` that names none.
    pub fn parse_trusting(text: &str, authorities: Option<&Path>) -> Result<Self, String> {
        Self::read(text, authorities, false)
    }

    /// It may also have the options of RabbitMQ's AMQP 1.0 client.
    pub fn parse_amqp10(text: &str) -> Result<Self, String> {
        Some(Self::read(text, None, true)?).filter(|uri| uri.host.is_some()).ok_or("AMQP 1.0 needs a host".into())
    }

    /// With its password and its options, for a definition.
    pub fn in_full(&self) -> String {
        let encoded = |text: &str| utf8_percent_encode(text, KEPT).to_string();
        let path = |file: &Path| encoded(&file.to_string_lossy());
        let (user, password) = self.credentials();
        let address = Self { vhost: "/".into(), ..self.clone() }.to_string();
        let address = address.replacen("://", &format!("://{}:{}@", encoded(user), encoded(password)), 1);
        let timeout = self.connection_timeout.as_millis();
        let mut options =
            vec![format!("heartbeat={}&connection_timeout={timeout}&frame_max={}", self.heartbeat, self.frame_max)];
        if let Some(Tls { authorities, server_name }) = &self.tls {
            options.push(format!("server_name_indication={}", encoded(server_name)));
            options.extend(authorities.iter().map(|file| format!("cacertfile={}", path(file))));
        }
        options
            .extend(self.identity.iter().map(|(file, key)| format!("certfile={}&keyfile={}", path(file), path(key))));
        options.extend(self.is_external.then(|| "auth_mechanism=external".into()));
        format!("{address}/{}?{}", encoded(&self.vhost), options.join("&"))
    }

    fn read(text: &str, authorities: Option<&Path>, is_amqp10: bool) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let secure = scheme.eq_ignore_ascii_case("amqps");
        if !secure && !scheme.eq_ignore_ascii_case("amqp") {
            return Err("it starts with neither amqp:// nor amqps://".into());
        }
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        // Or the rest of a password would be taken for a vhost or an option, and be shown.
        if rest.contains('@') {
            return Err("it has an @ after its host; in a password, write / as %2F and ? as %3F".into());
        }
        // The vhost is taken as it is written: as a path, `.` and `..` would be resolved.
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut uri = read_authority(authority, if secure { 5671 } else { 5672 })?;
        uri.vhost = decode(path.strip_prefix('/').filter(|vhost| !vhost.is_empty()).unwrap_or("/"))?;
        uri.names_vhost = path.len() > 1;
        if uri.vhost.len() > 255 {
            return Err("its vhost has more than 255 bytes".into());
        }
        let (mut authorities, mut server_name) = (authorities.map(PathBuf::from), None);
        let (mut certificate, mut key, mut mechanisms) = (None::<PathBuf>, None, Vec::new());
        // Unlike in a form, a plus is not a space.
        for (name, value) in form_urlencoded::parse(query.replace('+', "%2B").as_bytes()).into_owned() {
            let not_number = |_| format!("its {name} is not a number in range");
            match name.as_str() {
                "heartbeat" => uri.heartbeat = value.parse().map_err(not_number)?,
                "connection_timeout" => {
                    uri.connection_timeout = Duration::from_millis(value.parse::<u32>().map_err(not_number)?.into())
                }
                "frame_max" => uri.frame_max = value.parse().map_err(not_number)?,
                // One channel is used, which any limit allows.
                "channel_max" => _ = value.parse::<u16>().map_err(not_number)?,
                "auth_mechanism" => mechanisms.push(value.to_ascii_lowercase()),
                "sasl" if is_amqp10 && value == "anon" => uri.is_anonymous = true,
                "sasl" if is_amqp10 => mechanisms.push(value),
                "hostname" if is_amqp10 => uri.hostname = Some(value),
                "idle_time_out" if is_amqp10 => {
                    uri.heartbeat =
                        value.parse::<u32>().map_err(not_number)?.div_ceil(1000).try_into().unwrap_or(u16::MAX)
                }
                // A server that shows no certificate is always refused.
                "fail_if_no_peer_cert" if secure => {}
                "certfile" if secure => certificate = Some(value.into()),
                "keyfile" if secure => key = Some(value.into()),
                "cacertfile" if secure => authorities = Some(value.into()),
                "server_name_indication" if secure => server_name = Some(value),
                "verify" if secure && value == "verify_peer" => {}
                "verify" if secure => {
                    return Err("the server is always verified, so verify can only be verify_peer".into());
                }
                _ => return Err(format!("its option '{name}' is not supported with {scheme}://")),
            }
        }
        if (1..MIN_FRAME_MAX).contains(&uri.frame_max) {
            return Err(format!("its frame_max is less than {MIN_FRAME_MAX}"));
        } else if certificate.is_none() && key.is_some() {
            return Err("its keyfile needs a certfile".into());
        }
        uri.identity = certificate.map(|certificate| (certificate.clone(), key.unwrap_or(certificate)));
        uri.is_external = is_external(&mechanisms, uri.identity.is_some())?;
        if secure {
            let (host, _) = uri.host.as_ref().ok_or("amqps:// needs a host")?;
            uri.tls = Some(Tls { authorities, server_name: server_name.unwrap_or_else(|| host.clone()) });
        }
        Ok(uri)
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.tls.is_some() { "amqps://" } else { "amqp://" })?;
        match &self.host {
            Some((host, port)) if host.contains(':') => write!(out, "[{host}]:{port}")?,
            Some((host, port)) => write!(out, "{host}:{port}")?,
            None => {}
        }
        if self.vhost == "/" { Ok(()) } else { write!(out, "/{}", utf8_percent_encode(&self.vhost, KEPT)) }
    }
}
