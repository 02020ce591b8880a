//! JSON from outside the node: bounding what it takes to parse, and accepting the forms that RabbitMQ's tools write.

use std::fmt::Display;
use std::str::FromStr;

use bytes::Bytes;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::message::MAX_NESTING;

/// How many values a parser could make of this text at most. An empty list or object counts twice.
pub fn count_values(json: &[u8]) -> usize {
    let (mut values, mut in_string, mut bytes) = (1, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => _ = bytes.next(),
            // Each value but the first follows one of these.
            b',' | b'[' | b'{' if !in_string => values += 1,
            _ => {}
        }
    }
    values
}

/// With a space in place of each comma that ends a list or an object, so that every line and column stays.
pub fn without_trailing_commas(json: Bytes) -> Bytes {
    let (mut edited, mut in_string, mut bytes) = (None::<Vec<u8>>, false, json.iter().enumerate());
    // The last byte that is no space, and the place of a comma that follows a value and is itself followed by nothing.
    let (mut previous, mut comma) = (b'[', None::<usize>);
    while let Some((at, &byte)) = bytes.next() {
        match (byte, comma) {
            (b'"', _) => in_string = !in_string,
            (b'\\', _) if in_string => _ = bytes.next(),
            _ if in_string || byte.is_ascii_whitespace() => continue,
            (b']' | b'}', Some(comma)) => edited.get_or_insert_with(|| json.to_vec())[comma] = b' ',
            _ => {}
        }
        comma = (byte == b',' && !b"[{,".contains(&previous)).then_some(at);
        previous = byte;
    }
    edited.map_or(json, Into::into)
}

/// Erlang's lists of properties come as `[["name", value], ...]`. Anything else is returned as it is.
pub fn pairs_as_object(value: Value) -> Value {
    Vec::<(String, Value)>::deserialize(&value).map_or(value, Value::from_iter)
}

/// An object's fields, without the empty ones: Erlang writes `null` for a missing value, and `[]` for an empty table.
pub fn fields(object: Value) -> Result<Map<String, Value>, String> {
    if depth(&object) > MAX_NESTING {
        return Err(format!("its values nest more than {MAX_NESTING} deep"));
    }
    let Value::Object(mut fields) = object else { return Err("expected an object".into()) };
    fields.retain(|name, value| match name.as_str() {
        "arguments" | "headers" | "limits" | "metadata" => {
            !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
        }
        "value" => true,
        _ => !value.is_null(),
    });
    Ok(fields)
}

/// The journal could not read back what nests much deeper than a field table may.
fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// A number or a boolean, also in quotes, as rabbitmqadmin 1 sends them. A whole number may be written `1.0`.
pub fn maybe_quoted<'de, D: Deserializer<'de>, T>(from: D) -> Result<T, D::Error>
where
    T: DeserializeOwned + FromStr<Err: Display>,
{
    match Value::deserialize(from)? {
        Value::String(text) => text.to_ascii_lowercase().parse().map_err(D::Error::custom),
        // Rust prints a whole float without a fraction.
        Value::Number(number) if number.is_f64() => number
            .as_f64()
            .unwrap_or_default()
            .to_string()
            .parse()
            .map_err(|_| D::Error::custom(format_args!("invalid type: floating point `{number}`"))),
        other => T::deserialize(other).map_err(D::Error::custom),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_comma_after_the_last_value_is_removed() {
        for (json, expected) in [
            ("[1,\r\n]", "[1 \r\n]"),
            (r#"{"a":["b",],}"#, r#"{"a":["b" ] }"#),
            (r#"["\",]",""]"#, r#"["\",]",""]"#),
            ("[,]", "[,]"),
            ("[1,,]", "[1,,]"),
        ] {
            assert_eq!(without_trailing_commas(json.into()), expected);
        }
    }

    #[test]
    fn values_are_counted_outside_strings_only() {
        for (json, expected) in [("1", 1), (r#"[1,{"a":2}]"#, 4), (r#"["[,{\",",0]"#, 3), (r#"["\\",0]"#, 3)] {
            assert_eq!(count_values(json.as_bytes()), expected, "{json}");
        }
    }
}
