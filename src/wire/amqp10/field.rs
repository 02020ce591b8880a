//! The types that a performative's fields have.

use crate::message::amqp10::{Map, Value, Writer};

pub(super) trait Field<'a>: Sized {
    /// `None` if the value has another type.
    fn read(value: Value<'a>) -> Option<Self>;

    fn write(&self, writer: &mut Writer<'_>);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Symbol<'a>(pub &'a str);

/// A field that has any number of symbols.
#[derive(Clone, Copy, Debug, Default)]
pub enum Symbols<'a> {
    #[default]
    None,
    Decoded(Value<'a>),
    Listed(&'a [&'a str]),
}

impl<'a> Symbols<'a> {
    pub fn iter(self) -> impl Iterator<Item = &'a str> {
        let (decoded, listed) = match self {
            Self::None => (Value::Null, &[][..]),
            Self::Decoded(value) => (value, &[][..]),
            Self::Listed(names) => (Value::Null, names),
        };
        decoded.multiple().filter_map(|symbol| symbol.as_str()).chain(listed.iter().copied())
    }

    pub fn contains(self, name: &str) -> bool {
        self.iter().any(|symbol| symbol == name)
    }
}

impl<'a> Field<'a> for Symbols<'a> {
    fn read(value: Value<'a>) -> Option<Self> {
        let symbols = if value.is_null() { Self::None } else { Self::Decoded(value) };
        value.multiple().all(|symbol| symbol.as_str().is_some()).then_some(symbols)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        match *self {
            Self::None => writer.null(),
            Self::Decoded(value) => writer.put(value),
            Self::Listed(names) => writer.symbols(names),
        };
    }
}

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    #[inline]
    fn read(value: Value<'a>) -> Option<Self> {
        if value.is_null() { Some(None) } else { T::read(value).map(Some) }
    }

    fn write(&self, writer: &mut Writer<'_>) {
        match self {
            Some(field) => field.write(writer),
            None => _ = writer.null(),
        }
    }
}

/// Each row has a type, how it is read from a value, and the method that writes it.
macro_rules! fields {
    ($($type:ty: $read:expr, $write:ident $(.$part:tt)?;)*) => {$(
        impl<'a> Field<'a> for $type {
            #[inline]
            fn read(value: Value<'a>) -> Option<Self> {
                let read: fn(Value<'a>) -> Option<Self> = $read;
                read(value)
            }

            fn write(&self, writer: &mut Writer<'_>) {
                let field = *self;
                writer.$write(field$(.$part)?);
            }
        }
    )*};
}

fields! {
    bool: |value| if value.is_null() { Some(false) } else { value.as_bool() }, put;
    u8: |value| value.as_u64()?.try_into().ok(), put;
    u16: |value| value.as_u64()?.try_into().ok(), put;
    u32: |value| value.as_u64()?.try_into().ok(), put;
    u64: |value| value.as_u64(), put;
    &'a str: |value| value.as_str(), string;
    &'a [u8]: |value| value.as_binary(), binary;
    Symbol<'a>: |value| value.as_str().map(Symbol), symbol.0;
    Map<'a>: |value| value.as_map(), put;
}
