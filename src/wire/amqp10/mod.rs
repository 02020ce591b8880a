//! AMQP 1.0's frames and performatives. Decoding borrows from the input and never allocates.

pub mod condition;
mod field;
mod frame;
mod performative;
#[cfg(test)]
mod tests;

pub use field::{Symbol, Symbols};
pub use frame::{AMQP_HEADER, Frame, HEARTBEAT, MIN_MAX_FRAME_SIZE, Malformed, SASL_HEADER, TransferStart};
pub use performative::{
    Attach, Begin, Close, Detach, Disposition, End, Error, Flow, LinkTarget, Modified, Open, Performative, Rejected,
    SaslChallenge, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse, Source, State, Target, Transfer,
};
