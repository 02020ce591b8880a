//! Bounds the memory that an import takes. Parsed JSON can be forty times the size of its text.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};
use serde_json::{Map, Value};

use crate::broker::{Broker, Definition, ExchangeSpec, Key, PolicySpec, delay};
use crate::ops::json;

/// JSON values in one entry: as many as one AMQP frame of the default size can declare a queue with.
pub const MAX_ENTRY_VALUES: usize = 128 << 10;
/// The values nested in all entries together may number this many, and one more for so many bytes of the file.
const NESTED_VALUES: usize = 500_000;
const BYTES_FOR_A_VALUE: usize = 24;
/// An import that takes no more memory than this is never refused for it.
const SMALL: u64 = 16 << 20;

/// Estimates, in bytes, of what the plan and the node together take.
const ENTRY: usize = 3 << 10;
const NESTED_VALUE: usize = 256;
const BYTE_OF_TEXT: usize = 4;
const BYTE_OF_PATTERN: usize = 64;
/// What some kinds of entry take beyond that, as measured. A vhost brings its built-in exchanges.
const VHOST: usize = 9 << 10;
const DELAYED_EXCHANGE: usize = 2 << 10;
/// A node of the trie, as if no other key started with the same words.
const TOPIC_WORD: usize = 480;
const HEADER_TO_MATCH: usize = 320;
const SHOVEL: usize = 176 << 10;
const PLUGIN: usize = 16 << 10;
const BYTE_OF_PLUGIN: usize = 56;
/// Each queue and exchange has a copy of its policy, and another in its settings.
const POLICY_KEY: usize = 400;
const BYTE_OF_POLICY: usize = 2;

pub struct Budget {
    values: usize,
    most_values: usize,
    memory: u64,
    most_memory: u64,
}

/// What one entry takes.
#[derive(Default)]
pub struct Cost {
    values: usize,
    memory: usize,
}

impl Cost {
    pub fn of(text: &str, fields: &Map<String, Value>) -> Self {
        let (mut values, mut memory) = (0, ENTRY);
        for (name, value) in fields {
            match (name.as_str(), value) {
                // They become a field table, which is smaller than the JSON that the others stay.
                ("arguments", _) => values += nested(value),
                ("tags", Value::String(tags)) => values += 4 * tags.matches(',').count(),
                ("pattern" | "configure" | "write" | "read", Value::String(text)) => {
                    memory += BYTE_OF_PATTERN * text.len()
                }
                _ => values += 4 * nested(value),
            }
        }
        Self { values, memory: memory + NESTED_VALUE * values + BYTE_OF_TEXT * text.len() }
    }
}

/// What definitions take once the node has them, beyond the [`Cost`] of their text.
pub struct Footprint {
    bytes: usize,
    /// The size of a copy of the largest ordinary policy and of the largest operator policy, by vhost.
    largest_policies: BTreeMap<String, [usize; 2]>,
}

impl Footprint {
    pub fn new(broker: &Broker) -> Self {
        let mut footprint = Self { bytes: 0, largest_policies: BTreeMap::new() };
        for policy in broker.definitions(|key| matches!(key, Key::Policy { .. })) {
            if let Definition::Policy { vhost, spec } = policy {
                footprint.add_policy(&vhost, &spec);
            }
        }
        footprint
    }

    /// For one that the node does not have yet. A binding comes with the type of its source.
    pub fn add(&mut self, broker: &Broker, definition: &Definition, source_kind: Option<&str>) {
        let policies = |vhost: &String| self.largest_policies.get(vhost).map_or(0, |sizes| sizes.iter().sum());
        let bytes = match (definition, source_kind) {
            (Definition::Vhost(_), _) => VHOST,
            (Definition::Shovel { .. }, _) => SHOVEL,
            (Definition::Plugin(spec), _) => PLUGIN + BYTE_OF_PLUGIN * spec.module.len(),
            (Definition::Exchange { vhost, spec }, _) if spec.kind == delay::KIND => DELAYED_EXCHANGE + policies(vhost),
            (Definition::Exchange { vhost, .. } | Definition::Queue { vhost, .. }, _) => policies(vhost),
            (Definition::Binding { spec, .. }, Some("topic")) => TOPIC_WORD * spec.routing_key.split('.').count(),
            (Definition::Binding { spec, .. }, Some("headers")) => HEADER_TO_MATCH * spec.arguments.iter().count(),
            (Definition::Policy { vhost, spec }, _) => match (self.add_policy(vhost, spec), broker.vhost(vhost)) {
                (0, _) => 0,
                (growth, Ok(host)) => growth * (host.queues().len() + host.exchanges().len()),
                (growth, Err(_)) => growth * ExchangeSpec::built_in().count(),
            },
            _ => 0,
        };
        self.bytes += bytes;
    }

    /// Returns by how much the vhost's largest policy grows.
    fn add_policy(&mut self, vhost: &str, spec: &PolicySpec) -> usize {
        let size = |value: &Value| POLICY_KEY * (1 + nested(value)) + BYTE_OF_POLICY * value.to_string().len();
        let size: usize = spec.definition.values().map(size).sum();
        let largest = &mut self.largest_policies.entry(vhost.into()).or_default()[usize::from(spec.operator)];
        let growth = size.saturating_sub(*largest);
        *largest += growth;
        growth
    }

    /// What has been added since the last call.
    pub fn take(&mut self) -> Cost {
        Cost { values: 0, memory: std::mem::take(&mut self.bytes) }
    }
}

fn nested(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len() + items.iter().map(nested).sum::<usize>(),
        Value::Object(fields) => fields.len() + fields.values().map(nested).sum::<usize>(),
        _ => 0,
    }
}

impl Budget {
    pub fn new(broker: &Broker, file_size: usize) -> Self {
        Self {
            values: 0,
            most_values: NESTED_VALUES + file_size / BYTES_FOR_A_VALUE,
            memory: 0,
            most_memory: room(broker),
        }
    }

    pub fn count_values(&mut self, cost: &Cost) -> Result<(), String> {
        self.values += cost.values;
        if self.values > self.most_values {
            return Err(format!("its entries hold more than {} nested values; split it", self.most_values));
        }
        Ok(())
    }

    /// For an entry that the node does not have yet.
    pub fn count_memory(&mut self, cost: &Cost) -> Result<(), String> {
        self.memory += cost.memory as u64;
        if self.memory > self.most_memory { Err(too_large(self.most_memory)) } else { Ok(()) }
    }
}

/// Three quarters of the memory that the process may have, less what it has. The watermark has no say, since
/// operators lower it to hold publishers back.
fn room(broker: &Broker) -> u64 {
    let resources = broker.resources();
    let limits = [resources.memory_total, getrlimit(Resource::As).current, getrlimit(Resource::Data).current];
    let total = limits.into_iter().flatten().min().unwrap_or(u64::MAX);
    (total / 4 * 3).saturating_sub(resources.memory_used.unwrap_or(0)).max(SMALL)
}

fn too_large(room: u64) -> String {
    format!("its definitions would take more than the {:.0} of memory that this node can spare", ByteSize(room))
}

/// For a backup's definitions, which are parsed whole.
pub fn check_room(broker: &Broker, json: &str) -> Result<(), String> {
    let (needed, room) = (NESTED_VALUE * json::count_values(json.as_bytes()), room(broker));
    if needed as u64 > room { Err(too_large(room)) } else { Ok(()) }
}
