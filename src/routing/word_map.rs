//! The children of a node in the topic trie, by their words.

/// Up to this many, comparing each word is as quick as hashing one.
const MOST_LISTED: usize = 6;

/// Most nodes have one child, for which a hash table would allocate room for four.
pub enum WordMap<V> {
    List(Vec<(Box<[u8]>, V)>),
    #[allow(clippy::box_collection, reason = "every node would pay for the larger variant")]
    Table(Box<foldhash::HashMap<Box<[u8]>, V>>),
}

impl<V> Default for WordMap<V> {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl<V: Default> WordMap<V> {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::List(list) => list.is_empty(),
            Self::Table(table) => table.is_empty(),
        }
    }

    #[inline]
    pub fn get(&self, word: &[u8]) -> Option<&V> {
        match self {
            Self::List(list) => list.iter().find(|(other, _)| **other == *word).map(|(_, value)| value),
            Self::Table(table) => table.get(word),
        }
    }

    pub fn get_or_insert_default(&mut self, word: &[u8]) -> &mut V {
        if let Self::List(list) = self
            && list.len() == MOST_LISTED
            && list.iter().all(|(other, _)| **other != *word)
        {
            *self = Self::Table(Box::new(list.drain(..).collect()));
        }
        match self {
            Self::List(list) => {
                let index = list.iter().position(|(other, _)| **other == *word).unwrap_or(list.len());
                if index == list.len() {
                    list.reserve_exact(1);
                    list.push((word.into(), V::default()));
                }
                &mut list[index].1
            }
            Self::Table(table) => table.entry(word.into()).or_default(),
        }
    }

    /// Lets `change` change the word's value, and removes that if it returns true.
    pub fn remove_if(&mut self, word: &[u8], mut change: impl FnMut(&mut V) -> bool) {
        match self {
            Self::List(list) => list.retain_mut(|(other, value)| **other != *word || !change(value)),
            Self::Table(table) => {
                if table.get_mut(word).is_some_and(change) {
                    table.remove(word);
                }
            }
        }
    }
}
