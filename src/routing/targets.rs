//! The bindings that share one key or pattern.

use std::collections::BTreeMap;

use crate::journal::Id;

/// A longer list would make unbinding slow.
const MOST_LISTED: usize = 64;

/// In order of id. Most keys have one binding, for which a tree would allocate room for eleven.
pub enum Targets<T> {
    List(Vec<(Id, T)>),
    #[allow(clippy::box_collection, reason = "every key would pay for the larger variant")]
    Tree(Box<BTreeMap<Id, T>>),
}

impl<T> Default for Targets<T> {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl<T> Targets<T> {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::List(list) => list.is_empty(),
            Self::Tree(tree) => tree.is_empty(),
        }
    }

    pub fn insert(&mut self, id: Id, target: T) {
        match self {
            Self::List(list) => match list.binary_search_by_key(&id, |&(id, _)| id) {
                Ok(index) => list[index].1 = target,
                Err(index) if list.len() < MOST_LISTED => {
                    list.reserve_exact(1);
                    list.insert(index, (id, target));
                }
                Err(_) => *self = Self::Tree(Box::new(list.drain(..).chain([(id, target)]).collect())),
            },
            Self::Tree(tree) => _ = tree.insert(id, target),
        }
    }

    pub fn remove(&mut self, id: Id) {
        match self {
            Self::List(list) => list.retain(|&(other, _)| other != id),
            Self::Tree(tree) => _ = tree.remove(&id),
        }
    }

    #[inline]
    pub fn visit(&self, visit: &mut dyn FnMut((&Id, &T))) {
        match self {
            Self::List(list) => list.iter().for_each(|(id, target)| visit((id, target))),
            Self::Tree(tree) => tree.iter().for_each(visit),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_map_as_a_list_and_as_a_tree() {
        let (mut targets, mut model, mut random) = (Targets::default(), BTreeMap::new(), fastrand::Rng::with_seed(1));
        for step in 0..1000 {
            let id = random.u64(..150);
            if step % 3 == 0 {
                targets.remove(id);
                model.remove(&id);
            } else {
                targets.insert(id, step);
                model.insert(id, step);
            }
            let mut visited = Vec::new();
            targets.visit(&mut |(&id, &step)| visited.push((id, step)));
            assert_eq!((targets.is_empty(), visited), (model.is_empty(), Vec::from_iter(model.clone())));
        }
        assert!(matches!(targets, Targets::Tree(_)));
    }
}
