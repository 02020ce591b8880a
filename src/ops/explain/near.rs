//! How a binding differs from a message, and which bindings differ least.

use serde::Serialize;

use crate::broker::BindingSpec;

const MOST_NEAR_MISSES: usize = 5;
/// What a near miss may cost: one large difference and one small, or a few small ones.
pub const MOST_COST: u32 = 11;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A wildcard where it has no effect.
    Wildcard,
    /// A header that starts with `x-`.
    IgnoredHeader,
    LetterCase,
    OtherType,
    Typo,
    MissingWord,
    ExtraWord,
    OtherWord,
    OtherValue,
    MissingHeader,
}

impl Kind {
    /// A likelier mistake costs less.
    pub fn cost(self) -> u32 {
        match self {
            Self::Wildcard | Self::IgnoredHeader | Self::LetterCase | Self::OtherType => 2,
            Self::Typo => 3,
            Self::MissingWord | Self::ExtraWord | Self::OtherValue => 6,
            Self::OtherWord | Self::MissingHeader => 7,
        }
    }

    pub fn described(self, text: String) -> Difference {
        Difference { kind: self, text }
    }
}

#[derive(Serialize)]
pub struct Difference {
    pub kind: Kind,
    pub text: String,
}

pub fn cost(differences: &[Difference]) -> u32 {
    differences.iter().map(|difference| difference.kind.cost()).sum()
}

pub struct NearMiss {
    pub binding: BindingSpec,
    pub differences: Vec<Difference>,
}

/// The best first.
#[derive(Default)]
pub struct Nearest(pub Vec<NearMiss>);

impl Nearest {
    /// No differences means that the two are too far apart to list any.
    pub fn offer(&mut self, binding: &BindingSpec, differences: Vec<Difference>) {
        fn rank<'a>(binding: &'a BindingSpec, differences: &[Difference]) -> impl Ord + use<'a> {
            (cost(differences), &binding.routing_key, &binding.destination)
        }
        if (1..=MOST_COST).contains(&cost(&differences)) {
            let place =
                self.0.partition_point(|kept| rank(&kept.binding, &kept.differences) <= rank(binding, &differences));
            if place < MOST_NEAR_MISSES {
                self.0.insert(place, NearMiss { binding: binding.clone(), differences });
                self.0.truncate(MOST_NEAR_MISSES);
            }
        }
    }
}

/// A text's letters, in lower case.
pub fn folded(text: &str) -> Vec<char> {
    text.chars().flat_map(char::to_lowercase).collect()
}

/// How two texts that differ are alike, if they are. Both are [`folded`].
pub fn likeness(one: &[char], other: &[char]) -> Option<Kind> {
    let edits = (one.len().max(other.len()) / 3).min(2);
    if one == other { Some(Kind::LetterCase) } else { is_within(edits, one, other).then_some(Kind::Typo) }
}

/// Whether the edit distance, with a swap of neighbours as one edit, is at most `edits`. For so few this takes linear
/// time, where working the distance out would take the square.
fn is_within(edits: usize, one: &[char], other: &[char]) -> bool {
    if one.len().abs_diff(other.len()) > edits {
        return false;
    }
    let same = one.iter().zip(other).take_while(|(a, b)| a == b).count();
    let (one, other) = (&one[same..], &other[same..]);
    let skipping = |these: usize, those: usize| is_within(edits - 1, &one[these..], &other[those..]);
    match (one, other) {
        ([], _) | (_, []) => true,
        _ if edits == 0 => false,
        ([a, b, ..], [c, d, ..]) if (a, b) == (d, c) && skipping(2, 2) => true,
        _ => skipping(1, 1) || skipping(1, 0) || skipping(0, 1),
    }
}
