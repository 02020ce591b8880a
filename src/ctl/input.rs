//! Arguments and files that several commands read alike.

use std::io::{self, Read};

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use serde_json::{Map, Value};

use super::failure::{Exit, Failure};
use crate::pattern::{Budget, Pattern, PatternError};

#[derive(clap::Args)]
pub struct Name {
    #[arg(value_parser = NonEmpty::new())]
    pub name: String,
}

pub fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

/// An argument such as a policy's definition.
pub fn json_object(text: &str) -> Result<Map<String, Value>, Failure> {
    serde_json::from_str(text)
        .map_err(|error| Exit::Unavailable.because(format!("{text} is not a JSON object: {error}")))
}

/// A regular expression, as the node would match it.
pub struct Matcher {
    pattern: Pattern,
    budget: Budget,
}

impl Matcher {
    const STEPS: u64 = 1_000_000;
    const STEPS_FOR_A_NAME: u64 = 500;

    pub fn new(text: &str) -> Result<Self, Failure> {
        let pattern = Pattern::new(text);
        pattern.check().map_err(Self::refusal)?;
        Ok(Self { pattern, budget: Budget::new(Self::STEPS, Self::STEPS_FOR_A_NAME) })
    }

    pub fn matches(&mut self, name: &str) -> Result<bool, Failure> {
        self.pattern.matches(name, &mut self.budget).map_err(Self::refusal)
    }

    fn refusal(cause: PatternError) -> Failure {
        Exit::Usage.because(format!("the pattern {cause}"))
    }
}

/// A file for the API. One that is larger than the API takes is refused here, where the reason cannot get lost.
pub fn read_upload(from: impl Read, most_mib: usize) -> io::Result<Vec<u8>> {
    let (mut content, most) = (Vec::new(), most_mib << 20);
    if from.take(most as u64 + 1).read_to_end(&mut content)? > most {
        return Err(io::Error::other(format!("it is larger than {most_mib} MiB")));
    }
    Ok(content)
}
