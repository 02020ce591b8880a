//! Takes a file apart, and adds each entry to a plan. A bad entry does not hide those after it.

use std::collections::BTreeMap;
use std::error::Error;

use serde::de::{DeserializeOwned, Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::budget::{Budget, Cost, MAX_ENTRY_VALUES};
use super::findings::Place;
use super::plan::Plan;
use super::{settings, topology};
use crate::broker::Definition;
use crate::ops::json;

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;
type Reader = fn(&mut Entry<'_, '_>) -> Outcome;

/// RabbitMQ's files have about 15.
const MAX_MEMBERS: usize = 1000;

/// In the order in which they refer to each other, and whether each is part of one vhost's export.
const SECTIONS: [(&str, bool, Reader); 11] = [
    ("vhosts", false, settings::vhost),
    ("users", false, settings::user),
    ("permissions", false, settings::permission),
    ("topic_permissions", false, settings::topic_permission),
    ("global_parameters", false, settings::global_parameter),
    ("plugins", false, topology::plugin),
    ("parameters", true, settings::parameter),
    ("policies", true, settings::policy),
    ("exchanges", true, topology::exchange),
    ("queues", true, topology::queue),
    ("bindings", true, topology::binding),
];

/// The members of the file's one object, still as text. A map would hide one that is there twice.
struct Members<'f>(BTreeMap<String, &'f RawValue>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("an object with sections such as \"queues\"")
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, text)) = map.next_entry::<String, _>()? {
            if self.0.insert(name.clone(), text).is_some() {
                return Err(A::Error::custom(format_args!("a second '{name}' ends")));
            } else if self.0.len() > MAX_MEMBERS {
                return Err(A::Error::custom(format_args!("it has more than {MAX_MEMBERS} sections")));
            }
        }
        Ok(self)
    }
}

/// Visits a section's entries one at a time, since even a list of their places can be eight times the file.
struct Entries<F>(F);

impl<'de, F: FnMut(usize, &'de RawValue) -> Result<(), String>> Visitor<'de> for Entries<F> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        let mut index = 0;
        while let Some(text) = list.next_element()? {
            self.0(index, text).map_err(A::Error::custom)?;
            index += 1;
        }
        Ok(())
    }
}

/// One object in a section.
pub struct Entry<'p, 'b> {
    pub plan: &'p mut Plan<'b>,
    pub place: Place,
    pub fields: Map<String, Value>,
    /// Of the RabbitMQ that wrote the file, if it says.
    pub version: &'p str,
}

impl Entry<'_, '_> {
    pub fn parse<T: DeserializeOwned>(&self) -> Outcome<T> {
        Ok(serde_path_to_error::deserialize(&self.fields)?)
    }

    pub fn text(&self, field: &str) -> Outcome<String> {
        let value = self.fields.get(field).ok_or_else(|| format!("missing field `{field}`"))?;
        Ok(value.as_str().ok_or_else(|| format!("{field}: expected a string"))?.into())
    }

    pub fn take_value(&mut self) -> Outcome<Value> {
        Ok(self.fields.remove("value").ok_or("missing field `value`")?)
    }

    pub fn vhost(&self) -> Outcome<String> {
        if !self.fields.contains_key("vhost") {
            return Err("it names no vhost; for one vhost's export, give the vhost to import into".into());
        }
        self.text("vhost")
    }

    pub fn add(&mut self, definition: Definition) -> Outcome {
        Ok(self.plan.add(self.place, definition).map_err(|fault| fault.text)?)
    }

    pub fn warn(&mut self, text: impl std::fmt::Display) {
        self.plan.findings.warnings.add(self.place, text);
    }
}

/// With `into`, everything goes to that vhost. Fails only if `file` is no definitions file, or is beyond the budget.
pub fn document(file: &[u8], into: Option<&str>, plan: &mut Plan<'_>, mut budget: Budget) -> Outcome {
    let Members(mut members) = serde_json::from_slice(file)?;
    let known = SECTIONS.iter().map(|(section, ..)| *section).chain(["rabbit_version", "rabbitmq_version"]);
    if !members.is_empty() && !known.clone().any(|name| members.contains_key(name)) {
        return Err("it has no section of a definitions file, such as `queues` or `users`".into());
    }
    let version = members.get("rabbit_version").and_then(|text| serde_json::from_str(text.get()).ok());
    let version: String = version.unwrap_or_default();
    let place = |text: &RawValue, section, index| Place {
        offset: text.get().as_ptr().addr() - file.as_ptr().addr(),
        section,
        index,
    };
    let mut origin = None;
    for (section, in_vhost, reader) in SECTIONS {
        let Some(list) = members.remove(section).filter(|text| text.get() != "null") else { continue };
        if !list.get().starts_with('[') {
            plan.findings.faults.add(place(list, section, None), "expected a list");
            continue;
        }
        if into.is_some() && !in_vhost && has_entries(list) {
            plan.findings.warnings.add(place(list, section, None), "left out of an import into one vhost");
            continue;
        }
        let read_entry = |index, text: &RawValue| {
            let (place, unchanged, fields) = (place(text, section, Some(index)), plan.tally.unchanged, fields(text));
            let cost = fields.as_ref().map(|fields| Cost::of(text.get(), fields)).unwrap_or_default();
            budget.count_values(&cost)?;
            let read = fields.and_then(|mut fields| {
                if let Some(from) = into.and_then(|into| fields.insert("vhost".into(), into.into()))
                    && *origin.get_or_insert_with(|| from.clone()) != from
                {
                    return Err("the file holds more than one vhost, so it cannot be imported into one".into());
                }
                reader(&mut Entry { plan, place, fields, version: &version })
            });
            read.unwrap_or_else(|fault| plan.findings.faults.add(place, fault));
            budget.count_memory(&plan.footprint.take())?;
            if plan.tally.unchanged == unchanged { budget.count_memory(&cost) } else { Ok(()) }
        };
        for_each_entry(list, read_entry)?;
    }
    for (name, text) in members.iter().filter(|(_, text)| has_entries(text)) {
        plan.findings.warnings.add(place(text, "section", None), format_args!("'{name}' is unknown, and is left out"));
    }
    Ok(())
}

fn for_each_entry(list: &RawValue, mut visit: impl FnMut(usize, &RawValue) -> Result<(), String>) -> Outcome {
    // The parser would add a line and a column that count from the section's start.
    let mut refusal = None;
    let visit = |index, text| visit(index, text).inspect_err(|why| refusal = Some(why.clone()));
    let visited = list.deserialize_seq(Entries(visit));
    Ok(visited.map_err(|error| refusal.unwrap_or_else(|| error.to_string()))?)
}

fn has_entries(section: &RawValue) -> bool {
    section.get().strip_prefix('[').is_some_and(|rest| !rest.trim_start().starts_with(']'))
}

fn fields(entry: &RawValue) -> Outcome<Map<String, Value>> {
    if json::count_values(entry.get().as_bytes()) > MAX_ENTRY_VALUES {
        return Err(format!("it holds more than {MAX_ENTRY_VALUES} values").into());
    }
    let parsed = serde_json::from_str(entry.get()).map_err(|error| format!("{error} of this entry"))?;
    Ok(json::fields(parsed)?)
}
