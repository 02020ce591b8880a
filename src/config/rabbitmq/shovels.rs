//! Static shovels, in the form of today and in that before RabbitMQ 3.7. They become the keys of a shovel's parameter.

use serde_json::{Map, Value as Json, json};

use super::entry::Entries;
use super::output::Output;
use crate::config::Error;
use crate::flavor::terms::{Term, Value};

pub const KEY: &str = "shovel.shovels";

/// The term at fault, and what is wrong with it.
type Fault<'a> = (&'a Term, String);

/// The value of a key that stands alone: a method without fields, or a flag that is set.
static ALONE: Term = Term { line: 0, value: Value::List(Vec::new()) };

/// A third element is the type in a field table, which the value shows too.
pub fn pairs(list: &Term) -> Result<Vec<(&str, &Term)>, Fault<'_>> {
    fn pair(item: &Term) -> Option<(&str, &Term)> {
        let Value::Tuple(parts) = &item.value else { return Some((item.atom()?, &ALONE)) };
        let ([key, value] | [key, _, value]) = &parts[..] else { return None };
        if let Value::Atom(key) | Value::Text(key) = &key.value { Some((key, value)) } else { None }
    }
    let wrong = |term| (term, "expected a list of {Key, Value}".into());
    let Value::List(items) = &list.value else { return Err(wrong(list)) };
    items.iter().map(|item| pair(item).ok_or_else(|| wrong(item))).collect()
}

fn plain(term: &Term) -> Result<Json, Fault<'_>> {
    Ok(match &term.value {
        _ if std::ptr::eq(term, &ALONE) => true.into(),
        Value::Atom(word) => word.parse().map_or_else(|_| word.replace('_', "-").into(), Json::Bool),
        Value::Text(text) => text.as_str().into(),
        Value::Integer(number) => json!(number),
        Value::Float(number) => json!(number),
        Value::List(items) if items.iter().all(|item| matches!(item.value, Value::Tuple(_))) => object(term)?.into(),
        Value::List(items) => items.iter().map(plain).collect::<Result<_, _>>()?,
        Value::Tuple(_) => return Err((term, "expected a value in place of a tuple".into())),
    })
}

fn object(list: &Term) -> Result<Map<String, Json>, Fault<'_>> {
    pairs(list)?.into_iter().map(|(key, value)| Ok((key.into(), plain(value)?))).collect()
}

/// `side` is `src` or `dest` within an end, and empty outside.
fn add<'a>(out: &mut Map<String, Json>, side: &str, list: &'a Term) -> Result<(), Fault<'a>> {
    for (key, term) in pairs(list)? {
        let name = match (side, key) {
            ("", "source" | "sources" | "destination" | "destinations") => {
                add(out, if key.starts_with('s') { "src" } else { "dest" }, term)?;
                continue;
            }
            ("" | "dest", "publish_fields") => {
                for (field, value) in object(term)? {
                    out.insert(format!("dest-{}", field.replace("routing_key", "exchange-key")), value);
                }
                continue;
            }
            (_, "declarations") => {
                let method = |(name, fields): (&str, &'a Term)| {
                    let mut fields = object(fields)?;
                    fields.insert("method".into(), name.into());
                    Ok(Json::Object(fields))
                };
                out.insert(format!("{side}-{key}"), pairs(term)?.into_iter().map(method).collect::<Result<_, _>>()?);
                continue;
            }
            (_, "uris" | "brokers" | "broker") => format!("{side}-uri"),
            (_, "source_address" | "target_address") => format!("{side}-address"),
            ("", "queue") => "src-queue".into(),
            ("", _) => key.replace('_', "-"),
            _ => format!("{side}-{}", key.replace('_', "-")),
        };
        out.insert(name, plain(term)?);
    }
    Ok(())
}

/// As JSON, which is the value of its entry.
pub fn definition(shovel: &Term) -> Result<String, Fault<'_>> {
    let mut keys = Map::new();
    add(&mut keys, "", shovel)?;
    // It declares only what it lists.
    if keys.contains_key("src-queue") {
        keys.insert("src-predeclared".into(), true.into());
    }
    if let Some(delay) = keys.get_mut("reconnect-delay").filter(|delay| delay.is_f64()) {
        *delay = delay.as_f64().map(|seconds| seconds.ceil() as i64).into();
    }
    Ok(Json::Object(keys).to_string())
}

pub fn translate(entries: &Entries, out: &mut Output) -> Result<(), Error> {
    let mut all = toml::Table::new();
    for entry in entries.take_within(KEY) {
        let (Some(name), Ok(keys)) = (entry.name_under(KEY), serde_json::from_str::<toml::Table>(&entry.value)) else {
            return Err(entry.error("static shovels are set in advanced.config"));
        };
        all.insert(name, keys.into());
        out.set(entry, "shovels", all.clone())?;
    }
    Ok(())
}
