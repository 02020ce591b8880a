//! The performatives and their parts, with the specification's names. Later fields that nothing here uses are left out.

use super::field::{Field, Symbol, Symbols};
use super::frame::{self, Malformed};
use crate::message::amqp10::{Described, List, Map, Value, Writer};

/// Described lists, each with its descriptor as a number and as a symbol.
macro_rules! composites {
    ($($(#[$doc:meta])* $name:ident $(<$life:lifetime>)? = $code:literal $symbol:literal {
        $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name $(<$life>)? {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $(<$life>)? $name $(<$life>)? {
            #[inline]
            fn describes(described: Described<'_>) -> bool {
                described.is($code, concat!("amqp:", $symbol, ":list"))
            }

            #[inline]
            fn from_list(list: List $(<$life>)?) -> Result<Self, Malformed> {
                let mut items = list.iter();
                Ok(Self {
                    $($field: Field::read(items.next().unwrap_or_default())
                        .ok_or(Malformed::Field { of: $symbol, field: stringify!($field) })?,)*
                })
            }

            fn write_list(&self, writer: &mut Writer<'_>) {
                writer.composite($code, |writer| { $(self.$field.write(writer);)* });
            }
        }
    )*};
}

composites! {
    Open<'a> = 0x10 "open" {
        container_id: &'a str,
        hostname: Option<&'a str>,
        max_frame_size: Option<u32>,
        channel_max: Option<u16>,
        /// In milliseconds.
        idle_time_out: Option<u32>,
        outgoing_locales: Symbols<'a>,
        incoming_locales: Symbols<'a>,
        offered_capabilities: Symbols<'a>,
        desired_capabilities: Symbols<'a>,
        properties: Option<Map<'a>>,
    }
    Begin = 0x11 "begin" {
        remote_channel: Option<u16>,
        next_outgoing_id: u32,
        incoming_window: u32,
        outgoing_window: u32,
        handle_max: Option<u32>,
    }
    Attach<'a> = 0x12 "attach" {
        name: &'a str,
        handle: u32,
        /// The role of the side that sends this.
        is_receiver: bool,
        snd_settle_mode: Option<u8>,
        rcv_settle_mode: Option<u8>,
        source: Option<Source<'a>>,
        target: Option<LinkTarget<'a>>,
        unsettled: Option<Map<'a>>,
        incomplete_unsettled: bool,
        initial_delivery_count: Option<u32>,
        max_message_size: Option<u64>,
        offered_capabilities: Symbols<'a>,
        desired_capabilities: Symbols<'a>,
        properties: Option<Map<'a>>,
    }
    Flow<'a> = 0x13 "flow" {
        next_incoming_id: Option<u32>,
        incoming_window: u32,
        next_outgoing_id: u32,
        outgoing_window: u32,
        handle: Option<u32>,
        delivery_count: Option<u32>,
        link_credit: Option<u32>,
        available: Option<u32>,
        drain: bool,
        echo: bool,
        properties: Option<Map<'a>>,
    }
    Transfer<'a> = 0x14 "transfer" {
        handle: u32,
        delivery_id: Option<u32>,
        delivery_tag: Option<&'a [u8]>,
        message_format: Option<u32>,
        settled: bool,
        more: bool,
        rcv_settle_mode: Option<u8>,
        state: Option<State<'a>>,
        resume: bool,
        aborted: bool,
    }
    Disposition<'a> = 0x15 "disposition" {
        is_receiver: bool,
        first: u32,
        last: Option<u32>,
        settled: bool,
        state: Option<State<'a>>,
    }
    Detach<'a> = 0x16 "detach" {
        handle: u32,
        closed: bool,
        error: Option<Error<'a>>,
    }
    End<'a> = 0x17 "end" {
        error: Option<Error<'a>>,
    }
    Close<'a> = 0x18 "close" {
        error: Option<Error<'a>>,
    }
    Error<'a> = 0x1d "error" {
        condition: Symbol<'a>,
        description: Option<&'a str>,
        info: Option<Map<'a>>,
    }
    Rejected<'a> = 0x25 "rejected" {
        error: Option<Error<'a>>,
    }
    Modified<'a> = 0x27 "modified" {
        delivery_failed: bool,
        undeliverable_here: bool,
        message_annotations: Option<Map<'a>>,
    }
    Source<'a> = 0x28 "source" {
        address: Option<&'a str>,
        durable: Option<u32>,
        expiry_policy: Option<Symbol<'a>>,
        timeout: Option<u32>,
        dynamic: bool,
        dynamic_node_properties: Option<Map<'a>>,
        distribution_mode: Option<Symbol<'a>>,
        filter: Option<Map<'a>>,
        default_outcome: Option<State<'a>>,
        outcomes: Symbols<'a>,
        capabilities: Symbols<'a>,
    }
    Target<'a> = 0x29 "target" {
        address: Option<&'a str>,
        durable: Option<u32>,
        expiry_policy: Option<Symbol<'a>>,
        timeout: Option<u32>,
        dynamic: bool,
        dynamic_node_properties: Option<Map<'a>>,
        capabilities: Symbols<'a>,
    }
    SaslMechanisms<'a> = 0x40 "sasl-mechanisms" {
        sasl_server_mechanisms: Symbols<'a>,
    }
    SaslInit<'a> = 0x41 "sasl-init" {
        mechanism: Symbol<'a>,
        initial_response: Option<&'a [u8]>,
        hostname: Option<&'a str>,
    }
    SaslChallenge<'a> = 0x42 "sasl-challenge" {
        challenge: &'a [u8],
    }
    SaslResponse<'a> = 0x43 "sasl-response" {
        response: &'a [u8],
    }
    SaslOutcome = 0x44 "sasl-outcome" {
        code: u8,
    }
}

impl Attach<'_> {
    /// The values of `snd_settle_mode`. The last is the default.
    pub const UNSETTLED: u8 = 0;
    pub const SETTLED: u8 = 1;
    pub const MIXED: u8 = 2;
    /// The values of `rcv_settle_mode`. The first is the default.
    pub const FIRST: u8 = 0;
    pub const SECOND: u8 = 1;
}

impl SaslOutcome {
    pub const OK: Self = Self { code: 0 };
    pub const REFUSED: Self = Self { code: 1 };
}

/// The composites that are fields of others.
macro_rules! nested {
    ($($name:ident)*) => {$(
        impl<'a> Field<'a> for $name<'a> {
            fn read(value: Value<'a>) -> Option<Self> {
                let described = value.as_described().filter(|&described| Self::describes(described))?;
                Self::from_list(described.value().as_list()?).ok()
            }

            fn write(&self, writer: &mut Writer<'_>) {
                self.write_list(writer);
            }
        }
    )*};
}

nested!(Error Rejected Modified Source Target);

#[derive(Clone, Copy, Debug)]
pub enum LinkTarget<'a> {
    Node(Target<'a>),
    /// Such as the coordinator of transactions.
    Other(Value<'a>),
}

impl<'a> Field<'a> for LinkTarget<'a> {
    fn read(value: Value<'a>) -> Option<Self> {
        match Target::describes(value.as_described()?) {
            true => Target::read(value).map(Self::Node),
            false => Some(Self::Other(value)),
        }
    }

    fn write(&self, writer: &mut Writer<'_>) {
        match self {
            Self::Node(target) => target.write(writer),
            Self::Other(value) => _ = writer.put(*value),
        }
    }
}

/// The state of a delivery.
#[derive(Clone, Copy, Debug)]
pub enum State<'a> {
    Accepted,
    Rejected(Rejected<'a>),
    Released,
    Modified(Modified<'a>),
    /// One that is no outcome, such as `received` or a transaction's.
    Other(Value<'a>),
}

impl State<'_> {
    pub const OUTCOMES: [&'static str; 4] =
        ["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];
    const ACCEPTED: u64 = 0x24;
    const RELEASED: u64 = 0x26;
}

impl<'a> Field<'a> for State<'a> {
    #[inline]
    fn read(value: Value<'a>) -> Option<Self> {
        match value.as_described()? {
            state if state.is(Self::ACCEPTED, Self::OUTCOMES[0]) => Some(Self::Accepted),
            state if state.is(Self::RELEASED, Self::OUTCOMES[2]) => Some(Self::Released),
            state if Rejected::describes(state) => Rejected::read(value).map(Self::Rejected),
            state if Modified::describes(state) => Modified::read(value).map(Self::Modified),
            _ => Some(Self::Other(value)),
        }
    }

    fn write(&self, writer: &mut Writer<'_>) {
        match self {
            Self::Accepted => _ = writer.composite(Self::ACCEPTED, |_| {}),
            Self::Released => _ = writer.composite(Self::RELEASED, |_| {}),
            Self::Rejected(rejected) => rejected.write(writer),
            Self::Modified(modified) => modified.write(writer),
            Self::Other(value) => _ = writer.put(*value),
        }
    }
}

/// Each row says whether the performative goes in a frame of SASL.
macro_rules! performatives {
    ($($name:ident $(<$life:lifetime>)?: $is_sasl:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        #[expect(clippy::large_enum_variant, reason = "it lives on the stack, and a box would allocate")]
        pub enum Performative<'a> {
            $($name($name $(<$life>)?),)*
        }

        impl<'a> Performative<'a> {
            /// Takes a frame's body, and returns the payload too.
            #[inline]
            pub fn decode(body: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
                let (value, payload) = Value::decode(body)?;
                let described = value.as_described().ok_or(Malformed::NoPerformative)?;
                let list = described.value().as_list().ok_or(Malformed::NoPerformative)?;
                $(if $name::describes(described) {
                    return Ok((Self::$name($name::from_list(list)?), payload));
                })*
                Err(Malformed::NoPerformative)
            }

            pub fn encode_frame(&self, channel: u16, payload: &[u8], out: &mut Vec<u8>) {
                match self {
                    $(Self::$name(performative) => performative.encode_frame(channel, payload, out),)*
                }
            }
        }

        $(impl $(<$life>)? $name $(<$life>)? {
            pub fn encode_frame(&self, channel: u16, payload: &[u8], out: &mut Vec<u8>) {
                frame::encode($is_sasl, channel, out, |out| {
                    self.write_list(&mut Writer::new(out));
                    out.extend_from_slice(payload);
                });
            }
        })*
    };
}

// The most frequent come first.
performatives! {
    Transfer<'a>: false,
    Disposition<'a>: false,
    Flow<'a>: false,
    Attach<'a>: false,
    Detach<'a>: false,
    Begin: false,
    End<'a>: false,
    Open<'a>: false,
    Close<'a>: false,
    SaslMechanisms<'a>: true,
    SaslInit<'a>: true,
    SaslChallenge<'a>: true,
    SaslResponse<'a>: true,
    SaslOutcome: true,
}
