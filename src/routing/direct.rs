//! The types `direct` and `fanout`.

use super::router::{Failed, Query, Router, Rule};
use super::targets::Targets;
use crate::journal::Id;
use crate::message::Table;

pub struct Direct<T>(pub foldhash::HashMap<Box<[u8]>, Targets<T>>);

impl<T: Send + Sync> Router<T> for Direct<T> {
    fn rule(&self) -> Rule {
        Rule::Direct
    }

    fn bind(&mut self, id: Id, key: &str, _: &Table, target: T) {
        self.0.entry(key.as_bytes().into()).or_default().insert(id, target);
    }

    fn unbind(&mut self, id: Id, key: &str) {
        let Some(targets) = self.0.get_mut(key.as_bytes()) else { return };
        targets.remove(id);
        if targets.is_empty() {
            self.0.remove(key.as_bytes());
        }
    }

    fn route(&self, query: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), Failed> {
        if let Some(targets) = self.0.get(query.key) {
            targets.visit(visit);
        }
        Ok(())
    }
}

pub struct Fanout<T>(pub Targets<T>);

impl<T: Send + Sync> Router<T> for Fanout<T> {
    fn rule(&self) -> Rule {
        Rule::Fanout
    }

    fn bind(&mut self, id: Id, _: &str, _: &Table, target: T) {
        self.0.insert(id, target);
    }

    fn unbind(&mut self, id: Id, _: &str) {
        self.0.remove(id);
    }

    fn route(&self, _: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), Failed> {
        self.0.visit(visit);
        Ok(())
    }

    fn reads_every_key(&self) -> bool {
        false
    }
}
