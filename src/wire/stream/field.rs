//! The types that frames are made of. All are big-endian, and a tuple is its fields in a row.

use bytes::BufMut;

pub trait Field<'a>: Sized {
    /// Takes one off the front of `input`.
    fn take(input: &mut &'a [u8]) -> Option<Self>;

    fn put(&self, out: &mut Vec<u8>);
}

pub type Pairs<'a> = Vec<(&'a str, &'a str)>;

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Field<'_> for $number {
            #[inline]
            fn take(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_be_bytes(*bytes))
            }

            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}

numbers!(u8 u16 u32 u64 i16 i32 i64);

macro_rules! tuples {
    ($(($($name:ident $index:tt),+))*) => {$(
        impl<'a, $($name: Field<'a>),+> Field<'a> for ($($name,)+) {
            fn take(input: &mut &'a [u8]) -> Option<Self> {
                Some(($($name::take(input)?,)+))
            }

            fn put(&self, out: &mut Vec<u8>) {
                $(self.$index.put(out);)+
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

impl Field<'_> for () {
    fn take(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }

    fn put(&self, _: &mut Vec<u8>) {}
}

/// A string that need not be UTF-8. The size -1 stands for null, which is read as empty.
#[inline]
pub(super) fn take_string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    match i16::take(input)? {
        -1 => Some(&[]),
        size => input.split_off(..size.try_into().ok()?),
    }
}

impl<'a> Field<'a> for &'a str {
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        str::from_utf8(take_string(input)?).ok()
    }

    fn put(&self, out: &mut Vec<u8>) {
        let text = &self[..self.floor_char_boundary(i16::MAX as usize)];
        out.put_u16(text.len() as u16);
        out.extend_from_slice(text.as_bytes());
    }
}

impl<'a> Field<'a> for &'a [u8] {
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        match i32::take(input)? {
            -1 => Some(&[]),
            size => input.split_off(..size.try_into().ok()?),
        }
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.put_u32(self.len() as u32);
        out.extend_from_slice(self);
    }
}

/// The count reserves no memory.
impl<'a, T: Field<'a>> Field<'a> for Vec<T> {
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        (0..i32::take(input)?).map(|_| T::take(input)).collect()
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.put_u32(self.len() as u32);
        self.iter().for_each(|one| one.put(out));
    }
}

/// A last field, which some clients leave out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trailing<T>(pub T);

impl<'a, T: Field<'a> + Default> Field<'a> for Trailing<T> {
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        if input.is_empty() { Some(Self::default()) } else { T::take(input).map(Self) }
    }

    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }
}

/// Where a subscription starts. The specification calls it an offset specification.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Start {
    /// Only in the answer to a consumer update, where it keeps that of the subscription.
    #[default]
    None,
    First,
    Last,
    Next,
    Offset(u64),
    /// In milliseconds since 1970.
    Timestamp(i64),
}

impl Field<'_> for Start {
    fn take(input: &mut &[u8]) -> Option<Self> {
        match u16::take(input)? {
            4 => u64::take(input).map(Self::Offset),
            5 => i64::take(input).map(Self::Timestamp),
            kind => [Self::None, Self::First, Self::Last, Self::Next].get(usize::from(kind)).copied(),
        }
    }

    fn put(&self, out: &mut Vec<u8>) {
        match *self {
            Self::None => out.put_u16(0),
            Self::First => out.put_u16(1),
            Self::Last => out.put_u16(2),
            Self::Next => out.put_u16(3),
            Self::Offset(offset) => (4u16, offset).put(out),
            Self::Timestamp(time) => (5u16, time).put(out),
        }
    }
}
