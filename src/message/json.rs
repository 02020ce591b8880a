//! Field tables as plain JSON.

use serde_json::json;

use super::{Table, Value};

pub fn to_json(table: &Table) -> serde_json::Value {
    table.iter().map(|(name, value)| (String::from_utf8_lossy(name), field(value))).collect()
}

pub fn field(value: &Value) -> serde_json::Value {
    match value {
        Value::Void => json!(null),
        Value::Bool(flag) => json!(flag),
        Value::I8(_) | Value::U8(_) | Value::I16(_) | Value::U16(_) | Value::I32(_) | Value::U32(_) | Value::I64(_) => {
            json!(value.as_integer())
        }
        Value::F32(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::Decimal { .. } => json!(value.as_float()),
        Value::Timestamp(seconds) => json!(seconds),
        Value::String(bytes) | Value::Bytes(bytes) => json!(String::from_utf8_lossy(bytes)),
        Value::Array(items) => items.iter().map(field).collect(),
        Value::Table(table) => to_json(table),
    }
}

/// The table that an AMQP client would send for the same values.
pub fn from_json(fields: &serde_json::Map<String, serde_json::Value>) -> Result<Table, String> {
    let named = |(name, value): (&String, _)| match name.len() {
        ..=255 => Ok((name.clone(), field_from_json(value)?)),
        length => Err(format!("an argument's name has at most 255 bytes, not {length}")),
    };
    fields.iter().map(named).collect()
}

fn field_from_json(value: &serde_json::Value) -> Result<Value, String> {
    use serde_json::Value as Json;
    Ok(match value {
        Json::Null => Value::Void,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => {
            let fraction = || number.as_f64().filter(|_| number.is_f64()).map(Value::F64);
            number.as_i64().map(Value::I64).or_else(fraction).ok_or_else(|| format!("{number} is too large"))?
        }
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::Array(items.iter().map(field_from_json).collect::<Result<_, _>>()?),
        Json::Object(fields) => Value::Table(from_json(fields)?),
    })
}
