//! Erlang's `phash2` of a field table, as RabbitMQ holds one: a sorted list of `{Name, Type, Value}`.
//!
//! It is part of a binding's `properties_key`, which Terraform keeps in its state. Erlang promises that the function
//! never changes. It is built on Bob Jenkins's lookup2.

use crate::message::{Table, Value};

const GOLDEN_RATIO: u32 = 0x9e37_79b9;

/// Each kind of term is mixed in with its own multiple of the golden ratio.
#[derive(Clone, Copy)]
enum Kind {
    SmallInteger = 1,
    EndOfList = 2,
    Atom = 3,
    Tuple = 9,
    NegativeInteger = 10,
    PositiveInteger = 11,
    Float = 12,
    Binary = 13,
}

impl Kind {
    fn salt(self) -> u32 {
        GOLDEN_RATIO.wrapping_mul(self as u32)
    }
}

/// For a table that is not empty.
pub fn of_table(table: &Table) -> u32 {
    let mut hash = Hash(0);
    hash.table(table);
    hash.0
}

fn mix([mut a, mut b, mut c]: [u32; 3]) -> [u32; 3] {
    for [first, second, third] in [[13, 8, 13], [12, 16, 5], [3, 10, 15]] {
        a = a.wrapping_sub(b).wrapping_sub(c) ^ (c >> first);
        b = b.wrapping_sub(c).wrapping_sub(a) ^ (a << second);
        c = c.wrapping_sub(a).wrapping_sub(b) ^ (b >> third);
    }
    [a, b, c]
}

fn add_block(state: [u32; 3], block: &[u8; 12]) -> [u32; 3] {
    let (words, _) = block.as_chunks::<4>();
    mix(std::array::from_fn(|index| state[index].wrapping_add(u32::from_le_bytes(words[index]))))
}

struct Hash(u32);

impl Hash {
    fn words(&mut self, kind: Kind, first: u32, second: u32) {
        self.0 = mix([kind.salt().wrapping_add(first), kind.salt().wrapping_add(second), self.0])[2];
    }

    fn tuple(&mut self, length: u32) {
        self.words(Kind::Tuple, length, 0);
    }

    fn end_list(&mut self) {
        self.words(Kind::EndOfList, 2, 0);
    }

    /// By the PJW hash of its name.
    fn atom(&mut self, name: &str) {
        let step = |hash: u32, byte: u8| {
            let hash = (hash << 4) + u32::from(byte);
            let top = hash & 0xf000_0000;
            hash ^ (top >> 24) ^ top
        };
        self.words(Kind::Atom, name.bytes().fold(0, step), 0);
    }

    fn integer(&mut self, number: i128) {
        let size = number.unsigned_abs() as u64;
        if (-(1 << 27)..1 << 27).contains(&number) {
            if number < 0 {
                self.words(Kind::SmallInteger, size as u32, 0);
            }
            self.words(Kind::SmallInteger, number as u32, 0);
        } else {
            let kind = if number < 0 { Kind::NegativeInteger } else { Kind::PositiveInteger };
            self.words(kind, size as u32, (size >> 32) as u32);
        }
    }

    fn float(&mut self, number: f64) {
        // Adding zero turns -0 into 0.
        let bits = (number + 0.0).to_bits();
        self.words(Kind::Float, (bits >> 32) as u32, bits as u32);
    }

    fn binary(&mut self, bytes: &[u8]) {
        self.0 = self.0.wrapping_add(Kind::Binary.salt());
        if bytes.is_empty() {
            return;
        }
        let (blocks, rest) = bytes.as_chunks::<12>();
        let [a, b, c] = blocks.iter().fold([GOLDEN_RATIO, GOLDEN_RATIO, self.0], add_block);
        // The third word's lowest byte is kept for the length.
        let mut last = [0; 12];
        rest.iter().enumerate().for_each(|(index, &byte)| last[index + usize::from(index >= 8)] = byte);
        self.0 = add_block([a, b, c.wrapping_add(bytes.len() as u32)], &last)[2];
    }

    fn table(&mut self, table: &Table) {
        let mut fields = Vec::from_iter(table.iter());
        fields.sort_by(|a, b| a.0.cmp(b.0));
        for (name, value) in fields {
            self.tuple(3);
            self.binary(name);
            self.typed(value);
        }
        self.end_list();
    }

    fn typed(&mut self, value: &Value) {
        self.atom(type_name(value));
        match value {
            Value::Void => self.atom("undefined"),
            Value::Bool(flag) => self.atom(if *flag { "true" } else { "false" }),
            Value::F32(number) => self.float((*number).into()),
            Value::F64(number) => self.float(*number),
            Value::Decimal { scale, digits } => {
                self.tuple(2);
                self.integer((*scale).into());
                self.integer((*digits).into());
            }
            Value::Timestamp(seconds) => self.integer((*seconds).into()),
            Value::String(bytes) | Value::Bytes(bytes) => self.binary(bytes),
            Value::Array(items) => {
                for item in items {
                    self.tuple(2);
                    self.typed(item);
                }
                self.end_list();
            }
            Value::Table(table) => self.table(table),
            integer => self.integer(integer.as_integer().unwrap_or_default().into()),
        }
    }
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Void => "void",
        Value::Bool(_) => "bool",
        Value::I8(_) => "byte",
        Value::U8(_) => "unsignedbyte",
        Value::I16(_) => "short",
        Value::U16(_) => "unsignedshort",
        Value::I32(_) => "signedint",
        Value::U32(_) => "unsignedint",
        Value::I64(_) => "long",
        Value::F32(_) => "float",
        Value::F64(_) => "double",
        Value::Decimal { .. } => "decimal",
        Value::Timestamp(_) => "timestamp",
        Value::String(_) => "longstr",
        Value::Bytes(_) => "binary",
        Value::Array(_) => "array",
        Value::Table(_) => "table",
    }
}
