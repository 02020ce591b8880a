//! Field tables, written and read as JSON.

use lapin::types::{AMQPValue, FieldTable};
use serde_json::{Value, json};

pub fn table(object: &Value) -> FieldTable {
    let mut table = FieldTable::default();
    for (key, value) in object.as_object().unwrap() {
        table.insert(key.as_str().into(), field(value));
    }
    table
}

fn field(value: &Value) -> AMQPValue {
    match value {
        Value::Null => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => AMQPValue::LongLongInt(integer),
            None => AMQPValue::Double(number.as_f64().unwrap()),
        },
        Value::String(text) => AMQPValue::LongString(text.as_str().into()),
        Value::Array(items) => AMQPValue::FieldArray(items.iter().map(field).collect::<Vec<_>>().into()),
        Value::Object(_) => AMQPValue::FieldTable(table(value)),
    }
}

/// The reverse of [`table`]. Types that it never makes are shown by name, so that they match no number.
pub fn to_json(table: &FieldTable) -> Value {
    table.into_iter().map(|(key, value)| (key.as_str(), json_of(value))).collect()
}

fn json_of(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Void => Value::Null,
        AMQPValue::Boolean(flag) => json!(flag),
        AMQPValue::LongLongInt(integer) => json!(integer),
        AMQPValue::Double(number) => json!(number),
        AMQPValue::LongString(text) => json!(text.to_string()),
        AMQPValue::FieldArray(items) => items.into_iter().map(json_of).collect(),
        AMQPValue::FieldTable(table) => to_json(table),
        other => json!(format!("{:?}", other.get_type())),
    }
}
