//! Cuts an expression into tokens.

use crate::filter::field::Field;
use crate::filter::operand::{Literal, Operand};

/// Those that start with another come before it.
const SYMBOLS: [&str; 15] = ["<>", "!=", ">=", "<=", "=", ">", "<", "+", "-", "*", "/", "%", "(", ")", ","];
const KEYWORDS: [&str; 11] = ["AND", "OR", "NOT", "LIKE", "IN", "IS", "NULL", "ESCAPE", "UTC", "TRUE", "FALSE"];
/// The specification's other keywords. Like those above in any letter case, they are no names.
const RESERVED: [&str; 9] = ["EXISTS", "NAN", "INF", "LOWER", "UPPER", "LEFT", "RIGHT", "SUBSTRING", "DATE"];

#[derive(Debug)]
pub struct Token<'a> {
    /// As it is written.
    pub text: &'a str,
    pub kind: Kind,
}

#[derive(Debug)]
pub enum Kind {
    /// A keyword, an operator or punctuation.
    Symbol,
    Field(Field),
    String(String),
    /// Any other constant.
    Literal(Literal),
}

/// A token's kind, and its length in bytes.
type Lexed = Result<(Kind, usize), String>;

/// Ends after an error.
pub fn tokens(mut rest: &str) -> impl Iterator<Item = Result<Token<'_>, String>> {
    std::iter::from_fn(move || {
        let start = std::mem::take(&mut rest).trim_ascii_start();
        let lexed = match start.chars().next()? {
            quote @ ('\'' | '"') => string(start, quote),
            '[' => delimited_name(start),
            '0'..='9' => number(start),
            'a'..='z' | 'A'..='Z' => word(start),
            other => match SYMBOLS.iter().find(|symbol| start.starts_with(**symbol)) {
                Some(symbol) => Ok((Kind::Symbol, symbol.len())),
                None => Err(format!("unexpected character {other:?}")),
            },
        };
        Some(lexed.map(|(kind, length)| {
            let text;
            (text, rest) = start.split_at(length);
            Token { text, kind }
        }))
    })
}

/// The index of the first byte from `start` on that is not `wanted`.
fn skip(text: &str, start: usize, wanted: impl Fn(&u8) -> bool) -> usize {
    start + text.bytes().skip(start).take_while(wanted).count()
}

/// What stands between `open` and `close`, in which either is written twice, and the length with the two.
fn enclosed(text: &str, open: char, close: char) -> Result<(String, usize), String> {
    let (mut content, mut characters) = (String::new(), text.char_indices().skip(1).peekable());
    while let Some((index, character)) = characters.next() {
        let is_single = [open, close].contains(&character) && characters.next_if(|next| next.1 == character).is_none();
        if is_single && character == close {
            return Ok((content, index + 1));
        } else if is_single {
            break;
        }
        content.push(character);
    }
    Err(format!("a {open} lacks its closing {close}"))
}

fn string(text: &str, quote: char) -> Lexed {
    enclosed(text, quote, quote).map(|(content, length)| (Kind::String(content), length))
}

fn delimited_name(text: &str) -> Lexed {
    let (name, length) = enclosed(text, '[', ']')?;
    if name.chars().any(|character| character.is_ascii_control()) {
        return Err("a name has a control character".into());
    }
    Ok((Kind::Field(Field::ApplicationProperty(name.into_bytes().into())), length))
}

fn number(text: &str) -> Lexed {
    if text.starts_with("0x") {
        return binary(text);
    }
    let whole = skip(text, 0, u8::is_ascii_digit);
    // The end of the digits that follow one of `marks` at `start`, if any do.
    let digits_after = |start: usize, marks: &[&str]| {
        let first = start + marks.iter().find(|mark| text[start..].starts_with(**mark))?.len();
        Some(skip(text, first, u8::is_ascii_digit)).filter(|&end| end > first)
    };
    let end = digits_after(whole, &["."]).map_or(whole, |end| digits_after(end, &["E+", "E-", "E"]).unwrap_or(end));
    let number = match (text[..end].parse::<i128>(), text[..end].parse::<f64>()) {
        (Ok(integer), _) => Operand::Integer(integer),
        (_, Ok(float)) if float.is_finite() => Operand::Float(float),
        _ => return Err("a number is too large".into()),
    };
    Ok((Kind::Literal(number), end))
}

fn binary(text: &str) -> Lexed {
    let end = skip(text, 2, |byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'));
    let byte = |start: usize| u8::from_str_radix(text[..end].get(start..start + 2)?, 16).ok();
    match (2..end).step_by(2).map(byte).collect::<Option<Box<[u8]>>>() {
        Some(bytes) if !bytes.is_empty() => Ok((Kind::Literal(Operand::Bytes(bytes)), end)),
        _ => Err("0x must be followed by pairs of the digits 0 to 9 and A to F".into()),
    }
}

fn word(text: &str) -> Lexed {
    let end_of_name = |start| skip(text, start, |byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    let (word, rest) = text.split_at(end_of_name(0));
    if rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_alphabetic())) {
        let end = end_of_name(word.len() + 1);
        let field = qualified(word, &text[word.len() + 1..end]);
        return Ok((Kind::Field(field.ok_or_else(|| format!("{} cannot be filtered on", &text[..end]))?), end));
    }
    let kind = match word {
        "TRUE" | "FALSE" => Kind::Literal(Operand::Bool(word == "TRUE")),
        _ if KEYWORDS.contains(&word) => Kind::Symbol,
        _ if KEYWORDS.iter().chain(&RESERVED).any(|keyword| keyword.eq_ignore_ascii_case(word)) => {
            return Err(format!("{word} is reserved: keywords are in upper case, and such a name is written [{word}]"));
        }
        _ => Kind::Field(Field::ApplicationProperty(word.as_bytes().into())),
    };
    Ok((kind, word.len()))
}

fn qualified(section: &str, name: &str) -> Option<Field> {
    match section {
        "header" | "h" => (name == "priority").then_some(Field::Priority),
        "properties" | "p" => Field::property(&name.replace('_', "-")),
        "application_properties" | "a" => Some(Field::ApplicationProperty(name.as_bytes().into())),
        _ => None,
    }
}
