//! Arguments and files that several commands read alike.

use std::io::{self, Read};

use serde_json::{Map, Value};

use super::failure::{Exit, Failure};

pub fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

/// An argument such as a policy's definition.
pub fn json_object(text: &str) -> Result<Map<String, Value>, Failure> {
    serde_json::from_str(text)
        .map_err(|error| Exit::Unavailable.because(format!("{text} is not a JSON object: {error}")))
}

/// A file for the API. One that is larger than the API takes is refused here, where the reason cannot get lost.
pub fn read_upload(from: impl Read, most_mib: usize) -> io::Result<Vec<u8>> {
    let (mut content, most) = (Vec::new(), most_mib << 20);
    if from.take(most as u64 + 1).read_to_end(&mut content)? > most {
        return Err(io::Error::other(format!("it is larger than {most_mib} MiB")));
    }
    Ok(content)
}
