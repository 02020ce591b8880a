//! Field tables, with RabbitMQ's type tags: borrowed in wire form, or decoded.

use base64::prelude::{BASE64_STANDARD, Engine};
use nom::Parser;
use nom::number::complete as number;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::strings::{Parsed, long, put_long, put_short, short, take};

/// How deep tables and arrays may nest.
pub const MAX_NESTING: usize = 100;

/// A well-formed table in wire form, without its length.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RawTable<'a>(&'a [u8]);

/// A well-formed value in wire form, tag first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RawValue<'a>(&'a [u8]);

impl<'a> RawTable<'a> {
    /// Checks the whole table, however nested.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        well_formed(bytes, true, MAX_NESTING).then_some(Self(bytes))
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], RawValue<'a>)> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let field;
            (rest, field) = (short, raw_value).parse(rest).ok()?;
            Some(field)
        })
    }

    pub fn get(self, key: &[u8]) -> Option<RawValue<'a>> {
        self.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    pub fn decode(self) -> Table {
        Table(self.iter().map(|(key, value)| (key.to_vec(), value.decode())).collect())
    }
}

impl<'a> RawValue<'a> {
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// The values in the content of an array.
    pub fn items(mut content: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let item;
            (content, item) = raw_value(content).ok()?;
            Some(item)
        })
    }

    pub fn as_string(self) -> Option<&'a [u8]> {
        self.content(b'S')
    }

    pub fn as_integer(self) -> Option<i64> {
        self.0.first().filter(|tag| b"bBsuIilL".contains(tag)).and_then(|_| self.decode().as_integer())
    }

    /// The content of an array, for [`RawValue::items`].
    pub fn as_array(self) -> Option<&'a [u8]> {
        self.content(b'A')
    }

    pub fn as_table(self) -> Option<RawTable<'a>> {
        self.content(b'F').map(RawTable)
    }

    fn content(self, tag: u8) -> Option<&'a [u8]> {
        self.0.strip_prefix(&[tag])?.get(4..)
    }

    pub fn decode(self) -> Value {
        value(self.0).map_or(Value::Void, |(_, value)| value)
    }

    /// [`Value::equivalent`], without copying a string.
    pub fn equivalent(self, other: &Value) -> bool {
        match self.as_string() {
            Some(string) => other.as_bytes() == Some(string),
            None => self.decode().equivalent(other),
        }
    }
}

/// Steps over one value without looking inside it.
fn raw_value(input: &[u8]) -> Parsed<'_, RawValue<'_>> {
    let (after_tag, tag) = number::u8(input)?;
    let (rest, _) = match tag {
        b'V' => take(after_tag, 0),
        b't' | b'b' | b'B' => take(after_tag, 1),
        b's' | b'u' => take(after_tag, 2),
        b'I' | b'i' | b'f' => take(after_tag, 4),
        b'D' => take(after_tag, 5),
        b'l' | b'L' | b'd' | b'T' => take(after_tag, 8),
        b'S' | b'x' | b'A' | b'F' => long(after_tag),
        _ => Err(nom::Err::Error(())),
    }?;
    Ok((rest, RawValue(&input[..input.len() - rest.len()])))
}

fn well_formed(mut rest: &[u8], keyed: bool, depth: usize) -> bool {
    while !rest.is_empty() {
        let field = if keyed { short(rest).and_then(|(rest, _)| raw_value(rest)) } else { raw_value(rest) };
        let Ok((after, value)) = field else { return false };
        if let [tag @ (b'A' | b'F'), _, _, _, _, content @ ..] = value.0
            && (depth == 0 || !well_formed(content, *tag == b'F', depth - 1))
        {
            return false;
        }
        rest = after;
    }
    true
}

fn value(input: &[u8]) -> Parsed<'_, Value> {
    let (input, tag) = number::u8(input)?;
    match tag {
        b't' => number::u8.map(|byte| Value::Bool(byte != 0)).parse(input),
        b'b' => number::i8.map(Value::I8).parse(input),
        b'B' => number::u8.map(Value::U8).parse(input),
        b's' => number::be_i16.map(Value::I16).parse(input),
        b'u' => number::be_u16.map(Value::U16).parse(input),
        b'I' => number::be_i32.map(Value::I32).parse(input),
        b'i' => number::be_u32.map(Value::U32).parse(input),
        b'l' | b'L' => number::be_i64.map(Value::I64).parse(input),
        b'f' => number::be_f32.map(Value::F32).parse(input),
        b'd' => number::be_f64.map(Value::F64).parse(input),
        b'D' => (number::u8, number::be_u32).map(|(scale, digits)| Value::Decimal { scale, digits }).parse(input),
        b'T' => number::be_u64.map(Value::Timestamp).parse(input),
        b'S' => long.map(|bytes| Value::String(bytes.to_vec())).parse(input),
        b'x' => long.map(|bytes| Value::Bytes(bytes.to_vec())).parse(input),
        b'A' => long.map(|items| Value::Array(RawValue::items(items).map(RawValue::decode).collect())).parse(input),
        b'F' => long.map(|fields| Value::Table(RawTable(fields).decode())).parse(input),
        _ => Ok((input, Value::Void)),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Void,
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal {
        scale: u8,
        digits: u32,
    },
    /// Seconds since 1970.
    Timestamp(u64),
    /// Usually UTF-8, but any bytes are allowed.
    String(Vec<u8>),
    Bytes(Vec<u8>),
    Array(Vec<Value>),
    Table(Table),
}

impl Value {
    /// An integer of any width.
    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::I8(n) => Some(n.into()),
            Self::U8(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I64(n) => Some(n),
            _ => None,
        }
    }

    /// A number of any kind.
    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::F32(n) => Some(n.into()),
            Self::F64(n) => Some(n),
            Self::Decimal { scale, digits } => Some(f64::from(digits) / 10_f64.powi(scale.into())),
            _ => self.as_integer().map(|n| n as f64),
        }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::String(bytes) = self { Some(bytes) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    pub fn as_table(&self) -> Option<&Table> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// Equal but for the width of numbers and the order of keys.
    pub fn equivalent(&self, other: &Self) -> bool {
        self.canonical() == other.canonical()
    }

    fn canonical(&self) -> Self {
        match self {
            Self::F32(number) => Self::F64((*number).into()),
            Self::Array(items) => Self::Array(items.iter().map(Self::canonical).collect()),
            Self::Table(table) => Self::Table(table.canonical()),
            other => other.as_integer().map_or_else(|| other.clone(), Self::I64),
        }
    }

    /// The name that RabbitMQ gives this type in its errors.
    pub fn type_name(&self) -> &'static str {
        self.tag_and_name().1
    }

    fn tag_and_name(&self) -> (u8, &'static str) {
        match self {
            Self::Void => (b'V', "void"),
            Self::Bool(_) => (b't', "bool"),
            Self::I8(_) => (b'b', "byte"),
            Self::U8(_) => (b'B', "unsignedbyte"),
            Self::I16(_) => (b's', "short"),
            Self::U16(_) => (b'u', "unsignedshort"),
            Self::I32(_) => (b'I', "signedint"),
            Self::U32(_) => (b'i', "unsignedint"),
            Self::I64(_) => (b'l', "long"),
            Self::F32(_) => (b'f', "float"),
            Self::F64(_) => (b'd', "double"),
            Self::Decimal { .. } => (b'D', "decimal"),
            Self::Timestamp(_) => (b'T', "timestamp"),
            Self::String(_) => (b'S', "longstr"),
            Self::Bytes(_) => (b'x', "binary"),
            Self::Array(_) => (b'A', "array"),
            Self::Table(_) => (b'F', "table"),
        }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.tag_and_name().0);
        match self {
            Self::Void => {}
            Self::Bool(flag) => out.push((*flag).into()),
            Self::I8(n) => out.extend(n.to_be_bytes()),
            Self::U8(n) => out.push(*n),
            Self::I16(n) => out.extend(n.to_be_bytes()),
            Self::U16(n) => out.extend(n.to_be_bytes()),
            Self::I32(n) => out.extend(n.to_be_bytes()),
            Self::U32(n) => out.extend(n.to_be_bytes()),
            Self::I64(n) => out.extend(n.to_be_bytes()),
            Self::F32(n) => out.extend(n.to_be_bytes()),
            Self::F64(n) => out.extend(n.to_be_bytes()),
            Self::Decimal { scale, digits } => out.extend([*scale].into_iter().chain(digits.to_be_bytes())),
            Self::Timestamp(seconds) => out.extend(seconds.to_be_bytes()),
            Self::String(bytes) | Self::Bytes(bytes) => put_long(out, |out| out.extend_from_slice(bytes)),
            Self::Array(items) => put_long(out, |out| items.iter().for_each(|item| item.encode(out))),
            Self::Table(table) => put_long(out, |out| table.encode(out)),
        }
    }
}

impl std::fmt::Display for Value {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self, self.as_integer()) {
            (_, Some(integer)) => write!(out, "{integer}"),
            (Self::Bool(flag), _) => write!(out, "{flag}"),
            (Self::F32(number), _) => write!(out, "{number}"),
            (Self::F64(number), _) => write!(out, "{number}"),
            (Self::Timestamp(seconds), _) => write!(out, "{seconds}"),
            (Self::String(bytes) | Self::Bytes(bytes), _) => write!(out, "{}", String::from_utf8_lossy(bytes)),
            _ => write!(out, "{}", self.type_name()),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

/// A decoded table, in the order in which its fields were sent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table(Vec<(Vec<u8>, Value)>);

impl Table {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.iter().find_map(|(name, value)| (name == key.as_bytes()).then_some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Value)> {
        self.0.iter().map(|(key, value)| (key.as_slice(), value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, key: &str, value: Value) {
        match self.0.iter_mut().find(|(name, _)| name == key.as_bytes()) {
            Some((_, old)) => *old = value,
            None => self.0.push((key.into(), value)),
        }
    }

    /// Adds the fields of `newer`, in place of those with the same names.
    pub fn merge(&mut self, newer: Self) {
        let names = foldhash::HashSet::from_iter(newer.iter().map(|(name, _)| name));
        self.0.retain(|(name, _)| !names.contains(&name[..]));
        self.0.extend(newer.0);
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        let removed: Vec<_> = self.0.extract_if(.., |(name, _)| name == key.as_bytes()).collect();
        removed.into_iter().next().map(|(_, value)| value)
    }

    /// The one form that all equivalent tables share: keys sorted, numbers widened.
    pub fn canonical(&self) -> Self {
        let mut fields: Vec<_> = self.0.iter().map(|(key, value)| (key.clone(), value.canonical())).collect();
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        Self(fields)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        for (key, value) in &self.0 {
            put_short(out, key);
            value.encode(out);
        }
    }

    /// Encodes the table into `buffer`, replacing what was there.
    pub fn to_raw<'a>(&self, buffer: &'a mut Vec<u8>) -> RawTable<'a> {
        buffer.clear();
        self.encode(buffer);
        RawTable(buffer)
    }
}

impl<K: Into<Vec<u8>>> FromIterator<(K, Value)> for Table {
    fn from_iter<I: IntoIterator<Item = (K, Value)>>(fields: I) -> Self {
        Self(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

/// Stored in wire form, which keeps every type exact.
impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(self.to_raw(&mut Vec::new()).0))
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        RawTable::new(&bytes).map(RawTable::decode).ok_or_else(|| serde::de::Error::custom("malformed field table"))
    }
}
