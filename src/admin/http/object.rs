//! A JSON object of which only the fields that were asked for are worked out.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Number, Value, json};

use crate::metrics::Reading;

/// No field lies deeper, and this bounds the recursion below.
const MAX_DEPTH: usize = 8;

#[derive(Default)]
pub enum Columns {
    #[default]
    All,
    Only(BTreeMap<String, Columns>),
}

impl Columns {
    /// From a list such as `name,message_stats.ack`.
    pub fn parse(list: &str) -> Self {
        let mut columns = Self::Only(BTreeMap::new());
        list.split(',').for_each(|path| columns.add(path.splitn(MAX_DEPTH, '.')));
        columns
    }

    fn add<'a>(&mut self, mut path: impl Iterator<Item = &'a str>) {
        match (path.next(), self) {
            (None, whole) => *whole = Self::All,
            (Some(name), Self::Only(parts)) => {
                parts.entry(name.into()).or_insert(Self::Only(BTreeMap::new())).add(path)
            }
            (Some(_), Self::All) => {}
        }
    }

    fn of(&self, name: &str) -> Option<&Self> {
        match self {
            Self::All => Some(self),
            Self::Only(parts) => parts.get(name),
        }
    }

    fn prune(&self, value: Value) -> Value {
        match (self, value) {
            (Self::Only(_), Value::Array(items)) => items.into_iter().map(|item| self.prune(item)).collect(),
            (Self::Only(parts), Value::Object(fields)) => fields
                .into_iter()
                .filter_map(|(name, value)| Some((parts.get_key_value(&name)?, value)))
                .map(|((name, part), value)| (name, part.prune(value)))
                .collect(),
            (_, value) => value,
        }
    }
}

/// How much the caller wants of what changes all the time.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Figures {
    None,
    QueueTotals,
    #[default]
    All,
}

pub struct Object<'a> {
    pub figures: Figures,
    columns: &'a Columns,
    fields: Map<String, Value>,
}

impl<'a> Object<'a> {
    pub fn build(columns: &'a Columns, figures: Figures, describe: impl FnOnce(&mut Self)) -> Value {
        let mut object = Self { figures, columns, fields: Map::new() };
        describe(&mut object);
        object.fields.into()
    }

    pub fn has_stats(&self) -> bool {
        self.figures == Figures::All
    }

    pub fn put(&mut self, name: &str, value: impl Serialize) {
        self.put_with(name, || json!(value));
    }

    pub fn put_with<T: Into<Value>>(&mut self, name: &str, value: impl FnOnce() -> T) {
        if let Some(columns) = self.columns.of(name) {
            self.fields.insert(name.into(), columns.prune(value().into()));
        }
    }

    /// Adds the fields of another object.
    pub fn extend(&mut self, object: Value) {
        if let Value::Object(fields) = self.columns.prune(object) {
            self.fields.extend(fields);
        }
    }

    /// Adds what another node has counted of the same thing. Only fields that are here already are touched.
    pub fn add(&mut self, theirs: &Value) {
        for (name, own) in &mut self.fields {
            if let (Some(theirs), Some(columns)) = (theirs.get(name), self.columns.of(name)) {
                add(own, columns.prune(theirs.clone()));
            }
        }
    }

    /// A field that has been put here.
    pub fn find(&self, path: &[&str]) -> Option<&Value> {
        let (first, rest) = path.split_first()?;
        rest.iter().try_fold(self.fields.get(*first)?, |value, name| value.get(name))
    }

    /// Adds fields to the object `name`, within the one at `path` if that is here.
    pub fn add_within(&mut self, path: &[&str], name: &str, more: impl FnOnce() -> Value) {
        let Some(columns) = path.iter().chain([&name]).try_fold(self.columns, |columns, name| columns.of(name)) else {
            return;
        };
        let within = path.iter().try_fold(&mut self.fields, |fields, name| fields.get_mut(*name)?.as_object_mut());
        if let Some(Value::Object(own)) = within.map(|fields| fields.entry(name).or_insert_with(|| json!({})))
            && let Value::Object(more) = columns.prune(more())
        {
            own.extend(more);
        }
    }

    pub fn nest(&mut self, name: &str, describe: impl FnOnce(&mut Self)) {
        if let Some(columns) = self.columns.of(name) {
            self.fields.insert(name.into(), Self::build(columns, self.figures, describe));
        }
    }

    /// A count, and its rate beside it.
    pub fn meter(&mut self, name: &str, Reading { total, rate }: Reading) {
        self.put(name, total);
        self.nest(&[name, "_details"].concat(), |details| details.put("rate", (rate * 100.0).round() / 100.0));
    }
}

/// Numbers are summed, lists are joined, and a null is filled in.
fn add(own: &mut Value, theirs: Value) {
    match (own, theirs) {
        (Value::Number(own), Value::Number(theirs)) => {
            let whole = own.as_i64().zip(theirs.as_i64()).map(|(a, b)| a.saturating_add(b).into());
            let rate = || Number::from_f64(((own.as_f64()? + theirs.as_f64()?) * 100.0).round() / 100.0);
            *own = whole.or_else(rate).unwrap_or(theirs);
        }
        (Value::Object(own), Value::Object(theirs)) => {
            for (name, theirs) in theirs {
                if let Some(own) = own.get_mut(&name) {
                    add(own, theirs);
                }
            }
        }
        (Value::Array(own), Value::Array(theirs)) => {
            let mut flows =
                foldhash::HashMap::from_iter(own.iter().zip(0..).filter_map(|(one, at)| Some((flow(one)?, at))));
            for item in theirs {
                match flow(&item).and_then(|ends| flows.remove(&ends)) {
                    Some(at) => add(&mut own[at], item),
                    None => own.push(item),
                }
            }
        }
        (own @ Value::Null, theirs) => *own = theirs,
        _ => {}
    }
}

/// What a flow comes from or goes to. Every node may have counted a part of it.
fn flow(item: &Value) -> Option<String> {
    item.get("stats").map(|_| format!("{} {} {}", item["exchange"], item["queue"], item["channel_details"]))
}
