//! STOMP's frames, to and from bytes. However a frame is cut up on its way, each byte is looked at once or twice.

use bytes::{Buf, Bytes, BytesMut};
use memchr::{memchr, memchr2};

/// In bytes, of the command and the headers together.
pub const MAX_HEAD: usize = 64 * 1024;
pub const MAX_HEADERS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    pub command: Bytes,
    /// Of a repeated header, only the first.
    pub headers: Vec<(Bytes, Bytes)>,
    pub body: Bytes,
}

impl Frame {
    pub fn get(&self, name: &str) -> Option<&Bytes> {
        self.headers.iter().find_map(|(key, value)| (key == name).then_some(value))
    }

    /// Without its punctuation.
    pub fn size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.command.len() + headers + self.body.len()
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FrameError {
    #[error("the command and headers are larger than {MAX_HEAD} bytes")]
    HeadTooLarge,
    #[error("the frame has more than {MAX_HEADERS} headers")]
    TooManyHeaders,
    #[error("the body is larger than configured max size {0}")]
    BodyTooLarge(usize),
    #[error("the frame ends before the blank line that follows its headers")]
    EarlyEnd,
    #[error("a header has no colon, or no name before it")]
    BadHeader,
    #[error(r"a backslash in a header is not one of \n, \r, \c and \\")]
    BadEscape,
    #[error("content-length is not a number of bytes")]
    BadLength,
    #[error("no NUL follows the {0} bytes that content-length announced")]
    NoEnd(usize),
}

#[derive(Default)]
pub struct Decoder {
    /// Whether headers are escaped, as they are from version 1.1 on.
    pub escapes: bool,
    pub max_body: usize,
    input: BytesMut,
    /// How much of the input is known not to hold the end of the head or the body.
    searched: usize,
    /// A frame that waits for its body, and the length that it announced.
    head: Option<(Frame, Option<usize>)>,
}

impl Decoder {
    pub fn new(escapes: bool, max_body: usize) -> Self {
        Self { escapes, max_body, ..Self::default() }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// `None` until all of a frame has come. After an error the rest of the input has no meaning.
    pub fn take_frame(&mut self) -> Result<Option<Frame>, FrameError> {
        if self.head.is_none() {
            let Some(head) = self.take_head()? else { return Ok(None) };
            let frame = parse_head(head, self.escapes)?;
            // In other frames it announces no body: an ACK may repeat the headers of its message.
            let has_body = ["SEND", "MESSAGE", "ERROR", "CONNECT"].iter().any(|&command| frame.command == command);
            let length = frame.get("content-length").filter(|_| has_body).map(|digits| length(digits)).transpose()?;
            self.head = Some((frame, length));
        }
        let announced = self.head.as_ref().and_then(|&(_, length)| length);
        let end = announced.or_else(|| Some(self.searched + memchr(0, &self.input[self.searched..])?));
        let size = end.unwrap_or(self.input.len());
        if size > self.max_body {
            return Err(FrameError::BodyTooLarge(self.max_body));
        }
        match self.input.get(size) {
            Some(0) => self.searched = 0,
            Some(_) => return Err(FrameError::NoEnd(size)),
            None => {
                self.searched = self.input.len();
                return Ok(None);
            }
        }
        let body = self.input.split_to(size).freeze();
        self.input.advance(1);
        Ok(self.head.take().map(|(frame, _)| Frame { body, ..frame }))
    }

    /// With the blank line that ends it.
    fn take_head(&mut self) -> Result<Option<Bytes>, FrameError> {
        // Between frames, line ends are heartbeats, and some clients end a frame twice.
        self.input.advance(self.input.iter().take_while(|byte| b"\r\n\0".contains(byte)).count());
        if self.input.is_empty() {
            // An idle connection keeps no buffer.
            self.input = BytesMut::new();
        }
        let window = &self.input[..self.input.len().min(MAX_HEAD)];
        while let Some(found) = memchr2(b'\n', 0, &window[self.searched..]) {
            self.searched += found + 1;
            match &window[..self.searched] {
                [.., 0] => return Err(FrameError::EarlyEnd),
                [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'] => {
                    return Ok(Some(self.input.split_to(std::mem::take(&mut self.searched)).freeze()));
                }
                _ => {}
            }
        }
        self.searched = window.len();
        if self.searched == MAX_HEAD { Err(FrameError::HeadTooLarge) } else { Ok(None) }
    }
}

fn parse_head(head: Bytes, escapes: bool) -> Result<Frame, FrameError> {
    let lines = head.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    let mut lines = lines.take_while(|line| !line.is_empty());
    let mut frame = Frame { command: head.slice_ref(lines.next().unwrap_or_default()), ..Frame::default() };
    // CONNECT stays as 1.0 has it, since no version has been agreed yet.
    let escapes = escapes && frame.command != "CONNECT";
    let text = |part| if escapes && memchr(b'\\', part).is_some() { unescape(part) } else { Ok(head.slice_ref(part)) };
    for (index, line) in lines.enumerate() {
        if index == MAX_HEADERS {
            return Err(FrameError::TooManyHeaders);
        }
        let colon = memchr(b':', line).filter(|&at| at > 0).ok_or(FrameError::BadHeader)?;
        let (name, value) = (text(&line[..colon])?, text(&line[colon + 1..])?);
        if frame.headers.iter().all(|(earlier, _)| *earlier != name) {
            frame.headers.push((name, value));
        }
    }
    Ok(frame)
}

fn unescape(text: &[u8]) -> Result<Bytes, FrameError> {
    let (mut bytes, mut plain) = (text.iter(), Vec::with_capacity(text.len()));
    while let Some(&byte) = bytes.next() {
        plain.push(match (byte == b'\\').then(|| bytes.next()) {
            None | Some(Some(b'\\')) => byte,
            Some(Some(b'n')) => b'\n',
            Some(Some(b'r')) => b'\r',
            Some(Some(b'c')) => b':',
            Some(_) => return Err(FrameError::BadEscape),
        });
    }
    Ok(plain.into())
}

fn length(digits: &[u8]) -> Result<usize, FrameError> {
    str::from_utf8(digits).ok().and_then(|digits| digits.trim().parse().ok()).ok_or(FrameError::BadLength)
}

/// Writes one frame, a part at a time.
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    escapes: bool,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>, command: &str, escapes: bool) -> Self {
        out.extend_from_slice(command.as_bytes());
        out.push(b'\n');
        Self { out, escapes }
    }

    pub fn header(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.text(name.as_ref(), true);
        self.out.push(b':');
        self.text(value.as_ref(), self.escapes);
        self.out.push(b'\n');
        self
    }

    /// In no version can text end its header or its frame.
    fn text(&mut self, text: &[u8], escapes: bool) {
        for &byte in text {
            match byte {
                b'\n' => self.out.extend_from_slice(br"\n"),
                b'\r' => self.out.extend_from_slice(br"\r"),
                b':' if escapes => self.out.extend_from_slice(br"\c"),
                b'\\' if escapes => self.out.extend_from_slice(br"\\"),
                0 => self.out.extend_from_slice("\u{fffd}".as_bytes()),
                _ => self.out.push(byte),
            }
        }
    }

    pub fn body(&mut self, body: &[u8]) {
        if !body.is_empty() {
            self.header("content-length", body.len().to_string());
        }
        self.out.reserve(body.len() + 3);
        [b"\n", body, b"\0\n"].into_iter().for_each(|part| self.out.extend_from_slice(part));
    }
}
