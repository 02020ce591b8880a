//! A session's two windows, which count transfer frames. Their ids are serial numbers, and wrap around.

use super::fault::{Fault, Scope};
use crate::client::SessionRecord;
use crate::protocol::driver::Output;
use crate::wire::amqp10::condition::WINDOW_VIOLATION;
use crate::wire::amqp10::{Begin, Flow};

/// It is wide, since it is back-pressure that paces a sender.
const INCOMING_WINDOW: u32 = 1 << 16;
/// Some clients read it as a signed number.
const OUTGOING_WINDOW: u32 = i32::MAX as u32;

pub struct Windows {
    pub channel: u16,
    next_incoming_id: u32,
    /// What is left of the last window that was opened.
    incoming_window: u32,
    /// Whether the client has been told to send nothing. What is on its way still fits.
    is_shut: bool,
    next_outgoing_id: u32,
    remote_incoming_window: u32,
    remote_outgoing_window: u32,
}

impl Windows {
    /// Answers the client's `begin`.
    pub fn begin(channel: u16, begin: Begin, handle_max: u32, output: &mut Output) -> Self {
        let reply = Begin {
            remote_channel: Some(channel),
            next_outgoing_id: 0,
            incoming_window: INCOMING_WINDOW,
            outgoing_window: OUTGOING_WINDOW,
            handle_max: Some(handle_max),
        };
        reply.encode_frame(channel, &[], output.buffer());
        Self {
            channel,
            next_incoming_id: begin.next_outgoing_id,
            incoming_window: INCOMING_WINDOW,
            is_shut: false,
            next_outgoing_id: 0,
            remote_incoming_window: begin.incoming_window,
            remote_outgoing_window: begin.outgoing_window,
        }
    }

    #[inline]
    pub fn count_received(&mut self) -> Result<(), Fault> {
        let exceeded = || Scope::Session.fault(WINDOW_VIOLATION, "a transfer exceeds the session's incoming window");
        self.incoming_window = self.incoming_window.checked_sub(1).ok_or_else(exceeded)?;
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.remote_outgoing_window = self.remote_outgoing_window.saturating_sub(1);
        Ok(())
    }

    #[inline]
    pub fn may_send(&self) -> bool {
        self.remote_incoming_window > 0
    }

    #[inline]
    pub fn count_sent(&mut self) {
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        self.remote_incoming_window -= 1;
    }

    pub fn take_flow(&mut self, flow: &Flow<'_>) -> Result<(), Fault> {
        let (seen, next) = (flow.next_incoming_id.unwrap_or(0), self.next_outgoing_id);
        let in_flight = next.wrapping_sub(seen);
        if in_flight.cast_signed() < 0 {
            let text = format_args!("next-incoming-id from FLOW ({seen}) leads next-outgoing-id ({next})");
            return Err(Scope::Session.fault(WINDOW_VIOLATION, text));
        }
        self.remote_incoming_window = flow.incoming_window.saturating_sub(in_flight);
        (self.next_incoming_id, self.remote_outgoing_window) = (flow.next_outgoing_id, flow.outgoing_window);
        Ok(())
    }

    /// Sends a flow, of which `link` has the link's fields. It opens the window anew, unless that is shut.
    pub fn send_flow(&mut self, link: Flow<'_>, output: &mut Output) {
        if !self.is_shut {
            self.incoming_window = INCOMING_WINDOW;
        }
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: self.announced(),
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: OUTGOING_WINDOW,
            ..link
        };
        flow.encode_frame(self.channel, &[], output.buffer());
    }

    /// Shuts the incoming window, or sees to it that it is wide open.
    pub fn review(&mut self, is_shut: bool, output: &mut Output) {
        let has_changed = std::mem::replace(&mut self.is_shut, is_shut) != is_shut;
        if has_changed || !is_shut && self.incoming_window <= INCOMING_WINDOW / 2 {
            self.send_flow(Flow::default(), output);
        }
    }

    fn announced(&self) -> u32 {
        if self.is_shut { 0 } else { self.incoming_window }
    }

    pub fn report(&self, record: &mut SessionRecord) {
        (record.next_incoming_id, record.incoming_window) = (self.next_incoming_id, self.announced());
        record.next_outgoing_id = self.next_outgoing_id;
        record.remote_incoming_window = self.remote_incoming_window;
        record.remote_outgoing_window = self.remote_outgoing_window;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clients_window_is_right_across_the_end_of_the_numbers() {
        let mut windows =
            Windows::begin(0, Begin { incoming_window: 9, ..Begin::default() }, 0, &mut Output::default());
        windows.next_outgoing_id = u32::MAX - 1;
        (0..4).for_each(|_| windows.count_sent());
        for (seen, window, expected) in
            [(u32::MAX, 5, Some(2)), (u32::MAX, 1, Some(0)), (2, !0, Some(!0)), (3, 5, None)]
        {
            let flow = Flow { next_incoming_id: Some(seen), incoming_window: window, ..Flow::default() };
            assert_eq!(windows.take_flow(&flow).ok().map(|()| windows.remote_incoming_window), expected, "{seen}");
        }
    }
}
