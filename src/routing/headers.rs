//! Routing by headers. A binding is tested only if the message has a header that could make it match.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use super::{Failed, Query, Router, Rule};
use crate::exception::{Exception, ReplyCode};
use crate::journal::Id;
use crate::message::{RawValue, Table, Value};

struct Binding<T> {
    all: bool,
    fields: Vec<(Vec<u8>, Value)>,
    /// Where it stands in the index.
    clues: Vec<u64>,
    target: T,
}

pub struct Headers<T> {
    bindings: BTreeMap<Id, Binding<T>>,
    /// Bindings by the hash of a field that they want: any one for `all`, each one for `any`.
    index: foldhash::HashMap<u64, BTreeSet<Id>>,
}

/// The clue of a binding that wants nothing, and so matches everything.
const ALWAYS: u64 = 0;

impl<T> Default for Headers<T> {
    fn default() -> Self {
        Self { bindings: BTreeMap::new(), index: Default::default() }
    }
}

/// Whether all fields must match, and whether those that start with `x-` count.
fn mode(arguments: &Table) -> Result<(bool, bool), Exception> {
    let Some(value) = arguments.get("x-match") else { return Ok((true, false)) };
    let invalid = |text: String| Err(ReplyCode::PreconditionFailed.because(text));
    match value.as_bytes() {
        Some(b"all") => Ok((true, false)),
        Some(b"any") => Ok((false, false)),
        Some(b"all-with-x") => Ok((true, true)),
        Some(b"any-with-x") => Ok((false, true)),
        Some(_) => invalid(format!(
            "Invalid x-match field value <<\"{value}\">>; expected all, any, all-with-x, or any-with-x"
        )),
        None => invalid(format!("Invalid x-match field type {} (value {value}); expected longstr", value.type_name())),
    }
}

/// The fields that a binding wants, and whether it wants all of them or any.
pub fn demands(arguments: &Table) -> (bool, impl Iterator<Item = (&[u8], &Value)>) {
    let (all, with_x) = mode(arguments).unwrap_or((true, false));
    (all, arguments.iter().filter(move |&(name, _)| name != b"x-match" && (with_x || !name.starts_with(b"x-"))))
}

impl<T> Headers<T> {
    /// Strings and integers are indexed by value, and anything else by its name alone.
    fn clue(&self, name: &[u8], string: Option<&[u8]>, integer: Option<i64>) -> u64 {
        self.index.hasher().hash_one((name, string, integer))
    }
}

impl<T> Binding<T> {
    /// `headers` are sorted by name.
    fn matches(&self, headers: &[(&[u8], RawValue<'_>)]) -> bool {
        let has = |(name, wanted): &(Vec<u8>, Value)| {
            let found = headers.binary_search_by_key(&&name[..], |&(name, _)| name);
            found.is_ok_and(|index| *wanted == Value::Void || headers[index].1.equivalent(wanted))
        };
        if self.all { self.fields.iter().all(has) } else { self.fields.iter().any(has) }
    }
}

impl<T: Send + Sync> Router<T> for Headers<T> {
    fn rule(&self) -> Rule {
        Rule::Headers
    }

    fn check(&self, _: &str, arguments: &Table) -> Result<(), Exception> {
        mode(arguments).map(drop)
    }

    fn bind(&mut self, id: Id, _: &str, arguments: &Table, target: T) {
        let (all, fields) = demands(arguments);
        let fields: Vec<_> = fields.map(|(name, value)| (name.to_vec(), value.clone())).collect();
        let clues = fields.iter().map(|(name, value)| self.clue(name, value.as_bytes(), value.as_integer()));
        let rarest = || clues.clone().min_by_key(|clue| self.index.get(clue).map_or(0, BTreeSet::len));
        let clues = if all { vec![rarest().unwrap_or(ALWAYS)] } else { clues.collect() };
        clues.iter().for_each(|&clue| _ = self.index.entry(clue).or_default().insert(id));
        self.bindings.insert(id, Binding { all, fields, clues, target });
    }

    fn unbind(&mut self, id: Id, _: &str) {
        for clue in self.bindings.remove(&id).into_iter().flat_map(|binding| binding.clues) {
            if self.index.get_mut(&clue).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.index.remove(&clue);
            }
        }
    }

    fn route(&self, query: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), Failed> {
        // Each name and each binding is looked at once, or a message with many headers would cost their square.
        let mut headers: Vec<_> = query.headers.iter().collect();
        headers.sort_by_key(|&(name, _)| name);
        headers.dedup_by_key(|&mut (name, _)| name);
        let clues = headers.iter().flat_map(|&(name, value)| {
            let (string, integer) = (value.as_string(), value.as_integer());
            let by_value = (string.is_some() || integer.is_some()).then(|| self.clue(name, string, integer));
            by_value.into_iter().chain([self.clue(name, None, None)])
        });
        let mut candidates: Vec<_> = clues.chain([ALWAYS]).filter_map(|clue| self.index.get(&clue)).flatten().collect();
        candidates.sort_unstable();
        candidates.dedup();
        let candidates = candidates.into_iter().filter_map(|id| self.bindings.get_key_value(id));
        candidates.filter(|(_, one)| one.matches(&headers)).for_each(|(id, one)| visit((id, &one.target)));
        Ok(())
    }

    fn reads_every_key(&self) -> bool {
        false
    }

    fn follows_key(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn fields(random: &mut Rng) -> Table {
        let values =
            [Value::Void, Value::Bool(true), Value::I8(1), Value::I64(1), Value::U16(2), Value::F32(1.0), "1".into()];
        let field = |_| (["a", "b", "c", "x-a"][random.usize(..4)], values[random.usize(..values.len())].clone());
        (0..4).map(field).collect::<Vec<_>>().into_iter().take(random.usize(..5)).collect()
    }

    fn matches(arguments: &Table, headers: &Table) -> bool {
        let mode = arguments.get("x-match").and_then(Value::as_str).unwrap_or("all");
        let counts = |name: &[u8]| name != b"x-match" && (mode.ends_with("-x") || !name.starts_with(b"x-"));
        let mut met = arguments.iter().filter(|(name, _)| counts(name)).map(|(name, wanted)| {
            let value = headers.get(str::from_utf8(name).unwrap());
            value.is_some_and(|value| *wanted == Value::Void || value.equivalent(wanted))
        });
        if mode.starts_with("all") { met.all(|met| met) } else { met.any(|met| met) }
    }

    #[test]
    fn it_visits_once_each_binding_that_a_naive_matcher_finds() {
        for seed in 0..200 {
            let (mut random, mut router, mut bindings) = (Rng::with_seed(seed), Headers::default(), BTreeMap::new());
            for id in 0..40 {
                let mut arguments = fields(&mut random);
                if let Some(&mode) = ["all", "any", "all-with-x", "any-with-x"].get(random.usize(..5)) {
                    arguments.insert("x-match", mode.into());
                }
                router.bind(id, "", &arguments, id);
                bindings.insert(id, arguments);
                let gone = random.u64(..80);
                router.unbind(gone, "");
                bindings.remove(&gone);

                let (headers, mut visited) = (fields(&mut random), Vec::new());
                let mut buffer = Vec::new();
                let query = Query { headers: headers.to_raw(&mut buffer), ..Query::default() };
                router.route(&query, &mut |(&id, _)| visited.push(id)).unwrap();
                visited.sort_unstable();
                let expected = bindings.iter().filter(|(_, arguments)| matches(arguments, &headers));
                assert_eq!(visited, expected.map(|(&id, _)| id).collect::<Vec<_>>(), "seed {seed}: {headers:?}");
            }
            bindings.keys().for_each(|&id| router.unbind(id, ""));
            assert!(router.index.is_empty(), "seed {seed}");
        }
    }
}
