//! The frames that wait for the socket.

use super::frame::Writer;
use super::refusal::Refusal;
use crate::protocol::driver;

pub const VERSIONS: &str = "1.0,1.1,1.2";

#[derive(Default)]
pub struct Output {
    pub escapes: bool,
    /// Whether each frame is a write of its own, which is how a WebSocket's clients expect their messages.
    separate: bool,
    pub bytes: driver::Output,
}

impl Output {
    pub fn new(separate: bool) -> Self {
        Self { separate, ..Self::default() }
    }

    fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(self.bytes.buffer());
        if self.separate {
            self.bytes.end_write();
        }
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
