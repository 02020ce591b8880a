//! The part of ASN.1's basic encoding that LDAP uses: tags of one byte, and definite lengths (RFC 4511, 5.1).

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const STRING: u8 = 0x04;
pub const ENUMERATED: u8 = 0x0A;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;

/// Set in a length's first byte if that only counts the bytes that follow.
const LONG_FORM: u8 = 0x80;

pub fn element(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    match u8::try_from(content.len()) {
        Ok(short @ ..LONG_FORM) => [&[tag, short][..], content].concat(),
        _ => [&[tag, LONG_FORM | 4][..], &(content.len() as u32).to_be_bytes(), content].concat(),
    }
}

pub fn number(tag: u8, value: u16) -> Vec<u8> {
    // In the fewest bytes that leave the sign's bit clear.
    let bytes = u32::from(value).to_be_bytes();
    element(tag, &bytes[(u32::from(value).leading_zeros() as usize - 1) / 8..])
}

pub fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its reply is not LDAP")
}

fn unsigned(bytes: &[u8]) -> io::Result<usize> {
    let digits = (1..=4).contains(&bytes.len()).then_some(bytes).ok_or_else(malformed)?;
    Ok(digits.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

/// The content of the next message. Its size is taken from `allowance`.
pub async fn read_message(stream: &mut (impl AsyncRead + Unpin), allowance: &mut usize) -> io::Result<Vec<u8>> {
    if stream.read_u8().await? != SEQUENCE {
        return Err(malformed());
    }
    let length = match stream.read_u8().await? {
        short @ ..LONG_FORM => short.into(),
        long => {
            let mut digits = vec![0; usize::from(long - LONG_FORM)];
            stream.read_exact(&mut digits).await?;
            unsigned(&digits)?
        }
    };
    *allowance = allowance.checked_sub(length).ok_or_else(|| io::Error::other("its reply is too large"))?;
    let mut content = vec![0; length];
    stream.read_exact(&mut content).await?;
    Ok(content)
}

/// Elements that follow one another.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn take(&mut self, count: usize) -> io::Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(malformed)
    }

    /// The next element's tag and content.
    pub fn any(&mut self) -> io::Result<(u8, &'a [u8])> {
        let head = self.take(2)?;
        let length = match head[1] {
            short @ ..LONG_FORM => short.into(),
            long => unsigned(self.take(usize::from(long - LONG_FORM))?)?,
        };
        Ok((head[0], self.take(length)?))
    }

    pub fn content(&mut self, tag: u8) -> io::Result<&'a [u8]> {
        let (found, content) = self.any()?;
        if found == tag { Ok(content) } else { Err(malformed()) }
    }

    pub fn number(&mut self, tag: u8) -> io::Result<usize> {
        unsigned(self.content(tag)?)
    }

    pub fn text(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(self.content(STRING)?).into())
    }
}
