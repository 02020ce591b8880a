//! The frames that wait for the socket.

use std::collections::VecDeque;

use super::frame::Writer;
use super::refusal::Refusal;

pub const VERSIONS: &str = "1.0,1.1,1.2";
/// Small frames are gathered into writes of about this size.
const CHUNK: usize = 64 * 1024;

#[derive(Default)]
pub struct Output {
    pub escapes: bool,
    /// Whether each frame is a write of its own, which is how a WebSocket's clients expect their messages.
    separate: bool,
    /// Each holds whole frames.
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first has been written.
    written: usize,
    len: usize,
}

impl Output {
    pub fn new(separate: bool) -> Self {
        Self { separate, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn front(&self) -> Option<&[u8]> {
        Some(&self.chunks.front()?[self.written..])
    }

    pub fn advance(&mut self, bytes: usize) {
        (self.written, self.len) = (self.written + bytes, self.len - bytes);
        if self.chunks.pop_front_if(|chunk| chunk.len() == self.written).is_some() {
            self.written = 0;
        }
    }

    fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut chunk = self.chunks.pop_back_if(|last| !self.separate && last.len() < CHUNK).unwrap_or_default();
        let before = chunk.len();
        write(&mut chunk);
        self.len += chunk.len() - before;
        self.chunks.push_back(chunk);
    }

    pub fn heartbeat(&mut self) {
        self.append(|out| out.push(b'\n'));
    }

    pub fn frame(&mut self, command: &str, body: &[u8], headers: impl FnOnce(&mut Writer<'_>)) {
        let escapes = self.escapes;
        self.append(|out| {
            let mut writer = Writer::new(out, command, escapes);
            headers(&mut writer);
            writer.body(body);
        });
    }

    /// `receipt` is what the frame at fault asked for.
    pub fn error(&mut self, refusal: &Refusal, receipt: Option<&[u8]>) {
        self.frame("ERROR", refusal.detail.as_bytes(), |frame| {
            frame.header("message", &refusal.message).header("content-type", "text/plain").header("version", VERSIONS);
            if let Some(receipt) = receipt {
                frame.header("receipt-id", receipt);
            }
        });
    }
}
