//! Turns frames into a backup's bytes.

use bytes::{BufMut, Bytes};

use super::format::{
    BODY, CONTENTS, END, FAILURE, Frame, MAGIC, RECORDS, RETAINED, SHARING, Sharing, VERSION, chained_checksum,
};

#[derive(Default)]
pub struct Encoder {
    /// The last header's checksum.
    chain: Option<u32>,
}

impl Encoder {
    /// What the file gains by this frame.
    pub fn encode(&mut self, frame: Frame) -> [Bytes; 2] {
        let (kind, queue, payload) = match frame {
            // It is plain data, which always has a JSON form.
            Frame::Contents(contents) => (CONTENTS, 0, serde_json::to_vec(&contents).unwrap_or_default().into()),
            Frame::Records(queue, records) => (RECORDS, queue, records),
            Frame::Body(number, body) => (BODY, number, body),
            Frame::Sharing(queue, Sharing { body, lane, entry }) => {
                (SHARING, queue, [&body.to_le_bytes()[..], &lane.to_bits().to_le_bytes(), &entry].concat().into())
            }
            Frame::Retained(messages) => (RETAINED, 0, messages),
            Frame::End => (END, 0, Bytes::new()),
            Frame::Failure(cause) => (FAILURE, 0, cause.into()),
        };
        let mut head = if self.chain.is_none() { [&MAGIC[..], &VERSION.to_le_bytes()].concat() } else { Vec::new() };
        let start = head.len();
        [kind, queue, payload.len() as u32, crc32fast::hash(&payload)].into_iter().for_each(|n| head.put_u32_le(n));
        let own = chained_checksum(self.chain.unwrap_or(0), &head[start..]);
        head.put_u32_le(*self.chain.insert(own));
        [head.into(), payload]
    }
}
