//! A message as a peer sends it, checked and cut into the two parts that are stored.

use super::encoding::{Checker, DecodeError, MAX_HEAD};
use super::head::{Head, section, section_code};
use super::value::Value;

#[derive(Clone, Copy, Debug)]
pub struct Sections<'a> {
    pub head: Head<'a>,
    pub user_id: Option<&'a [u8]>,
    /// A stored message's `properties`.
    pub stored_head: &'a [u8],
    /// All that follows. For one data section without a footer, that is the section's bytes alone.
    pub stored_body: &'a [u8],
}

impl<'a> Sections<'a> {
    /// Checks the head in full. Of the body and the footer, which the broker passes on unread, it checks the outline.
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let (mut checker, mut rest, mut last) = (Checker::default(), payload, 0);
        while !rest.is_empty() {
            match section_code(rest)? {
                (section::DATA.., _) => break,
                (code, _) if code <= last => return Err(DecodeError::SectionOrder),
                (code, content) => (rest, last) = (checker.value(content, 0)?, code),
            }
        }
        if payload.len() - rest.len() > MAX_HEAD {
            return Err(DecodeError::HeadTooLarge);
        }
        let body_size = if let BodyKind::Plain(size) = BodyKind::of(rest)? { size } else { rest.len() };
        let (stored_head, stored_body) = payload.split_at(payload.len() - body_size);
        let head = Head::read(stored_head)?;
        Ok(Self { head, user_id: head.user_id()?, stored_head, stored_body })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyKind {
    /// One data section with this many bytes, and no footer.
    Plain(usize),
    Other,
}

impl BodyKind {
    /// Fails unless `encoded` is a body's sections, and perhaps a footer.
    #[inline]
    pub fn of(encoded: &[u8]) -> Result<Self, DecodeError> {
        let (mut rest, mut last) = (encoded, None);
        while !rest.is_empty() {
            let (code, content) = section_code(rest)?;
            let value;
            (value, rest) = Value::read(content)?;
            match (last, code, value) {
                (None, section::DATA, Value::Binary(bytes)) if rest.is_empty() => return Ok(Self::Plain(bytes.len())),
                (None | Some(section::DATA), section::DATA, Value::Binary(_))
                | (None | Some(section::SEQUENCE), section::SEQUENCE, Value::List(_))
                | (None, section::VALUE, _)
                | (Some(..section::FOOTER), section::FOOTER, Value::Map(_) | Value::Null) => last = Some(code),
                (None, section::FOOTER, _) => return Err(DecodeError::NoBody),
                (None | Some(section::DATA), section::DATA, _)
                | (None | Some(section::SEQUENCE), section::SEQUENCE, _) => {
                    return Err(DecodeError::WrongType("body"));
                }
                (Some(..section::FOOTER), section::FOOTER, _) => return Err(DecodeError::WrongType("footer")),
                _ => return Err(DecodeError::SectionOrder),
            }
        }
        last.map(|_| Self::Other).ok_or(DecodeError::NoBody)
    }
}

/// The bytes of each data section that an encoded body begins with.
pub fn data_sections(mut encoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (section::DATA, content) = section_code(encoded).ok()? else { return None };
        let value;
        (value, encoded) = Value::read(content).ok()?;
        value.as_binary()
    })
}
