//! Field tables as plain JSON.

use serde_json::json;

use crate::message::{Table, Value};

pub fn to_json(table: &Table) -> serde_json::Value {
    table.iter().map(|(name, value)| (String::from_utf8_lossy(name), field(value))).collect()
}

fn field(value: &Value) -> serde_json::Value {
    match value {
        Value::Void => json!(null),
        Value::Bool(flag) => json!(flag),
        Value::I8(_) | Value::U8(_) | Value::I16(_) | Value::U16(_) | Value::I32(_) | Value::U32(_) | Value::I64(_) => {
            json!(value.as_integer())
        }
        Value::F32(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::Decimal { scale, digits } => json!(f64::from(*digits) / 10f64.powi((*scale).into())),
        Value::Timestamp(seconds) => json!(seconds),
        Value::String(bytes) | Value::Bytes(bytes) => json!(String::from_utf8_lossy(bytes)),
        Value::Array(items) => items.iter().map(field).collect(),
        Value::Table(table) => to_json(table),
    }
}
