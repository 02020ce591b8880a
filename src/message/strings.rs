//! AMQP's short and long strings, which properties, field tables and frames are made of.

/// Writes a short string. Callers keep to 255 bytes; a longer one is cut so that the frame stays readable.
#[inline]
pub(crate) fn put_short(out: &mut Vec<u8>, bytes: &[u8]) {
    let bytes = &bytes[..bytes.len().min(255)];
    out.push(bytes.len() as u8);
    out.extend_from_slice(bytes);
}

/// Writes whatever `content` adds, after its length as four bytes.
pub(crate) fn put_long(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    let at = out.len();
    out.extend_from_slice(&[0; 4]);
    content(out);
    let length = (out.len() - at - 4) as u32;
    out[at..at + 4].copy_from_slice(&length.to_be_bytes());
}

/// A parser's result. Callers know what they were reading, so the error needs no detail.
pub(crate) type Parsed<'a, T> = nom::IResult<&'a [u8], T, ()>;

#[inline]
pub(crate) fn short(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (input, length) = nom::number::complete::u8(input)?;
    take(input, length.into())
}

#[inline]
pub(crate) fn long(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (input, length) = nom::number::complete::be_u32(input)?;
    take(input, length as usize)
}

#[inline]
pub(super) fn take(input: &[u8], length: usize) -> Parsed<'_, &[u8]> {
    input.split_at_checked(length).map(|(taken, rest)| (rest, taken)).ok_or(nom::Err::Error(()))
}
