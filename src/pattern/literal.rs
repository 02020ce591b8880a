//! Patterns that only list names, prefixes or suffixes, as most do. They need no engine.

use super::syntax::Token;

/// So many are compared without counting steps.
const FEW: usize = 8;

pub struct Literals(Box<[Literal]>);

struct Literal {
    bytes: Box<[u8]>,
    at_start: bool,
    tail: Tail,
}

#[derive(Clone, Copy, PartialEq)]
enum Tail {
    Anything,
    /// `$`
    Nothing,
    /// `.*$`
    OneLine,
}

impl Literals {
    /// Takes `A|B` and `PREFIX(A|B)SUFFIX`.
    pub fn new(tokens: &[Token]) -> Option<Self> {
        let is_open = |token: &Token| matches!(token, Token::Open("(" | "(?:"));
        let (prefix, branches, suffix) = match tokens.iter().position(is_open) {
            None => (&[][..], tokens, &[][..]),
            Some(open) => {
                let close = open + tokens[open..].iter().position(|token| *token == Token::Close)?;
                (&tokens[..open], &tokens[open + 1..close], &tokens[close + 1..])
            }
        };
        let branches = branches.split(|token| *token == Token::Bar);
        let repeated = branches.clone().count().saturating_mul(prefix.len() + suffix.len());
        // A quantifier next to a parenthesis does not belong to the token before that parenthesis.
        let is_quantifier = |part: &[Token]| matches!(part.first(), Some(Token::Quantifier(_)));
        if repeated > 4 * tokens.len() || is_quantifier(suffix) || branches.clone().any(is_quantifier) {
            return None;
        }
        branches.map(|branch| Literal::new(&[prefix, branch, suffix].concat())).collect::<Option<_>>().map(Self)
    }

    #[inline]
    pub fn are_few(&self) -> bool {
        self.0.len() <= FEW
    }

    /// What a match takes, in steps that last about as long as PCRE2's.
    pub fn steps(&self, name_length: usize) -> usize {
        let searches = self.0.iter().filter(|one| !one.at_start && one.tail != Tail::Nothing).count();
        (self.0.len() / 4 + searches) * (1 + name_length / 128)
    }

    #[inline]
    pub fn matches(&self, name: &[u8]) -> bool {
        self.0.iter().any(|literal| literal.matches(name))
    }
}

impl Literal {
    fn new(tokens: &[Token]) -> Option<Self> {
        let any = [Token::Dot, Token::Quantifier("*".into())];
        let (at_start, tokens) = match tokens {
            [Token::Start, rest @ ..] => (true, rest),
            _ => (false, tokens.strip_prefix(&any).unwrap_or(tokens)),
        };
        let (tail, tokens) = match tokens {
            [rest @ .., Token::End] => {
                rest.strip_suffix(&any).map_or((Tail::Nothing, rest), |rest| (Tail::OneLine, rest))
            }
            _ => (Tail::Anything, tokens.strip_suffix(&any).unwrap_or(tokens)),
        };
        let byte = |token: &Token| if let Token::Byte(byte) = token { Some(*byte) } else { None };
        Some(Self { bytes: tokens.iter().map(byte).collect::<Option<_>>()?, at_start, tail })
    }

    #[inline]
    fn matches(&self, name: &[u8]) -> bool {
        let bytes = &*self.bytes;
        // `$` also matches before a newline that ends the name.
        let line = name.strip_suffix(b"\n").unwrap_or(name);
        let is_one_line = |rest: &[u8]| !rest.strip_suffix(b"\n").unwrap_or(rest).contains(&b'\n');
        match (self.at_start, self.tail) {
            (true, Tail::Anything) => name.starts_with(bytes),
            (true, Tail::Nothing) => name == bytes || line == bytes,
            (true, Tail::OneLine) => name.strip_prefix(bytes).is_some_and(is_one_line),
            (false, Tail::Anything) => memchr::memmem::find(name, bytes).is_some(),
            (false, Tail::Nothing) => name.ends_with(bytes) || line.ends_with(bytes),
            (false, Tail::OneLine) => {
                memchr::memmem::rfind(name, bytes).is_some_and(|at| is_one_line(&name[at + bytes.len()..]))
            }
        }
    }
}
