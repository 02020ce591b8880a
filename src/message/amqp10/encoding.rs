//! How a value is laid out, and the check that a peer's bytes keep to that and to the limits.

/// How deep lists, maps, arrays and descriptors may nest. Any field table fits.
pub const MAX_NESTING: usize = 128;
/// How many values one may hold, at all its levels. The same goes for a message's sections before its body, together.
pub const MAX_VALUES: usize = 100_000;
/// How many of those may be elements of arrays that take no bytes, such as nulls.
pub const MAX_EMPTY_ELEMENTS: usize = 10_000;
/// The size of a message's sections before its body.
pub const MAX_HEAD: usize = 4 << 20;

/// The format codes. Those of one type are in order of width.
pub(super) mod code {
    pub const DESCRIBED: u8 = 0x00;
    pub const NULL: u8 = 0x40;
    pub const TRUE: u8 = 0x41;
    pub const FALSE: u8 = 0x42;
    pub const BOOL: u8 = 0x56;
    pub const UBYTE: u8 = 0x50;
    pub const USHORT: u8 = 0x60;
    pub const UINT0: u8 = 0x43;
    pub const UINT8: u8 = 0x52;
    pub const UINT: u8 = 0x70;
    pub const ULONG0: u8 = 0x44;
    pub const ULONG8: u8 = 0x53;
    pub const ULONG: u8 = 0x80;
    pub const BYTE: u8 = 0x51;
    pub const SHORT: u8 = 0x61;
    pub const INT8: u8 = 0x54;
    pub const INT: u8 = 0x71;
    pub const LONG8: u8 = 0x55;
    pub const LONG: u8 = 0x81;
    pub const FLOAT: u8 = 0x72;
    pub const DOUBLE: u8 = 0x82;
    pub const DECIMAL32: u8 = 0x74;
    pub const DECIMAL64: u8 = 0x84;
    pub const DECIMAL128: u8 = 0x94;
    pub const CHAR: u8 = 0x73;
    pub const TIMESTAMP: u8 = 0x83;
    pub const UUID: u8 = 0x98;
    pub const BINARY8: u8 = 0xa0;
    pub const BINARY32: u8 = 0xb0;
    pub const STRING8: u8 = 0xa1;
    pub const STRING32: u8 = 0xb1;
    pub const SYMBOL8: u8 = 0xa3;
    pub const SYMBOL32: u8 = 0xb3;
    pub const LIST0: u8 = 0x45;
    pub const LIST8: u8 = 0xc0;
    pub const LIST32: u8 = 0xd0;
    pub const MAP8: u8 = 0xc1;
    pub const MAP32: u8 = 0xd1;
    pub const ARRAY8: u8 = 0xe0;
    pub const ARRAY32: u8 = 0xf0;
    /// Set in a code whose size and count take four bytes, and not one.
    pub const WIDE: u8 = 0x10;
}

use code::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a value is cut short")]
    Truncated,
    #[error("{0:#04x} is no format code")]
    UnknownCode(u8),
    #[error("a descriptor is a list, a map, an array or a described value")]
    Descriptor,
    #[error("the size of a list, a map or an array does not agree with its count")]
    Size,
    #[error("a map has a key without a value")]
    OddMap,
    #[error("values nest over {MAX_NESTING} deep")]
    TooDeep,
    #[error("there are over {MAX_VALUES} values")]
    TooManyValues,
    #[error("arrays have over {MAX_EMPTY_ELEMENTS} elements that take no bytes")]
    TooManyEmptyElements,
    #[error("a message has something that is no section")]
    NoSection,
    #[error("a message's sections are out of order, or one is repeated")]
    SectionOrder,
    #[error("a message's {0} has the wrong type")]
    WrongType(&'static str),
    #[error("a message has no body")]
    NoBody,
    #[error("a message has over {MAX_HEAD} bytes before its body")]
    HeadTooLarge,
}

/// What has been read, and the rest of the input.
pub(super) type Split<'a, T> = Result<(T, &'a [u8]), DecodeError>;

/// What comes before a value's data. The elements of an array share one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Constructor<'a> {
    /// Each with the zero that announces it, outermost first.
    pub descriptors: &'a [u8],
    pub depth: u8,
    pub code: u8,
}

impl<'a> Constructor<'a> {
    #[inline(always)]
    pub fn read(input: &'a [u8]) -> Split<'a, Self> {
        let (mut rest, mut depth) = (input, 0);
        loop {
            match *rest {
                [] | [DESCRIBED] => return Err(DecodeError::Truncated),
                [DESCRIBED, DESCRIBED | LIST0 | LIST8.., ..] => return Err(DecodeError::Descriptor),
                [DESCRIBED, ..] if usize::from(depth) == MAX_NESTING => return Err(DecodeError::TooDeep),
                [DESCRIBED, code, ref after @ ..] => (rest, depth) = (content(code, after)?.1, depth + 1),
                [code, ref after @ ..] => {
                    return Ok((Self { descriptors: &input[..input.len() - rest.len()], depth, code }, after));
                }
            }
        }
    }
}

/// A size or a count, as wide as `code` has it.
#[inline]
pub(super) fn number(code: u8, input: &[u8]) -> Split<'_, usize> {
    let read = match code & WIDE {
        0 => input.split_first().map(|(&number, rest)| (number.into(), rest)),
        _ => input.split_first_chunk().map(|(&number, rest)| (u32::from_be_bytes(number) as usize, rest)),
    };
    read.ok_or(DecodeError::Truncated)
}

/// The data that follows a constructor, without its size.
#[inline(always)]
pub(super) fn content(code: u8, input: &[u8]) -> Split<'_, &[u8]> {
    let (size, input) = match code {
        NULL..=LIST0 => (0, input),
        UBYTE..=BOOL => (1, input),
        USHORT | SHORT => (2, input),
        UINT..=DECIMAL32 => (4, input),
        ULONG..=DECIMAL64 => (8, input),
        DECIMAL128 | UUID => (16, input),
        BINARY8 | BINARY32 | STRING8 | STRING32 | SYMBOL8 | SYMBOL32 => number(code, input)?,
        LIST8 | LIST32 | MAP8 | MAP32 | ARRAY8 | ARRAY32 => number(code, input)?,
        _ => return Err(DecodeError::UnknownCode(code)),
    };
    input.split_at_checked(size).ok_or(DecodeError::Truncated)
}

pub(super) fn takes_no_bytes(code: u8) -> bool {
    matches!(code, NULL..=LIST0)
}

/// Counts the values that it has checked against the limits.
#[derive(Default)]
pub(super) struct Checker {
    values: usize,
    empty_elements: usize,
}

impl Checker {
    /// Checks all of one value, and returns what follows it.
    #[inline(always)]
    pub fn value<'a>(&mut self, input: &'a [u8], depth: usize) -> Result<&'a [u8], DecodeError> {
        let (constructor, input) = Constructor::read(input)?;
        self.data(constructor, input, depth)
    }

    #[inline(always)]
    fn data<'a>(&mut self, of: Constructor<'_>, input: &'a [u8], depth: usize) -> Result<&'a [u8], DecodeError> {
        let (content, rest) = content(of.code, input)?;
        self.values += 1 + usize::from(of.depth);
        if self.values > MAX_VALUES {
            return Err(DecodeError::TooManyValues);
        } else if of.code >= LIST8 {
            self.compound(of.code, content, depth + usize::from(of.depth) + 1)?;
        }
        Ok(rest)
    }

    fn compound(&mut self, code: u8, content: &[u8], depth: usize) -> Result<(), DecodeError> {
        let (count, mut rest) = number(code, content)?;
        match code {
            _ if depth > MAX_NESTING => return Err(DecodeError::TooDeep),
            MAP8 | MAP32 if count % 2 == 1 => return Err(DecodeError::OddMap),
            // Some encoders give an empty array no constructor.
            ARRAY8 | ARRAY32 if count > 0 || !rest.is_empty() => {
                let constructor;
                (constructor, rest) = Constructor::read(rest)?;
                if takes_no_bytes(constructor.code) {
                    self.empty_elements = self.empty_elements.saturating_add(count);
                }
                if self.empty_elements > MAX_EMPTY_ELEMENTS {
                    return Err(DecodeError::TooManyEmptyElements);
                }
                rest = (0..count).try_fold(rest, |rest, _| self.data(constructor, rest, depth))?;
            }
            _ => rest = (0..count).try_fold(rest, |rest, _| self.value(rest, depth))?,
        }
        if rest.is_empty() { Ok(()) } else { Err(DecodeError::Size) }
    }
}
