//! Values, borrowed from their encoded form.

use super::encoding::code::*;
use super::encoding::{self, Checker, Constructor, DecodeError, MAX_EMPTY_ELEMENTS, Split};

/// Lists, maps, arrays and described values are equal only if their contents are encoded alike.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    UByte(u8),
    UShort(u16),
    UInt(u32),
    ULong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// 4, 8 or 16 bytes of IEEE 754.
    Decimal(&'a [u8]),
    Char(u32),
    /// Milliseconds since 1970.
    Timestamp(i64),
    Uuid(&'a [u8; 16]),
    Binary(&'a [u8]),
    /// Meant to be UTF-8, which is not checked.
    String(&'a [u8]),
    Symbol(&'a [u8]),
    List(List<'a>),
    Map(Map<'a>),
    Array(Array<'a>),
    Described(Described<'a>),
}

impl<'a> Value<'a> {
    /// Checks all of the first value, and returns it with the rest of the input.
    #[inline]
    pub fn decode(input: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        Checker::default().value(input, 0)?;
        Self::read(input)
    }

    /// Does not look inside the value. Iterating over a malformed one ends early.
    ///
    /// What every message has is read in line, since returning a value through memory costs more than reading it.
    #[inline(always)]
    pub(super) fn read(input: &'a [u8]) -> Split<'a, Self> {
        Ok(match *input {
            [NULL, ref rest @ ..] => (Self::Null, rest),
            [code @ (TRUE | FALSE), ref rest @ ..] => (Self::Bool(code == TRUE), rest),
            [UINT0, ref rest @ ..] => (Self::UInt(0), rest),
            [UINT8, number, ref rest @ ..] => (Self::UInt(number.into()), rest),
            [UINT, a, b, c, d, ref rest @ ..] => (Self::UInt(u32::from_be_bytes([a, b, c, d])), rest),
            [ULONG8, number, ref rest @ ..] => (Self::ULong(number.into()), rest),
            _ => return Self::read_any(input),
        })
    }

    fn read_any(input: &'a [u8]) -> Split<'a, Self> {
        let (constructor, input) = Constructor::read(input)?;
        Self::read_data(constructor, input)
    }

    fn read_element(constructor: Constructor<'a>, input: &'a [u8]) -> Split<'a, Self> {
        Self::read_data(constructor, input)
    }

    #[inline(always)]
    fn read_data(constructor: Constructor<'a>, input: &'a [u8]) -> Split<'a, Self> {
        let (content, rest) = encoding::content(constructor.code, input)?;
        let value = match constructor.depth {
            0 => Self::of(constructor.code, content).ok_or(DecodeError::Truncated)?,
            _ => Self::Described(Described { constructor, data: &input[..input.len() - rest.len()] }),
        };
        Ok((value, rest))
    }

    #[inline(always)]
    fn of(code: u8, content: &'a [u8]) -> Option<Self> {
        let list = || encoding::number(code, content).ok().map(|(count, items)| List { count, items });
        Some(match code {
            TRUE | FALSE => Self::Bool(code == TRUE),
            BOOL => Self::Bool(*content.first()? != 0),
            UBYTE => Self::UByte(*content.first()?),
            USHORT => Self::UShort(u16::from_be_bytes(*content.first_chunk()?)),
            UINT0 => Self::UInt(0),
            UINT8 => Self::UInt((*content.first()?).into()),
            UINT => Self::UInt(u32::from_be_bytes(*content.first_chunk()?)),
            ULONG0 => Self::ULong(0),
            ULONG8 => Self::ULong((*content.first()?).into()),
            ULONG => Self::ULong(u64::from_be_bytes(*content.first_chunk()?)),
            BYTE => Self::Byte(content.first()?.cast_signed()),
            SHORT => Self::Short(i16::from_be_bytes(*content.first_chunk()?)),
            INT8 => Self::Int(content.first()?.cast_signed().into()),
            INT => Self::Int(i32::from_be_bytes(*content.first_chunk()?)),
            LONG8 => Self::Long(content.first()?.cast_signed().into()),
            LONG => Self::Long(i64::from_be_bytes(*content.first_chunk()?)),
            FLOAT => Self::Float(f32::from_be_bytes(*content.first_chunk()?)),
            DOUBLE => Self::Double(f64::from_be_bytes(*content.first_chunk()?)),
            DECIMAL32 | DECIMAL64 | DECIMAL128 => Self::Decimal(content),
            CHAR => Self::Char(u32::from_be_bytes(*content.first_chunk()?)),
            TIMESTAMP => Self::Timestamp(i64::from_be_bytes(*content.first_chunk()?)),
            UUID => Self::Uuid(content.first_chunk()?),
            BINARY8 | BINARY32 => Self::Binary(content),
            STRING8 | STRING32 => Self::String(content),
            SYMBOL8 | SYMBOL32 => Self::Symbol(content),
            LIST0 => Self::List(List::default()),
            LIST8 | LIST32 => Self::List(list()?),
            MAP8 | MAP32 => Self::Map(Map(list()?)),
            ARRAY8 | ARRAY32 => Self::Array(Array(list()?)),
            _ => Self::Null,
        })
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_bool(self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(flag) } else { None }
    }

    /// An unsigned integer of any width.
    pub fn as_u64(self) -> Option<u64> {
        match self {
            Self::UByte(number) => Some(number.into()),
            Self::UShort(number) => Some(number.into()),
            Self::UInt(number) => Some(number.into()),
            Self::ULong(number) => Some(number),
            _ => None,
        }
    }

    /// An integer of any width, signed or not.
    pub fn as_integer(self) -> Option<i128> {
        match self {
            Self::Byte(number) => Some(number.into()),
            Self::Short(number) => Some(number.into()),
            Self::Int(number) => Some(number.into()),
            Self::Long(number) => Some(number.into()),
            _ => self.as_u64().map(i128::from),
        }
    }

    pub fn as_float(self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(number.into()),
            Self::Double(number) => Some(number),
            _ => None,
        }
    }

    /// A string or a symbol.
    pub fn as_text(self) -> Option<&'a [u8]> {
        if let Self::String(text) | Self::Symbol(text) = self { Some(text) } else { None }
    }

    pub fn as_str(self) -> Option<&'a str> {
        str::from_utf8(self.as_text()?).ok()
    }

    pub fn as_binary(self) -> Option<&'a [u8]> {
        if let Self::Binary(bytes) = self { Some(bytes) } else { None }
    }

    pub fn as_list(self) -> Option<List<'a>> {
        if let Self::List(list) = self { Some(list) } else { None }
    }

    pub fn as_map(self) -> Option<Map<'a>> {
        if let Self::Map(map) = self { Some(map) } else { None }
    }

    pub fn as_described(self) -> Option<Described<'a>> {
        if let Self::Described(described) = self { Some(described) } else { None }
    }

    /// The values of a field that may have several: none for null, the elements of an array or a list, or else itself.
    pub fn multiple(self) -> impl Iterator<Item = Self> + use<'a> {
        let (items, single) = match self {
            Self::Null => (Items::default(), None),
            Self::List(list) => (list.iter(), None),
            Self::Array(array) => (array.iter(), None),
            _ => (Items::default(), Some(self)),
        };
        items.chain(single)
    }

    pub fn type_name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "boolean",
            Self::UByte(_) => "ubyte",
            Self::UShort(_) => "ushort",
            Self::UInt(_) => "uint",
            Self::ULong(_) => "ulong",
            Self::Byte(_) => "byte",
            Self::Short(_) => "short",
            Self::Int(_) => "int",
            Self::Long(_) => "long",
            Self::Float(_) => "float",
            Self::Double(_) => "double",
            Self::Decimal(_) => "decimal",
            Self::Char(_) => "char",
            Self::Timestamp(_) => "timestamp",
            Self::Uuid(_) => "uuid",
            Self::Binary(_) => "binary",
            Self::String(_) => "string",
            Self::Symbol(_) => "symbol",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Array(_) => "array",
            Self::Described(_) => "described",
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}

value_from!(bool => Bool, u8 => UByte, u16 => UShort, u32 => UInt, u64 => ULong, i32 => Int, i64 => Long, f64 => Double);
value_from!(List<'a> => List, Map<'a> => Map);

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::String(text.as_bytes())
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct List<'a> {
    pub(super) count: usize,
    pub(super) items: &'a [u8],
}

impl<'a> List<'a> {
    pub fn len(self) -> usize {
        self.count
    }

    pub fn is_empty(self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn iter(self) -> Items<'a> {
        Items { left: self.count, rest: self.items, shared: None }
    }

    /// Null past the end, as the fields that a composite leaves out are.
    pub fn get(self, index: usize) -> Value<'a> {
        self.iter().nth(index).unwrap_or_default()
    }

    /// The first `N`, likewise.
    #[inline]
    pub fn fields<const N: usize>(self) -> [Value<'a>; N] {
        let (mut fields, mut items) = ([Value::Null; N], self.iter());
        for field in &mut fields[..self.count.min(N)] {
            *field = items.next().unwrap_or_default();
        }
        fields
    }

    /// Its items one after the other, for [`List::split_first`].
    pub fn content(self) -> &'a [u8] {
        self.items
    }

    pub fn split_first(content: &'a [u8]) -> Option<(Value<'a>, &'a [u8])> {
        Value::read(content).ok()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Map<'a>(pub(super) List<'a>);

impl<'a> Map<'a> {
    pub fn len(self) -> usize {
        self.0.count / 2
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> + Clone + use<'a> {
        let mut items = self.0.iter();
        std::iter::from_fn(move || Some((items.next()?, items.next()?)))
    }

    /// The value of the first key that is this string or symbol.
    #[inline]
    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find_map(|(name, value)| (name.as_text() == Some(key.as_ref())).then_some(value))
    }
}

/// Its elements' constructor comes before them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Array<'a>(pub(super) List<'a>);

impl<'a> Array<'a> {
    pub fn len(self) -> usize {
        self.0.count
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(self) -> Items<'a> {
        let Ok((constructor, rest)) = Constructor::read(self.0.items) else { return Items::default() };
        // A stored message is not checked again, and may have come from a file.
        Items { left: self.0.count.min(rest.len().max(MAX_EMPTY_ELEMENTS)), rest, shared: Some(constructor) }
    }
}

/// The items of a list, or the elements of an array.
#[derive(Clone, Debug, Default)]
pub struct Items<'a> {
    left: usize,
    rest: &'a [u8],
    shared: Option<Constructor<'a>>,
}

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Value<'a>> {
        self.left = self.left.checked_sub(1)?;
        let read = match self.shared {
            Some(constructor) => Value::read_element(constructor, self.rest),
            None => Value::read(self.rest),
        };
        let value;
        (value, self.rest) = read.ok()?;
        Some(value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Described<'a> {
    pub(super) constructor: Constructor<'a>,
    pub(super) data: &'a [u8],
}

impl<'a> Described<'a> {
    /// The outermost descriptor, and those within it.
    #[inline]
    fn split(self) -> (Value<'a>, &'a [u8]) {
        Value::read(self.constructor.descriptors.get(1..).unwrap_or_default()).unwrap_or_default()
    }

    #[inline]
    pub fn descriptor(self) -> Value<'a> {
        self.split().0
    }

    #[inline]
    pub fn value(self) -> Value<'a> {
        let Constructor { depth, code, .. } = self.constructor;
        let inner = Constructor { descriptors: self.split().1, depth: depth - 1, code };
        Value::read_element(inner, self.data).unwrap_or_default().0
    }

    /// The value within all of its descriptors.
    pub fn innermost(self) -> Value<'a> {
        let plain = Constructor { code: self.constructor.code, ..Constructor::default() };
        Value::read_element(plain, self.data).unwrap_or_default().0
    }

    /// Whether it has this descriptor, in either form.
    #[inline]
    pub fn is(self, code: u64, name: &str) -> bool {
        match self.descriptor() {
            Value::ULong(own) => own == code,
            Value::Symbol(own) => own == name.as_bytes(),
            _ => false,
        }
    }
}
