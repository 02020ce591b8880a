//! What is known of a client once the handshake is done, and the names in its certificate.

use std::fmt::{self, Display, Write};
use std::net::IpAddr;
use std::str::FromStr;

use tokio_rustls::rustls::pki_types::UnixTime;
use tokio_rustls::rustls::{Error, ProtocolVersion, ServerConnection};
use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Any, Encode, Tag, Tagged};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;

use super::trusted::{check_dates, parse};

/// The attributes that RabbitMQ writes by name. Any other goes by its number.
const ATTRIBUTES: [(&str, &str); 16] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

#[derive(Clone, Debug)]
pub struct Encryption {
    /// As RabbitMQ writes it: `tlsv1.3`.
    pub version: &'static str,
    pub cipher: &'static str,
    pub certificate: Option<PeerCertificate>,
}

impl Encryption {
    pub(super) fn of(connection: &ServerConnection) -> Result<Self, Error> {
        let is_old = connection.protocol_version() == Some(ProtocolVersion::TLSv1_2);
        let cipher = connection.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str()).unwrap_or_default();
        let certificate = connection.peer_certificates().and_then(<[_]>::first).map(parse).transpose()?;
        // A resumed session skips the verifier, and could outlast its certificate.
        certificate.iter().try_for_each(|certificate| check_dates(certificate, UnixTime::now()))?;
        let certificate = certificate.as_ref().map(PeerCertificate::new);
        Ok(Self { version: if is_old { "tlsv1.2" } else { "tlsv1.3" }, cipher, certificate })
    }
}

/// A client's certificate, which has been verified.
#[derive(Clone, Debug)]
pub struct PeerCertificate {
    pub subject: String,
    pub issuer: String,
    pub validity: String,
    /// `None` unless the subject has exactly one.
    common_name: Option<String>,
    /// One that is not text keeps its place, so that the others keep their index.
    alternative_names: Vec<(AlternativeName, Option<String>)>,
}

impl PeerCertificate {
    fn new(certificate: &Certificate) -> Self {
        let fields = certificate.tbs_certificate();
        let (subject, validity) = (fields.subject(), fields.validity());
        let common_name = match Vec::from_iter(subject.iter().filter(|part| part.oid == COMMON_NAME))[..] {
            [only] => text(&only.value),
            // With two names, the authority may have vouched for only one of them.
            _ => None,
        };
        Self {
            subject: distinguished_name(subject),
            issuer: distinguished_name(fields.issuer()),
            validity: format!("{} - {}", validity.not_before, validity.not_after),
            common_name,
            alternative_names: alternative_names(certificate),
        }
    }

    pub fn name(&self, which: CertificateName) -> Option<&str> {
        let name = match which {
            CertificateName::Common => self.common_name.as_deref(),
            CertificateName::Distinguished => Some(self.subject.as_str()),
            CertificateName::Alternative { kind, index } => {
                self.alternative_names.iter().filter(|(other, _)| *other == kind).nth(index)?.1.as_deref()
            }
        };
        name.filter(|name| !name.is_empty())
    }
}

/// Which of a certificate's names is meant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CertificateName {
    Common,
    Distinguished,
    /// The `index` counts those of that kind, from 0.
    Alternative {
        kind: AlternativeName,
        index: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AlternativeName {
    Dns,
    Ip,
    Email,
    Uri,
    Other,
}

impl AlternativeName {
    pub const ALL: [Self; 5] = [Self::Dns, Self::Ip, Self::Email, Self::Uri, Self::Other];

    pub fn word(self) -> &'static str {
        match self {
            Self::Dns => "dns",
            Self::Ip => "ip",
            Self::Email => "email",
            Self::Uri => "uri",
            Self::Other => "other_name",
        }
    }
}

impl FromStr for CertificateName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let alternative = |word: &str, index: &str| {
            let kind = AlternativeName::ALL.into_iter().find(|kind| kind.word() == word)?;
            Some(Self::Alternative { kind, index: index.parse().ok()? })
        };
        match Vec::from_iter(text.to_ascii_lowercase().split(':'))[..] {
            ["common_name"] => Some(Self::Common),
            ["distinguished_name"] => Some(Self::Distinguished),
            ["san", kind] => alternative(kind, "0"),
            ["san", kind, index] => alternative(kind, index),
            _ => None,
        }
        .ok_or("expected common_name or distinguished_name, or san:KIND[:INDEX] with dns, ip, email, uri or other_name")
    }
}

/// What a certificate must have, as the end of a sentence.
impl Display for CertificateName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Common => out.write_str("one common name"),
            Self::Distinguished => out.write_str("a subject"),
            Self::Alternative { kind, index } => {
                write!(out, "an alternative name of the kind {} at index {index}", kind.word())
            }
        }
    }
}

pub fn alternative_names(certificate: &Certificate) -> Vec<(AlternativeName, Option<String>)> {
    let Ok(Some((_, SubjectAltName(names)))) = certificate.tbs_certificate().get_extension::<SubjectAltName>() else {
        return Vec::new();
    };
    let address = |bytes: &[u8]| {
        <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
    };
    let each = names.iter().filter_map(|name| match name {
        GeneralName::DnsName(name) => Some((AlternativeName::Dns, Some(name.to_string()))),
        GeneralName::IpAddress(bytes) => {
            Some((AlternativeName::Ip, address(bytes.as_bytes()).map(|ip| ip.to_string())))
        }
        GeneralName::Rfc822Name(name) => Some((AlternativeName::Email, Some(name.to_string()))),
        GeneralName::UniformResourceIdentifier(name) => Some((AlternativeName::Uri, Some(name.to_string()))),
        GeneralName::OtherName(other) => Some((AlternativeName::Other, text(&other.value))),
        _ => None,
    });
    each.collect()
}

/// By RFC 4514, with RabbitMQ's choices, so that the users whom it knows by their certificates keep their names.
pub fn distinguished_name(name: &Name) -> String {
    let parts = name.iter_rdn().map(|part| Vec::from_iter(part.iter().map(attribute)).join("+"));
    let mut parts = Vec::from_iter(parts);
    parts.reverse();
    parts.join(",")
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> String {
    let number = oid.to_string();
    let kind = ATTRIBUTES.iter().find(|(known, _)| *known == number).map_or(number.as_str(), |(_, name)| name);
    let mut out = format!("{kind}=");
    let Some(text) = text(value) else {
        out.push('#');
        value.to_der().unwrap_or_default().iter().for_each(|byte| _ = write!(out, "{byte:02x}"));
        return out;
    };
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'"' | b'+' | b',' | b';' | b'<' | b'>' | b'\\' => out.extend(['\\', char::from(byte)]),
            b' ' | b'#' if at == 0 => out.extend(['\\', char::from(byte)]),
            b' ' if at + 1 == text.len() => out.push_str("\\ "),
            ..b' ' | b'~'.. => _ = write!(out, "\\{byte:02X}"),
            _ => out.push(byte.into()),
        }
    }
    out
}

/// Any of ASN.1's kinds of string.
fn text(value: &Any) -> Option<String> {
    let bytes = value.value();
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::VisibleString | Tag::NumericString => {
            String::from_utf8(bytes.into()).ok()
        }
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => match bytes.as_chunks() {
            (units, []) => char::decode_utf16(units.iter().copied().map(u16::from_be_bytes)).map(Result::ok).collect(),
            _ => None,
        },
        _ => None,
    }
}
