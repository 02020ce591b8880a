//! Frames, their keys, and the codes of responses.

use std::fmt;

use super::field::Field;

/// The keys that the broker sends unasked. [`Request`](super::Request) has the others.
pub mod key {
    pub const PUBLISH_CONFIRM: u16 = 0x03;
    pub const PUBLISH_ERROR: u16 = 0x04;
    pub const DELIVER: u16 = 0x08;
    pub const METADATA_UPDATE: u16 = 0x10;
    pub const TUNE: u16 = 0x14;
    pub const CLOSE: u16 = 0x16;
    pub const HEARTBEAT: u16 = 0x17;
    pub const CONSUMER_UPDATE: u16 = 0x1a;
    /// A response has the key of its request, with this bit.
    pub const RESPONSE: u16 = 0x8000;
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub struct Code(pub u16);

macro_rules! codes {
    ($($name:ident = $number:literal,)*) => {
        impl Code {
            $(pub const $name: Self = Self($number);)*
        }

        impl fmt::Display for Code {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($number => out.write_str(stringify!($name)),)*
                    other => write!(out, "code {other}"),
                }
            }
        }
    };
}

codes! {
    OK = 0x01,
    STREAM_DOES_NOT_EXIST = 0x02,
    SUBSCRIPTION_ID_ALREADY_EXISTS = 0x03,
    SUBSCRIPTION_ID_DOES_NOT_EXIST = 0x04,
    STREAM_ALREADY_EXISTS = 0x05,
    STREAM_NOT_AVAILABLE = 0x06,
    SASL_MECHANISM_NOT_SUPPORTED = 0x07,
    AUTHENTICATION_FAILURE = 0x08,
    SASL_ERROR = 0x09,
    AUTHENTICATION_FAILURE_LOOPBACK = 0x0b,
    VIRTUAL_HOST_ACCESS_FAILURE = 0x0c,
    UNKNOWN_FRAME = 0x0d,
    FRAME_TOO_LARGE = 0x0e,
    INTERNAL_ERROR = 0x0f,
    ACCESS_REFUSED = 0x10,
    PRECONDITION_FAILED = 0x11,
    PUBLISHER_DOES_NOT_EXIST = 0x12,
    NO_OFFSET = 0x13,
    SASL_CANNOT_CHANGE_MECHANISM = 0x14,
    SASL_CANNOT_CHANGE_USERNAME = 0x15,
}

impl Field<'_> for Code {
    fn take(input: &mut &[u8]) -> Option<Self> {
        u16::take(input).map(Self)
    }

    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("a frame of {size} bytes is larger than the limit of {most}")]
    TooLarge { size: u32, most: u32 },
    #[error("a frame is too short for its key and version")]
    TooShort,
    #[error("unknown frame with key {key:#06x} and version {version}")]
    Unknown { key: u16, version: u16 },
    #[error("the fields of a frame with key {0:#06x} are malformed")]
    Fields(u16),
}

impl Malformed {
    pub fn code(self) -> Code {
        if let Self::TooLarge { .. } = self { Code::FRAME_TOO_LARGE } else { Code::UNKNOWN_FRAME }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub key: u16,
    pub version: u16,
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// `None` until all of it has come. `most` does not count the four bytes of the size.
    #[inline]
    pub fn decode(mut input: &'a [u8], most: u32) -> Result<Option<Self>, Malformed> {
        let Some(size) = u32::take(&mut input) else { return Ok(None) };
        if size > most {
            return Err(Malformed::TooLarge { size, most });
        }
        let Some(mut body) = input.get(..size as usize) else { return Ok(None) };
        let (key, version) = Field::take(&mut body).ok_or(Malformed::TooShort)?;
        Ok(Some(Self { key, version, body }))
    }

    /// The least size that a frame with this start can have.
    pub fn least_size(mut start: &[u8]) -> usize {
        4 + u32::take(&mut start).unwrap_or(0) as usize
    }

    pub fn size(&self) -> usize {
        8 + self.body.len()
    }

    /// The first of its fields.
    pub fn fields<T: Field<'a>>(&self) -> Result<T, Malformed> {
        T::take(&mut &*self.body).ok_or(Malformed::Fields(self.key))
    }
}

/// `more` is the size of what the caller appends to the frame.
pub(super) fn put_start(out: &mut Vec<u8>, (key, version): (u16, u16), more: usize, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    (0u32, key, version).put(out);
    write(out);
    let size = (out.len() - start - 4 + more) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

pub fn put_frame<'a>(out: &mut Vec<u8>, key: u16, fields: impl Field<'a>) {
    put_start(out, (key, 1), 0, |out| fields.put(out));
}

/// `request` is its key and its correlation id.
pub fn put_response<'a>(out: &mut Vec<u8>, request: (u16, u32), code: Code, fields: impl Field<'a>) {
    put_frame(out, request.0 | key::RESPONSE, (request.1, code, fields));
}
