//! The AMQP 0-9-1 codec, with those of AMQP 1.0 and the stream protocol beside it. Decoding borrows from the input and never allocates.

mod alike;
pub mod amqp10;
mod frame;
mod method;
pub mod stream;
#[cfg(test)]
mod tests;

pub use alike::AlikePublishes;
pub use frame::{
    ContentHeader, FRAME_END, FRAME_OVERHEAD, Frame, FrameError, FrameKind, FrameStart, MIN_FRAME_MAX, PROTOCOL_HEADER,
    ack_frame, repeat_deliver_frame,
};
pub use method::{Long, Method, MethodError, MethodId};
