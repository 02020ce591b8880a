//! The faults and warnings that an import finds, and their places in the file.

use std::fmt::{self, Display};

use crate::text::Printable;

/// How many faults, and how many warnings, are listed. Any more are counted.
const MAX_LISTED: usize = 10_000;
/// In bytes. A fault may quote a value of any length.
const MAX_LENGTH: usize = 2000;

/// One entry of one section.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Of its first byte.
    pub offset: usize,
    pub section: &'static str,
    pub index: Option<usize>,
}

#[derive(Default)]
pub struct Findings {
    /// Any of these stops the import.
    pub faults: Remarks,
    /// What the import goes on without.
    pub warnings: Remarks,
}

#[derive(Default)]
pub struct Remarks {
    listed: Vec<(Place, String)>,
    unlisted: usize,
}

impl Remarks {
    pub fn add(&mut self, place: Place, text: impl Display) {
        if self.listed.len() < MAX_LISTED {
            let text = text.to_string();
            let start = &text[..text.floor_char_boundary(MAX_LENGTH)];
            self.listed
                .push((place, format!("{}{}", Printable(start), if start.len() < text.len() { "..." } else { "" })));
        } else {
            self.unlisted += 1;
        }
    }

    pub fn count(&self) -> usize {
        self.listed.len() + self.unlisted
    }

    /// One line each, in the order of the `file` that they are about. If that is empty, they name no place.
    pub fn into_lines(mut self, file: &[u8]) -> Vec<String> {
        self.listed.sort_by_key(|&(place, _)| place);
        let mut line_ends = memchr::memchr_iter(b'\n', file).peekable();
        let mut line = 1;
        let listed = self.listed.into_iter().map(|(place, text)| {
            if file.is_empty() {
                return text;
            }
            line += std::iter::from_fn(|| line_ends.next_if(|&end| end < place.offset)).count();
            format!("line {line}, {place}: {text}")
        });
        listed.chain((self.unlisted > 0).then(|| format!("and {} more", self.unlisted))).collect()
    }
}

impl Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.section)?;
        self.index.map_or(Ok(()), |index| write!(out, "[{index}]"))
    }
}
