//! Appends values to a buffer, each in its shortest encoding.

use super::encoding::code::*;
use super::value::{Array, Described, List, Map, Value};

/// A format code, with a size and a count of one byte each.
const NARROW_START: usize = 3;

pub struct Writer<'o> {
    out: &'o mut Vec<u8>,
    count: usize,
    /// The count and the buffer's length after the last value that was not null.
    kept: (usize, usize),
    /// Whether a descriptor waits for its value.
    is_described: bool,
}

impl<'o> Writer<'o> {
    #[inline]
    pub fn new(out: &'o mut Vec<u8>) -> Self {
        Self { kept: (0, out.len()), out, count: 0, is_described: false }
    }

    #[inline]
    pub fn put<'v>(&mut self, value: impl Into<Value<'v>>) -> &mut Self {
        let value = value.into();
        if value.is_null() {
            return self.null();
        }
        encode(value, self.out);
        self.written()
    }

    #[inline]
    pub fn null(&mut self) -> &mut Self {
        self.out.push(NULL);
        if self.is_described {
            return self.written();
        }
        self.count += 1;
        self
    }

    #[inline]
    pub fn symbol(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        sized(SYMBOL8, text.as_ref(), self.out);
        self.written()
    }

    #[inline]
    pub fn string(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        sized(STRING8, text.as_ref(), self.out);
        self.written()
    }

    #[inline]
    pub fn binary(&mut self, bytes: &[u8]) -> &mut Self {
        sized(BINARY8, bytes, self.out);
        self.written()
    }

    /// All of a binary but its bytes, which the caller adds.
    pub fn binary_start(&mut self, size: usize) {
        start_sized(BINARY8, size, self.out);
    }

    /// One value that is encoded already.
    pub fn encoded(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self.written()
    }

    /// The descriptor of the next value.
    #[inline]
    pub fn described(&mut self, code: u64) -> &mut Self {
        self.described_by(Value::ULong(code))
    }

    #[inline]
    pub fn described_by(&mut self, descriptor: Value<'_>) -> &mut Self {
        self.out.push(DESCRIBED);
        encode(descriptor, self.out);
        self.is_described = true;
        self
    }

    /// A described list, without the nulls at its end.
    #[inline]
    pub fn composite(&mut self, code: u64, fields: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        self.described(code).compound(LIST8, |inner| {
            fields(inner);
            inner.count = inner.kept.0;
            inner.out.truncate(inner.kept.1);
        })
    }

    pub fn list(&mut self, items: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        self.compound(LIST8, items)
    }

    /// `entries` writes each key and then its value.
    #[inline]
    pub fn map(&mut self, entries: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        self.compound(MAP8, entries)
    }

    /// An array.
    pub fn symbols(&mut self, texts: impl IntoIterator<Item: AsRef<[u8]>>) -> &mut Self {
        self.array(SYMBOL32, texts, |out, text| out.extend_from_slice(text.as_ref()))
    }

    /// An array.
    pub fn strings(&mut self, texts: impl IntoIterator<Item: AsRef<[u8]>>) -> &mut Self {
        self.array(STRING32, texts, |out, text| out.extend_from_slice(text.as_ref()))
    }

    /// An array, with one map for each item.
    pub fn maps<T>(&mut self, items: impl IntoIterator<Item = T>, entries: impl Fn(&mut Writer<'_>, T)) -> &mut Self {
        self.array(MAP32, items, |out, item| {
            after_number(out, |out| {
                let mut inner = Writer::new(out);
                entries(&mut inner, item);
                inner.count
            });
        })
    }

    /// `code` is one whose size takes four bytes.
    fn array<T>(&mut self, code: u8, items: impl IntoIterator<Item = T>, put: impl Fn(&mut Vec<u8>, T)) -> &mut Self {
        self.compound(ARRAY8, |inner| {
            inner.out.push(code);
            for item in items {
                after_number(inner.out, |out| {
                    let start = out.len();
                    put(out, item);
                    out.len() - start
                });
                inner.count += 1;
            }
        })
    }

    #[inline]
    fn compound(&mut self, code: u8, content: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        let start = self.out.len();
        self.out.extend_from_slice(&[code, 0, 0]);
        let mut inner = Writer::new(self.out);
        content(&mut inner);
        let count = inner.count;
        finish_compound(self.out, start, count);
        self.written()
    }

    #[inline]
    fn written(&mut self) -> &mut Self {
        self.count += 1;
        (self.kept, self.is_described) = ((self.count, self.out.len()), false);
        self
    }
}

/// Writes `content` after the number that it returns.
fn after_number(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>) -> usize) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let number = content(out) as u32;
    out[start..start + 4].copy_from_slice(&number.to_be_bytes());
}

/// Fills in the narrow start of what ends with the buffer, or widens it.
#[inline]
fn finish_compound(out: &mut Vec<u8>, start: usize, count: usize) {
    let (code, size) = (out[start], out.len() - start - NARROW_START);
    match (u8::try_from(size + 1), u8::try_from(count)) {
        _ if code == LIST8 && count == 0 => {
            out.truncate(start);
            out.push(LIST0);
        }
        (Ok(size), Ok(count)) => out[start + 1..start + NARROW_START].copy_from_slice(&[size, count]),
        _ => {
            out[start] |= WIDE;
            let numbers = (size as u64 + 4) << 32 | count as u64;
            out.splice(start + 1..start + NARROW_START, numbers.to_be_bytes());
        }
    }
}

#[inline]
fn start_sized(code: u8, size: usize, out: &mut Vec<u8>) {
    match u8::try_from(size) {
        Ok(size) => out.extend_from_slice(&[code, size]),
        Err(_) => fixed(code | WIDE, &(size as u32).to_be_bytes(), out),
    }
}

#[inline]
fn sized(code: u8, bytes: &[u8], out: &mut Vec<u8>) {
    start_sized(code, bytes.len(), out);
    out.extend_from_slice(bytes);
}

#[inline]
fn fixed(code: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(code);
    out.extend_from_slice(bytes);
}

fn copy_compound(code: u8, List { count, items }: List<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[code, 0, 0]);
    out.extend_from_slice(items);
    finish_compound(out, start, count);
}

#[inline]
fn encode(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(NULL),
        Value::Bool(flag) => out.push(if flag { TRUE } else { FALSE }),
        Value::UByte(number) => fixed(UBYTE, &[number], out),
        Value::UShort(number) => fixed(USHORT, &number.to_be_bytes(), out),
        Value::UInt(0) => out.push(UINT0),
        Value::UInt(number @ 1..256) => fixed(UINT8, &[number as u8], out),
        Value::UInt(number) => fixed(UINT, &number.to_be_bytes(), out),
        Value::ULong(0) => out.push(ULONG0),
        Value::ULong(number @ 1..256) => fixed(ULONG8, &[number as u8], out),
        Value::ULong(number) => fixed(ULONG, &number.to_be_bytes(), out),
        Value::Byte(number) => fixed(BYTE, &number.to_be_bytes(), out),
        Value::Short(number) => fixed(SHORT, &number.to_be_bytes(), out),
        Value::Int(number @ -128..128) => fixed(INT8, &[number as u8], out),
        Value::Int(number) => fixed(INT, &number.to_be_bytes(), out),
        Value::Long(number @ -128..128) => fixed(LONG8, &[number as u8], out),
        Value::Long(number) => fixed(LONG, &number.to_be_bytes(), out),
        Value::Float(number) => fixed(FLOAT, &number.to_be_bytes(), out),
        Value::Double(number) => fixed(DOUBLE, &number.to_be_bytes(), out),
        Value::Decimal(bytes) if bytes.len() == 4 => fixed(DECIMAL32, bytes, out),
        Value::Decimal(bytes) if bytes.len() == 8 => fixed(DECIMAL64, bytes, out),
        Value::Decimal(bytes) => fixed(DECIMAL128, bytes, out),
        Value::Char(number) => fixed(CHAR, &number.to_be_bytes(), out),
        Value::Timestamp(millis) => fixed(TIMESTAMP, &millis.to_be_bytes(), out),
        Value::Uuid(bytes) => fixed(UUID, bytes, out),
        Value::Binary(bytes) => sized(BINARY8, bytes, out),
        Value::String(text) => sized(STRING8, text, out),
        Value::Symbol(text) => sized(SYMBOL8, text, out),
        Value::List(list) => copy_compound(LIST8, list, out),
        Value::Map(Map(list)) => copy_compound(MAP8, list, out),
        Value::Array(Array(list)) => copy_compound(ARRAY8, list, out),
        Value::Described(Described { constructor, data }) => {
            out.extend_from_slice(constructor.descriptors);
            fixed(constructor.code, data, out);
        }
    }
}
