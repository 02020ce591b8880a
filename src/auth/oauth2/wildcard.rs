//! The patterns in scopes: `*` is any text, `%XX` is a byte, and `{NAME}` is a variable.

use std::borrow::Cow;
use std::mem::take;

use percent_encoding::percent_decode_str;

/// With its variables filled in. No name is half as long.
const MAX_LENGTH: usize = 1024;

/// What lies between the stars. It is never empty.
pub struct Wildcard(Vec<Literal>);

/// The texts between each `{vhost}` and the next, since that variable is known only at a check. It is never empty.
struct Literal(Vec<String>);

impl Literal {
    #[inline]
    fn in_vhost(&self, vhost: &str) -> Cow<'_, str> {
        if let [only] = &self.0[..] { only.into() } else { self.0.join(vhost).into() }
    }
}

impl Wildcard {
    /// `None` if it is malformed. A variable's value stands for itself, so a claim cannot bring a wildcard in.
    pub fn new<'a>(pattern: &'a str, variable: &dyn Fn(&'a str) -> &'a str) -> Option<Self> {
        let (mut literals, mut texts, mut text) = (Vec::new(), Vec::new(), String::new());
        let (mut rest, mut length) = (pattern, pattern.len());
        while let Some(at) = rest.find(['*', '{']) {
            text += &decode(&rest[..at])?;
            rest = &rest[at..];
            if let Some(after) = rest.strip_prefix('*') {
                texts.push(take(&mut text));
                literals.push(Literal(take(&mut texts)));
                rest = after;
            } else if let Some(after) = rest.strip_prefix("{vhost}") {
                texts.push(take(&mut text));
                rest = after;
            } else {
                let (name, after) = rest[1..].split_once('}').filter(|(name, _)| !name.contains(['{', '.', '*']))?;
                length += variable(name).len();
                text += variable(name);
                rest = after;
            }
            if length > MAX_LENGTH {
                return None;
            }
        }
        texts.push(text + &decode(rest)?);
        literals.push(Literal(texts));
        Some(Self(literals))
    }

    #[inline]
    pub fn matches(&self, name: &str, vhost: &str) -> bool {
        let [first, between @ .., last] = &self.0[..] else {
            return self.0.iter().any(|only| only.in_vhost(vhost) == name);
        };
        let rest = name.strip_prefix(&*first.in_vhost(vhost));
        let Some(inner) = rest.and_then(|rest| rest.strip_suffix(&*last.in_vhost(vhost))) else { return false };
        between.iter().try_fold(inner, |rest, literal| Some(rest.split_once(&*literal.in_vhost(vhost))?.1)).is_some()
    }

    pub fn matches_everything(&self) -> bool {
        self.0.len() > 1 && self.0.iter().all(|literal| literal.0 == [""])
    }
}

/// As in a URL's query, `+` is a space.
fn decode(text: &str) -> Option<String> {
    let is_escape =
        |after: &str| after.get(..2).is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
    if !text.split('%').skip(1).all(is_escape) {
        return None;
    }
    Some(percent_decode_str(&text.replace('+', " ")).decode_utf8().ok()?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        for (pattern, name, expected) in [
            ("", "", Some(true)),
            ("a", "ab", Some(false)),
            ("*", "", Some(true)),
            ("a**", "a", Some(true)),
            ("a*a", "a", Some(false)),
            ("*.log", "a.log.log", Some(true)),
            ("a*b*c*d", "a-c-b-d", Some(false)),
            ("a*b*c*d", "a-b-c-d", Some(true)),
            ("a.b", "a-b", Some(false)),
            ("%2F%2a+%C3%A9", "/* é", Some(true)),
            ("%2A", "a", Some(false)),
            ("q-{sub}-*", "q-*+%2F-1", Some(true)),
            ("q-{sub}-*", "q-a+%2F-1", Some(false)),
            ("*-{vhost}{vhost}", "a-//", Some(true)),
            ("{vhost}*", "a", Some(false)),
            ("100%", "100%", None),
            ("{sub", "", None),
            ("{a.b}", "", None),
        ] {
            let wildcard = Wildcard::new(pattern, &|_| "*+%2F");
            assert_eq!(wildcard.map(|wildcard| wildcard.matches(name, "/")), expected, "{pattern} on {name}");
        }
    }
}
