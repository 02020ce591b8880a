//! Text with variables such as `${username}`, and distinguished names (RFC 4514).

use std::fmt::{self, Display};
use std::str::FromStr;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::pattern::Pattern;

const VARIABLES: [&str; 14] = [
    "username",
    "user_dn",
    "ad_domain",
    "ad_user",
    "vhost",
    "resource",
    "name",
    "permission",
    "routing_key",
    "client_id",
    "peeraddr",
    "variable_map.username",
    "variable_map.vhost",
    "variable_map.client_id",
];

/// The values of some variables, by their names.
#[derive(Clone, Default)]
pub struct Variables<'a>(Vec<(&'static str, &'a str)>);

impl<'a> Variables<'a> {
    pub fn of_user(name: &'a str) -> Self {
        let (domain, user) = name.split_once('\\').unzip();
        Self::default().with("username", name).with("ad_domain", domain).with("ad_user", user)
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Option<&'a str>>) -> Self {
        self.0.extend(value.into().map(|value| (name, value)));
        self
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(known, _)| *known == name).map(|&(_, value)| value)
    }
}

/// What is left of a user's name without all that a directory may ignore: letter case, spaces, invisible characters and
/// variant forms (RFC 4518), accents (Active Directory), and the domain that `${ad_user}` leaves out. It errs towards
/// taking two names for one, so it serves to restrict a user, and never to grant anything.
pub fn fold_user_name(name: &str) -> String {
    let plain = String::from_iter(name.split_once('\\').map_or(name, |(_, user)| user).nfkd());
    // By way of upper case, so that `ß` is `ss`.
    let mut folded = plain.to_lowercase().to_uppercase().to_lowercase();
    folded.retain(|c| c.is_ascii_punctuation() || c.is_alphanumeric() && !is_combining_mark(c));
    folded
}

pub fn check_variable(name: &str) -> Result<(), String> {
    match VARIABLES.contains(&name) {
        true => Ok(()),
        false => Err(format!("there is no variable '{name:.40}'; there are {}", VARIABLES.join(", "))),
    }
}

/// As in RabbitMQ, a variable that has no value in some question stays as it is written.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(String);

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut names = text.split("${").skip(1).map(|rest| rest.split_once('}').map_or(rest, |(name, _)| name));
        names.try_for_each(check_variable).map(|()| Self(text.into()))
    }
}

impl Display for Template {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl Template {
    pub fn of_variable(name: &str) -> Self {
        Self(format!("${{{name}}}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its name as the first part of a DN below `base`.
    pub fn below(&self, base: &str) -> Self {
        Self(format!("cn={},{base}", escape(&self.0)))
    }

    pub fn text(&self, variables: &Variables<'_>) -> String {
        self.fill(variables, |_, value| value.into())
    }

    /// Values are escaped, so that none can add a part to the DN. But a template without a `=`, such as
    /// `${username}@example.com`, is no DN, and `${user_dn}` is a whole one.
    pub fn dn(&self, variables: &Variables<'_>) -> String {
        let is_dn = self.0.contains('=');
        self.fill(variables, |name, value| if is_dn && name != "user_dn" { escape(value) } else { value.into() })
    }

    /// Values match only themselves.
    pub fn pattern(&self, variables: &Variables<'_>) -> Pattern {
        let names = Vec::from_iter(variables.0.iter().map(|(name, _)| Self::of_variable(name)));
        let pairs = names.iter().zip(&variables.0).map(|(name, &(_, value))| (name.as_str(), value));
        Pattern::with_variables(&self.0, &Vec::from_iter(pairs))
    }

    pub fn check_pattern(&self) -> Result<(), String> {
        let pattern = self.pattern(&Variables(VARIABLES.map(|name| (name, "x")).into()));
        pattern.check().map_err(|cause| format!("the pattern '{:.100}' {cause}", self.0))
    }

    /// In one pass, so that a value which looks like a variable stays what it is.
    fn fill(&self, variables: &Variables<'_>, convert: impl Fn(&str, &str) -> String) -> String {
        let mut parts = self.0.split("${");
        let mut out = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            match part.split_once('}').and_then(|(name, rest)| Some((convert(name, variables.get(name)?), rest))) {
                Some((value, rest)) => out.extend([value.as_str(), rest]),
                None => out.extend(["${", part]),
            }
        }
        out
    }
}

fn escape(value: &str) -> String {
    let mut out = String::new();
    for (at, c) in value.char_indices() {
        let is_at_an_end = at == 0 && matches!(c, ' ' | '#') || c == ' ' && at + 1 == value.len();
        if is_at_an_end || c.is_ascii_control() || "\"+,;<>\\".contains(c) {
            out.push_str(&format!("\\{:02X}", c as u8));
        } else {
            out.push(c);
        }
    }
    out
}

/// One spelling for all that servers take for the same DN: `CN=A\, B, dc=c` and `cn=a\2C b,dc=c`.
pub fn normalize(dn: &str) -> String {
    let (mut out, mut word, mut rest) = (String::new(), Vec::new(), dn.as_bytes());
    let finish = |word: &[u8]| escape(&String::from_utf8_lossy(word).trim().to_lowercase());
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        let digit = |at: usize| char::from(*after.get(at)?).to_digit(16);
        match (byte, digit(0).zip(digit(1))) {
            (b'\\', Some((high, low))) => {
                word.push((high << 4 | low) as u8);
                rest = &after[2..];
            }
            (b'\\', None) => word.extend(rest.split_off_first()),
            (b',' | b'+' | b'=', _) if byte != b'=' || !out.ends_with('=') => {
                out += &finish(&std::mem::take(&mut word));
                out.push(byte.into());
            }
            _ => word.push(byte),
        }
    }
    out + &finish(&word)
}
