//! A connection's properties, which the registry and the settings have as field tables.

use crate::message::amqp10::{Map, Value, Writer};
use crate::message::{self, Table};

/// What lies deeper in a client's properties is left out of listings.
const DEPTH: usize = 4;

/// A map that has been written here.
#[derive(Clone, Debug)]
pub struct OwnMap(Vec<u8>);

impl OwnMap {
    pub fn new(entries: impl FnOnce(&mut Writer<'_>)) -> Self {
        let mut bytes = Vec::new();
        Writer::new(&mut bytes).map(entries);
        Self(bytes)
    }

    /// It takes only strings.
    pub fn of_table(table: &Table) -> Self {
        Self::new(|entries| table.iter().for_each(|(key, value)| _ = entries.symbol(key).put(value.as_str())))
    }

    pub fn get(&self) -> Option<Map<'_>> {
        Value::decode(&self.0).ok()?.0.as_map()
    }
}

pub fn to_table(map: Map<'_>) -> Table {
    table(map, DEPTH)
}

fn table(map: Map<'_>, depth: usize) -> Table {
    let key = |key| Value::as_str(key).filter(|key| key.len() <= 255);
    map.iter().filter_map(|(name, value)| Some((key(name)?, field(value, depth)?))).collect()
}

fn field(value: Value<'_>, depth: usize) -> Option<message::Value> {
    Some(match value {
        Value::Bool(flag) => message::Value::Bool(flag),
        Value::String(text) | Value::Symbol(text) => message::Value::String(text.into()),
        Value::Map(map) => message::Value::Table(table(map, depth.checked_sub(1)?)),
        Value::List(_) | Value::Array(_) => {
            let depth = depth.checked_sub(1)?;
            message::Value::Array(value.multiple().filter_map(|item| field(item, depth)).collect())
        }
        Value::Float(_) | Value::Double(_) => message::Value::F64(value.as_float()?),
        other => message::Value::I64(other.as_integer()?.try_into().ok()?),
    })
}
