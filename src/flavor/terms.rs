//! Erlang terms as they are written in files. No error quotes the text, which may hold a password.

use std::path::Path;

use super::file::Error;

const MAX_DEPTH: usize = 64;
/// In characters, as in Erlang.
const MAX_ATOM: usize = 255;

#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    /// Where it starts.
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Atom(String),
    /// A string or a binary.
    Text(String),
    Integer(i64),
    Float(f64),
    Tuple(Vec<Term>),
    /// A map becomes a list of pairs too.
    List(Vec<Term>),
}

impl Term {
    pub fn atom(&self) -> Option<&str> {
        if let Value::Atom(name) = &self.value { Some(name) } else { None }
    }
}

/// How an atom is written.
pub(super) fn atom(name: &str) -> String {
    let is_bare = name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(is_in_atom);
    // A file's CR is read as LF.
    let escaped = name.replace('\\', r"\\").replace('\'', r"\'").replace('\r', r"\r");
    if is_bare { escaped } else { format!("'{escaped}'") }
}

/// The one term of a file, which ends with a full stop. `None` if there are only comments.
pub fn parse_file(file: &Path, text: &str) -> Result<Option<Term>, Error> {
    let mut parser = Parser { rest: text, line: 1 };
    let parsed = if parser.is_at_end() { Ok(None) } else { parser.whole(".").map(Some) };
    parsed.map_err(|reason| Error::File { file: file.into(), line: parser.line, reason })
}

/// A term as it is given on a command line.
pub fn parse(text: &str) -> Result<Term, String> {
    Parser { rest: text, line: 1 }.whole("")
}

fn is_in_atom(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '@'
}

struct Parser<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Parser<'a> {
    fn whole(&mut self, end: &str) -> Result<Term, String> {
        let term = self.term(0)?;
        let line = self.line;
        if !self.eat(end) {
            self.line = line;
            return Err("expected a full stop at the end".into());
        }
        if self.is_at_end() { Ok(term) } else { Err("expected nothing more".into()) }
    }

    fn term(&mut self, depth: usize) -> Result<Term, String> {
        if depth > MAX_DEPTH {
            return Err(format!("terms are nested more than {MAX_DEPTH} deep"));
        }
        self.skip_blanks();
        let (line, inner) = (self.line, |parser: &mut Self| parser.term(depth + 1));
        let value = if self.eat("[") {
            Value::List(self.sequence("]", inner)?)
        } else if self.eat("{") {
            Value::Tuple(self.sequence("}", inner)?)
        } else if self.eat("#{") {
            Value::List(self.sequence("}", |parser| parser.association(depth + 1))?)
        } else if self.eat("<<") {
            Value::Text(self.sequence(">>", Self::segment)?.concat())
        } else if self.eat("'") {
            Value::Atom(self.quoted('\'')?)
        } else if self.rest.starts_with('"') {
            Value::Text(self.strings()?)
        } else if self.rest.starts_with(char::is_lowercase) {
            Value::Atom(self.take_while(is_in_atom).into())
        } else if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '+') {
            self.number()?
        } else {
            return Err("expected an atom, a string, a number, a list or a tuple".into());
        };
        if matches!(&value, Value::Atom(name) if name.chars().count() > MAX_ATOM) {
            return Err(format!("an atom has more than {MAX_ATOM} characters"));
        }
        Ok(Term { line, value })
    }

    fn sequence<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() && !self.eat(",") {
                return Err(format!("expected a comma or {end}"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn association(&mut self, depth: usize) -> Result<Term, String> {
        let key = self.term(depth)?;
        if !self.eat("=>") {
            return Err("expected =>".into());
        }
        Ok(Term { line: key.line, value: Value::Tuple(vec![key, self.term(depth)?]) })
    }

    /// Part of a binary: a string, or a byte.
    fn segment(&mut self) -> Result<String, String> {
        self.skip_blanks();
        if !self.rest.starts_with('"') {
            let byte = self.take_while(|c| c.is_ascii_digit()).parse::<u8>();
            return byte.map(|byte| char::from(byte).into()).map_err(|_| "expected a string or a byte".into());
        }
        let text = self.strings()?;
        self.eat("/utf8");
        Ok(text)
    }

    /// Strings that follow one another are one.
    fn strings(&mut self) -> Result<String, String> {
        let mut text = String::new();
        while self.eat("\"") {
            text += &self.quoted('"')?;
        }
        Ok(text)
    }

    fn quoted(&mut self, quote: char) -> Result<String, String> {
        let (mut text, first_line) = (String::new(), self.line);
        while let Some(c) = self.next() {
            match c {
                '\\' => text.push(self.escape().ok_or("a backslash starts no valid escape")?),
                c if c == quote => return Ok(text),
                c => text.push(c),
            }
        }
        self.line = first_line;
        Err(format!("a {quote} is never closed"))
    }

    fn escape(&mut self) -> Option<char> {
        let octal = self.rest.bytes().take(3).take_while(|byte| (b'0'..=b'7').contains(byte)).count();
        let (digits, radix) = if octal > 0 {
            (self.take(octal)?, 8)
        } else {
            match self.next()? {
                'x' if self.rest.starts_with('{') => {
                    (self.take(self.rest.find('}')? + 1)?.trim_matches(['{', '}']), 16)
                }
                'x' => (self.take(2)?, 16),
                '^' => return char::from_u32(u32::from(self.next()?) % 32),
                letter => {
                    let mut named = "bdefnrstv".chars().zip("\x08\x7f\x1b\x0c\n\r \t\x0b".chars());
                    return Some(named.find(|&(name, _)| name == letter).map_or(letter, |(_, c)| c));
                }
            }
        };
        char::from_u32(u32::from_str_radix(digits, radix).ok()?)
    }

    fn number(&mut self) -> Result<Value, String> {
        let bytes = self.rest.as_bytes();
        let belongs = |at: usize| match bytes[at] {
            // Otherwise it is the full stop at the end.
            b'.' => bytes.get(at + 1).is_some_and(u8::is_ascii_digit),
            b'-' | b'+' => at == 0 || bytes[at - 1].eq_ignore_ascii_case(&b'e'),
            byte => byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'#',
        };
        let length = (0..bytes.len()).take_while(|&at| belongs(at)).count();
        let text = self.take(length).unwrap_or_default().replace('_', "");
        let number = match text.split_once('#') {
            Some((radix, digits)) => {
                let radix = radix.parse().ok().filter(|radix| (2..=36).contains(radix));
                radix.and_then(|radix| i64::from_str_radix(digits, radix).ok()).map(Value::Integer)
            }
            None if text.contains('.') => text.parse().ok().map(Value::Float),
            None => text.parse().ok().map(Value::Integer),
        };
        number.ok_or("expected a number".into())
    }

    fn eat(&mut self, token: &str) -> bool {
        self.skip_blanks();
        self.rest.starts_with(token) && self.take(token.len()).is_some()
    }

    fn is_at_end(&mut self) -> bool {
        self.skip_blanks();
        self.rest.is_empty()
    }

    fn skip_blanks(&mut self) {
        self.take_while(char::is_whitespace);
        while self.rest.starts_with('%') {
            self.take_while(|c| c != '\n');
            self.take_while(char::is_whitespace);
        }
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.take(c.len_utf8()).map(|_| c)
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len())).unwrap_or_default()
    }

    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(bytes)?;
        self.rest = rest;
        self.line += taken.matches('\n').count();
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_term_is_read() {
        let term = |value| Term { line: 1, value };
        for (text, value) in [
            ("rabbit@a_1", Value::Atom("rabbit@a_1".into())),
            (r"'tlsv1.2\''", Value::Atom("tlsv1.2'".into())),
            (r#""a%\t" "\101\x42\x{43}\\""#, Value::Text("a%\tABC\\".into())),
            (r#"<< "é"/utf8, 33 >>"#, Value::Text("é!".into())),
            ("<<>>", Value::Text(String::new())),
            ("-1_000", Value::Integer(-1000)),
            ("16#ff", Value::Integer(255)),
            ("4.0e-1", Value::Float(0.4)),
            (
                "#{1 => []}",
                Value::List(vec![term(Value::Tuple(vec![term(Value::Integer(1)), term(Value::List(vec![]))]))]),
            ),
        ] {
            assert_eq!(parse_file(Path::new("f"), &format!("{text}. % end")).unwrap(), Some(term(value)), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, expected) in [
            ("[a,\n% b\n].", "line 3: expected an atom"),
            ("[a\nb].", "line 2: expected a comma or ]"),
            ("[a]\n\n", "line 1: expected a full stop"),
            ("[].\n[].", "line 2: expected nothing more"),
            ("[\n\"a\n\n", "line 2: a \" is never closed"),
            ("[99999999999999999999].", "line 1: expected a number"),
            (&"[".repeat(100_000), "nested more than 64 deep"),
        ] {
            let error = parse_file(Path::new("f"), text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
