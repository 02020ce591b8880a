//! Reads a pattern as PCRE 8 does, which RabbitMQ has, and writes it so that PCRE2 gives it the same meaning.
//!
//! PCRE2 refuses `[\w-.]` and `\y`, takes `{,3}` for a quantifier, and backtracks into a recursion. PCRE 8 does none of
//! that. Whatever is wrong with a pattern is passed on, for PCRE2 to name.

use super::pcre::Source;

/// Names such as `{username}`, each with the text that it stands for.
pub type Variables<'a> = [(&'a str, &'a str)];

/// Of a pattern, in bytes, with its variables filled in.
const MAX_LENGTH: usize = 256 << 10;
/// What may follow `(?` in a group that needs no more reading.
const GROUPS: [&str; 7] = ["(?:", "(?=", "(?!", "(?>", "(?|", "(?<=", "(?<!"];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Byte(u8),
    Dot,
    Start,
    End,
    Bar,
    Open(&'static str),
    Close,
    /// Also the `?` or `+` that modifies one.
    Quantifier(Box<str>),
    /// One item that does little work, such as `\d` or `[a-z]`.
    Simple(Box<[u8]>),
    /// Anything else.
    Other(Box<[u8]>),
}

impl Token {
    fn write(&self, before: Option<&Self>, out: &mut Vec<u8>) {
        match self {
            // Or it could lengthen an escape such as `\1`.
            Self::Byte(byte) if byte.is_ascii() && matches!(before, Some(Self::Other(_))) => {
                out.extend(format!(r"\x{byte:02x}").bytes())
            }
            Self::Byte(byte) if byte.is_ascii() && !byte.is_ascii_alphanumeric() => out.extend([b'\\', *byte]),
            Self::Byte(byte) => out.push(*byte),
            Self::Dot => out.push(b'.'),
            Self::Start => out.push(b'^'),
            Self::End => out.push(b'$'),
            Self::Bar => out.push(b'|'),
            Self::Close => out.push(b')'),
            Self::Open(text) => out.extend(text.bytes()),
            Self::Quantifier(text) => out.extend(text.bytes()),
            Self::Simple(text) | Self::Other(text) => out.extend(text),
        }
    }
}

/// Steps are counted in callouts. PCRE2 can put one before every item, but that makes a literal's code four times as
/// long, and code has at most 64 KiB. So where every token is understood here, a run of literal bytes gets only one.
pub fn source(tokens: &[Token]) -> Source {
    const CALLOUT: &[u8] = b"(?C)";
    let has_callouts = !tokens.iter().any(|token| matches!(token, Token::Other(_)));
    let (mut text, mut before) = (Vec::new(), None);
    for token in tokens {
        let continues = matches!((before, token), (Some(&Token::Byte(_)), Token::Byte(_)) | (_, Token::Quantifier(_)));
        if has_callouts && !continues {
            text.extend(CALLOUT);
        }
        token.write(before, &mut text);
        before = Some(token);
    }
    Source { text: text.into(), has_callouts, caseless: false }
}

/// `None` if the pattern is too long.
pub fn tokens(text: &str, variables: &Variables<'_>) -> Option<Vec<Token>> {
    let growth = variables.iter().map(|(name, value)| text.matches(name).count().saturating_mul(value.len()));
    if growth.fold(text.len(), usize::saturating_add) > MAX_LENGTH {
        return None;
    }
    let mut reader = Reader { rest: text.as_bytes(), variables, extended: false, outer: Vec::new() };
    let mut tokens = Vec::new();
    while !reader.rest.is_empty() {
        if !reader.literal_text(&mut tokens) {
            tokens.extend(reader.token());
        }
    }
    Some(tokens)
}

struct Reader<'a> {
    rest: &'a [u8],
    variables: &'a Variables<'a>,
    /// Whether `(?x)` holds, under which `#` starts a comment.
    extended: bool,
    /// The same for each group around this one.
    outer: Vec<bool>,
}

fn count(text: &[u8], wanted: impl Fn(&u8) -> bool) -> usize {
    text.iter().take_while(|byte| wanted(byte)).count()
}

fn atomic(recursion: &[u8]) -> Token {
    Token::Other([b"(?>", recursion, b")"].concat().into())
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn skip(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).inspect(|rest| self.rest = rest).is_some()
    }

    /// Up to and with the first `end` after `from` bytes, or else all.
    fn take_through(&mut self, from: usize, end: u8) -> &'a [u8] {
        self.take(from + count(self.rest.get(from..).unwrap_or_default(), |byte| *byte != end) + 1)
    }

    fn variable(&mut self, out: &mut Vec<Token>) -> bool {
        let variables = self.variables;
        let found = variables.iter().find(|(name, _)| self.skip(name));
        found.inspect(|(_, value)| out.extend(value.bytes().map(Token::Byte))).is_some()
    }

    /// Reads a variable or `\Q...\E`, if one comes next.
    fn literal_text(&mut self, out: &mut Vec<Token>) -> bool {
        if !self.skip(r"\Q") {
            return self.skip(r"\E") || self.variable(out);
        }
        while !self.rest.is_empty() && !self.skip(r"\E") {
            if !self.variable(out) {
                out.extend(self.take(1).iter().copied().map(Token::Byte));
            }
        }
        true
    }

    /// `None` for what means nothing.
    fn token(&mut self) -> Option<Token> {
        Some(match *self.rest.first()? {
            b'\\' => self.escape(false),
            b'[' => self.class(),
            b'(' => return self.group(),
            b'{' => self.braces(),
            b'#' if self.extended => Token::Other(self.take_through(0, b'\n').into()),
            byte => {
                self.take(1);
                match byte {
                    b'.' => Token::Dot,
                    b'^' => Token::Start,
                    b'$' => Token::End,
                    b'|' => Token::Bar,
                    b'*' | b'+' | b'?' => Token::Quantifier(char::from(byte).to_string().into()),
                    b')' => {
                        self.extended = self.outer.pop().unwrap_or(self.extended);
                        Token::Close
                    }
                    b' ' | b'\t'..=b'\r' if self.extended => Token::Other([byte].into()),
                    _ => Token::Byte(byte),
                }
            }
        })
    }

    /// Only `{N}`, `{N,}` and `{N,M}` are quantifiers.
    fn braces(&mut self) -> Token {
        let least = count(&self.rest[1..], u8::is_ascii_digit);
        let most = self.rest[1 + least..].strip_prefix(b",").map_or(0, |rest| 1 + count(rest, u8::is_ascii_digit));
        if least > 0 && self.rest.get(1 + least + most) == Some(&b'}') {
            return Token::Quantifier(String::from_utf8_lossy(self.take(least + most + 2)).into());
        }
        self.take(1);
        Token::Byte(b'{')
    }

    fn escape(&mut self, in_class: bool) -> Token {
        let Some(&letter) = self.rest.get(1) else { return Token::Other(self.take(1).into()) };
        let after = &self.rest[2..];
        match (letter, after.first()) {
            (b'd' | b'D' | b'w' | b'W' | b's' | b'S' | b'h' | b'H' | b'v' | b'V', _)
            | (b'a' | b'b' | b'e' | b'f' | b'n' | b'r' | b't', _) => Token::Simple(self.take(2).into()),
            (b'p' | b'P' | b'o' | b'x', Some(b'{')) => Token::Other(self.take_through(2, b'}').into()),
            (b'p' | b'P' | b'c', _) => Token::Other(self.take(3).into()),
            (b'x', _) => {
                let digits = &self.take(2 + count(after, u8::is_ascii_hexdigit).min(2))[2..];
                Token::Simple([&br"\x00"[..4 - digits.len()], digits].concat().into())
            }
            (b'0'..=b'9', _) => Token::Other(self.take(2 + count(after, u8::is_ascii_digit)).into()),
            (b'l' | b'L' | b'u' | b'U' | b'o' | b'N', _) => Token::Other(self.take(2).into()),
            (b'A' | b'B' | b'Z' | b'z', _) if !in_class => Token::Simple(self.take(2).into()),
            (b'G' | b'R' | b'X', _) if !in_class => Token::Other(self.take(2).into()),
            (b'g' | b'k', _) if !in_class => self.reference(letter),
            _ => {
                self.take(2);
                match letter {
                    // PCRE2's own can split a character, and then read beyond the name.
                    b'C' if !in_class => Token::Other(b"(?s:.)".as_slice().into()),
                    // It moves the start of the match, which nobody asks for.
                    b'K' if !in_class => Token::Other(b"(?:)".as_slice().into()),
                    _ => Token::Byte(letter),
                }
            }
        }
    }

    /// `\g` or `\k`, with the group that it names.
    fn reference(&mut self, letter: u8) -> Token {
        let after = &self.rest[2..];
        let text = match after.first() {
            Some(b'{') => self.take_through(3, b'}'),
            Some(b'<') => self.take_through(3, b'>'),
            Some(b'\'') => self.take_through(3, b'\''),
            _ => self.take(2 + count(after, |byte| byte.is_ascii_digit() || *byte == b'-' && after[0] == b'-')),
        };
        if letter == b'g' && matches!(after.first(), Some(b'<' | b'\'')) {
            atomic(text)
        } else {
            Token::Other(text.into())
        }
    }

    fn class(&mut self) -> Token {
        if self.rest.starts_with(b"[[:<:]]") || self.rest.starts_with(b"[[:>:]]") {
            return Token::Other(self.take(7).into());
        }
        let mut text = self.take(if self.rest.starts_with(b"[^") { 2 } else { 1 }).to_vec();
        let (mut members, mut is_closed) = (Vec::new(), false);
        while let Some(&byte) = self.rest.first().filter(|_| !is_closed) {
            if self.literal_text(&mut members) {
                continue;
            }
            let member = match (byte, self.posix_class_length()) {
                (b'\\', _) => self.escape(true),
                (_, Some(length)) => Token::Simple(self.take(length).into()),
                // A hyphen after a set such as `\w` makes no range.
                (b'-', _) if !members.last().is_some_and(is_set) => Token::Simple(self.take(1).into()),
                (b']', _) if !members.is_empty() => {
                    is_closed = true;
                    Token::Simple(self.take(1).into())
                }
                _ => Token::Byte(self.take(1)[0]),
            };
            members.push(member);
        }
        for (index, member) in members.iter().enumerate() {
            member.write(members[..index].last(), &mut text);
        }
        let is_simple = is_closed && !members.iter().any(|member| matches!(member, Token::Other(_)));
        if is_simple { Token::Simple(text.into()) } else { Token::Other(text.into()) }
    }

    /// Of `[:alpha:]` or its like, if that comes next.
    fn posix_class_length(&self) -> Option<usize> {
        let inner = self.rest.strip_prefix(b"[:")?;
        let name = count(inner, |byte| byte.is_ascii_alphabetic() || *byte == b'^');
        inner[name..].starts_with(b":]").then_some(name + 4)
    }

    /// Whatever starts with a parenthesis.
    fn group(&mut self) -> Option<Token> {
        let extended = self.extended;
        let open = match self.rest {
            [_, b'*', b'A'..=b'Z' | b':', ..] | [_, b'?', b'#', ..] | [_, b'?', b'P', b'=', ..] => {
                return Some(Token::Other(self.take_through(2, b')').into()));
            }
            [_, b'?', b'R' | b'&' | b'0'..=b'9', ..]
            | [_, b'?', b'+' | b'-', b'0'..=b'9', ..]
            | [_, b'?', b'P', b'>', ..] => return Some(atomic(self.take_through(2, b')'))),
            // RabbitMQ ignores a pattern's own callouts.
            [_, b'?', b'C', rest @ ..] if rest.get(count(rest, u8::is_ascii_digit)) == Some(&b')') => {
                self.take_through(2, b')');
                return None;
            }
            _ if let Some(kind) = GROUPS.into_iter().find(|kind| self.rest.starts_with(kind.as_bytes())) => {
                self.take(kind.len());
                Token::Open(kind)
            }
            [_, b'?', b'<', ..] | [_, b'?', b'P', b'<', ..] => Token::Other(self.take_through(3, b'>').into()),
            [_, b'?', b'\'', ..] => Token::Other(self.take_through(3, b'\'').into()),
            [_, b'?', b'(', b'?', ..] => Token::Other(self.take(2).into()),
            [_, b'?', b'(', ..] => Token::Other(self.take_through(3, b')').into()),
            [_, b'?', ..] => match self.options() {
                (options, true) => options,
                (options, false) => return Some(options),
            },
            _ => {
                self.take(1);
                Token::Open("(")
            }
        };
        self.outer.push(extended);
        Some(open)
    }

    /// `(?i)` or `(?i:`, and whether it opens a group.
    fn options(&mut self) -> (Token, bool) {
        let length = 2 + count(&self.rest[2..], |byte| b"imsxJUX-".contains(byte));
        let Some(&end @ (b':' | b')')) = self.rest.get(length) else {
            return (Token::Other(self.take(2).into()), true);
        };
        // `X` only makes PCRE 8 refuse unknown escapes, and PCRE2 does not know it.
        let text: Box<[u8]> = self.take(length + 1).iter().copied().filter(|byte| *byte != b'X').collect();
        let Some(at) = text.iter().rposition(|byte| *byte == b'x') else { return (Token::Simple(text), end == b':') };
        self.extended = !text[..at].contains(&b'-');
        (Token::Other(text), end == b':')
    }
}

fn is_set(member: &Token) -> bool {
    let (Token::Simple(text) | Token::Other(text)) = member else { return false };
    matches!(
        **text,
        [b'[', ..] | [b'\\', b'd' | b'D' | b'w' | b'W' | b's' | b'S' | b'h' | b'H' | b'v' | b'V' | b'p' | b'P', ..]
    )
}
