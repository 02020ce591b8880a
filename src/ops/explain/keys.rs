//! How a routing key differs from a binding's.

use super::near::{Difference, Kind, MOST_COST, folded, likeness};
use crate::routing::Rule;

/// Lining words up takes the square of their number, so keys with more are compared only as a whole.
const MOST_WORDS: usize = 32;

pub struct Key<'a> {
    whole: Word<'a>,
    words: Vec<Word<'a>>,
    rule: Rule,
}

struct Word<'a> {
    text: &'a str,
    letters: Vec<char>,
}

/// The cheapest way to line up the rest of a binding's words with the rest of the key's, by its first move.
#[derive(Clone, Copy, Default)]
struct Move {
    cost: u32,
    mistake: Option<Kind>,
    /// How many words of each it takes.
    takes: (usize, usize),
}

fn words(key: &str) -> Vec<Word<'_>> {
    key.split('.').filter(|_| !key.is_empty()).map(Word::new).collect()
}

impl<'a> Word<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, letters: folded(text) }
    }

    fn is_wildcard(&self) -> bool {
        matches!(self.text, "*" | "#")
    }

    /// `None` if this word of a binding matches that of a key.
    fn mistake(&self, given: &Self) -> Option<Kind> {
        let is_glob = |(start, end)| given.text.strip_prefix(start).is_some_and(|rest: &str| rest.ends_with(end));
        match self.text {
            text if text == given.text || text == "*" => None,
            text if text.split_once(['*', '#']).is_some_and(is_glob) => Some(Kind::Wildcard),
            _ => Some(likeness(&self.letters, &given.letters).unwrap_or(Kind::OtherWord)),
        }
    }
}

impl<'a> Key<'a> {
    pub fn new(text: &'a str, rule: Rule) -> Self {
        Self { whole: Word::new(text), words: words(text), rule }
    }

    /// None if they are far apart.
    pub fn differences(&self, binding: &str) -> Vec<Difference> {
        let wanted = words(binding);
        let is_long = wanted.len().max(self.words.len()) > MOST_WORDS;
        if let Some(mut differences) = (!is_long).then(|| self.by_words(&wanted)).flatten() {
            let has_wildcard = |words: &[Word<'_>]| words.iter().any(Word::is_wildcard);
            if self.rule == Rule::Direct && has_wildcard(&wanted) && !has_wildcard(&self.words) {
                differences
                    .insert(0, Kind::Wildcard.described("* and # are wildcards only in a topic exchange".into()));
            }
            differences
        } else if is_long || wanted.len() != self.words.len() {
            // The mistake may be in a dot.
            let mistake = likeness(&folded(binding), &self.whole.letters);
            Vec::from_iter(mistake.map(|mistake| self.describe(mistake, binding, self.whole.text)))
        } else {
            Vec::new()
        }
    }

    fn by_words(&self, wanted: &[Word<'_>]) -> Option<Vec<Difference>> {
        let width = self.words.len() + 1;
        let moves = Some(self.line_up(wanted)).filter(|moves| moves[0].cost <= MOST_COST)?;
        let (mut differences, mut at) = (Vec::new(), (0, 0));
        // Any two short keys are one word apart, so they must also have a word in common.
        let mut are_related = wanted.iter().all(Word::is_wildcard);
        while at != (wanted.len(), self.words.len()) {
            let Move { mistake, takes, .. } = moves[at.0 * width + at.1];
            let [theirs, ours] = [wanted.get(at.0), self.words.get(at.1)].map(|word| word.map_or("", |word| word.text));
            are_related |= takes == (1, 1) && theirs != "*" && mistake != Some(Kind::OtherWord);
            differences.extend(mistake.map(|mistake| self.describe(mistake, theirs, ours)));
            at = (at.0 + takes.0, at.1 + takes.1);
        }
        are_related.then_some(differences)
    }

    /// A row for each word of the binding and its end, with a move for each word of the key and its end.
    fn line_up(&self, wanted: &[Word<'_>]) -> Vec<Move> {
        let width = self.words.len() + 1;
        let mut moves = vec![Move::default(); (wanted.len() + 1) * width];
        for at in (0..moves.len() - 1).rev() {
            let by = |mistake: Option<Kind>, takes: (usize, usize)| {
                let cost = mistake.map_or(0, Kind::cost) + moves[at + takes.0 * width + takes.1].cost;
                Move { cost, mistake, takes }
            };
            let cheaper = |one: Move, other: Move| if other.cost < one.cost { other } else { one };
            let (missing, extra) = (|| by(Some(Kind::MissingWord), (1, 0)), || by(Some(Kind::ExtraWord), (0, 1)));
            moves[at] = match (wanted.get(at / width), self.words.get(at % width)) {
                (Some(Word { text: "#", .. }), None) => by(None, (1, 0)),
                (Some(Word { text: "#", .. }), Some(_)) => cheaper(by(None, (1, 0)), by(None, (0, 1))),
                (Some(theirs), Some(ours)) => cheaper(by(theirs.mistake(ours), (1, 1)), cheaper(missing(), extra())),
                (Some(_), None) => missing(),
                (None, _) => extra(),
            };
        }
        moves
    }

    fn describe(&self, mistake: Kind, wanted: &str, given: &str) -> Difference {
        mistake.described(match mistake {
            Kind::Wildcard if self.rule == Rule::Direct => format!("'{wanted}' is no pattern in a direct exchange"),
            Kind::Wildcard => format!("a wildcard must be a whole word, so '{wanted}' does not match '{given}'"),
            Kind::LetterCase => format!("'{given}' and '{wanted}' differ in letter case"),
            Kind::Typo => format!("'{given}' may be a typo for '{wanted}'"),
            Kind::MissingWord => format!("the key has a word too few: none for '{wanted}'"),
            Kind::ExtraWord => format!("the key has a word too many: '{given}'"),
            _ => format!("the key has '{given}' in place of '{wanted}'"),
        })
    }
}
