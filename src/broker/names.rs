//! Names for what clients declare without one.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::exception::{Exception, ReplyCode};

/// A name that nobody can guess, such as `amq.gen-JzTY20BRgKO-HjmUJj0wLg`.
pub fn generated_name(prefix: &str) -> Result<String, Exception> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| ReplyCode::InternalError.because(error))?;
    Ok(format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(random)))
}
