//! The patterns of `LIKE`, in which `%` is any number of characters and `_` is one. Matching never backtracks.

use std::collections::BTreeMap;

#[derive(Debug)]
pub enum Like {
    Exact(String),
    /// The only wildcard is one `%`.
    Ends {
        prefix: String,
        suffix: String,
    },
    General(Automaton),
}

#[derive(Clone, Copy, PartialEq)]
enum Element {
    Character(char),
    AnyOne,
    AnyNumber,
}

impl Like {
    pub fn new(pattern: &str, escape: Option<char>) -> Result<Self, String> {
        let (mut elements, mut characters) = (Vec::new(), pattern.chars());
        while let Some(character) = characters.next() {
            let element = match character {
                _ if Some(character) == escape => {
                    Element::Character(characters.next().ok_or("a pattern ends with its escape character")?)
                }
                '%' => Element::AnyNumber,
                '_' => Element::AnyOne,
                _ => Element::Character(character),
            };
            if matches!(element, Element::Character(character) if character.is_ascii_control()) {
                return Err("a pattern has a control character".into());
            }
            elements.push(element);
        }
        let plain = |element: &Element| if let Element::Character(plain) = element { Some(*plain) } else { None };
        let parts = elements.split(|element| *element == Element::AnyNumber);
        let parts = parts.map(|part| part.iter().map(plain).collect()).collect::<Option<Vec<String>>>();
        Ok(match parts.as_deref() {
            Some([all]) => Self::Exact(all.clone()),
            Some([prefix, suffix]) => Self::Ends { prefix: prefix.clone(), suffix: suffix.clone() },
            _ => Self::General(Automaton::new(&elements)),
        })
    }

    /// `None` if it would have to count the characters of bytes that are not UTF-8.
    pub fn matches(&self, text: &[u8]) -> Option<bool> {
        Some(match self {
            Self::Exact(all) => text == all.as_bytes(),
            Self::Ends { prefix, suffix } => {
                text.strip_prefix(prefix.as_bytes()).is_some_and(|rest| rest.ends_with(suffix.as_bytes()))
            }
            Self::General(automaton) => automaton.matches(str::from_utf8(text).ok()?),
        })
    }
}

/// The Shift-And algorithm, which follows every way of matching at once. In state `n`, the pattern's first `n`
/// characters and `_` have been matched. A set of states has a bit for each, so a character of text takes one step for
/// each 64 of the pattern.
#[derive(Debug, Default)]
pub struct Automaton {
    /// The states that a character leads on from, as the indexes and bits of the words that have any.
    by_character: BTreeMap<char, Vec<(usize, u64)>>,
    /// The states that any character leads on from, and those that any character may stay in.
    by_any: Vec<u64>,
    staying: Vec<u64>,
    last: usize,
}

/// A state's word in a set, and its bit there.
fn place(state: usize) -> (usize, u64) {
    (state / 64, 1 << (state % 64))
}

impl Automaton {
    fn new(elements: &[Element]) -> Self {
        let words = elements.len() / 64 + 1;
        let mut new = Self { by_any: vec![0; words], staying: vec![0; words], ..Self::default() };
        for &element in elements {
            let (word, bit) = place(new.last);
            match element {
                Element::AnyNumber => new.staying[word] |= bit,
                Element::AnyOne => new.by_any[word] |= bit,
                Element::Character(character) => {
                    let states = new.by_character.entry(character).or_default();
                    match states.last_mut() {
                        Some((index, bits)) if *index == word => *bits |= bit,
                        _ => states.push((word, bit)),
                    }
                }
            }
            new.last += usize::from(element != Element::AnyNumber);
        }
        new
    }

    fn matches(&self, text: &str) -> bool {
        let mut states = vec![0; self.staying.len()];
        states[0] = 1;
        for character in text.chars() {
            let mut own = self.by_character.get(&character).into_iter().flatten().peekable();
            let (mut carry, mut alive) = (0, 0);
            for (index, word) in states.iter_mut().enumerate() {
                let by_own = own.next_if(|(its, _)| *its == index).map_or(0, |&(_, bits)| bits);
                let moving = *word & (self.by_any[index] | by_own);
                *word = (*word & self.staying[index]) | (moving << 1) | carry;
                carry = moving >> 63;
                alive |= *word;
            }
            if alive == 0 {
                return false;
            }
        }
        let (word, bit) = place(self.last);
        states[word] & bit != 0
    }
}
