//! What clients send. `id` is a correlation id, which the response repeats.

use super::chunk::Published;
use super::field::{Field, Pairs, Start, Trailing};
use super::frame::{Code, Frame, Malformed, put_start};

macro_rules! requests {
    ($($(#[$doc:meta])* $name:ident = ($key:literal, $version:literal) { $($field:ident: $kind:ty),* })*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Request<'a> {
            $($(#[$doc])* $name { $($field: $kind),* },)*
        }

        impl<'a> Request<'a> {
            /// What follows the last field is ignored.
            #[inline]
            pub fn decode(Frame { key, version, mut body }: Frame<'a>) -> Result<Self, Malformed> {
                Ok(match (key, version) {
                    $(($key, $version) => Self::$name {
                        $($field: Field::take(&mut body).ok_or(Malformed::Fields(key))?),*
                    },)*
                    _ => return Err(Malformed::Unknown { key, version }),
                })
            }

            pub fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name { $($field),* } => put_start(out, ($key, $version), 0, |_out| { $($field.put(_out);)* }),)*
                }
            }
        }
    };
}

requests! {
    DeclarePublisher = (0x01, 1) { id: u32, publisher: u8, name: &'a str, stream: &'a str }
    Publish = (0x02, 1) { publisher: u8, messages: Published<'a, false> }
    PublishWithFilters = (0x02, 2) { publisher: u8, messages: Published<'a, true> }
    QuerySequence = (0x05, 1) { id: u32, name: &'a str, stream: &'a str }
    DeletePublisher = (0x06, 1) { id: u32, publisher: u8 }
    Subscribe = (0x07, 1) {
        id: u32, subscription: u8, stream: &'a str, start: Start, credit: u16, properties: Trailing<Pairs<'a>>
    }
    Credit = (0x09, 1) { subscription: u8, credit: u16 }
    StoreOffset = (0x0a, 1) { name: &'a str, stream: &'a str, offset: u64 }
    QueryOffset = (0x0b, 1) { id: u32, name: &'a str, stream: &'a str }
    Unsubscribe = (0x0c, 1) { id: u32, subscription: u8 }
    Create = (0x0d, 1) { id: u32, stream: &'a str, arguments: Trailing<Pairs<'a>> }
    Delete = (0x0e, 1) { id: u32, stream: &'a str }
    Metadata = (0x0f, 1) { id: u32, streams: Vec<&'a str> }
    PeerProperties = (0x11, 1) { id: u32, properties: Trailing<Pairs<'a>> }
    SaslHandshake = (0x12, 1) { id: u32 }
    SaslAuthenticate = (0x13, 1) { id: u32, mechanism: &'a str, response: Trailing<&'a [u8]> }
    /// Clients answer the broker's offer with either key. The heartbeat is in seconds.
    Tune = (0x14, 1) { frame_max: u32, heartbeat: u32 }
    TuneResponse = (0x8014, 1) { frame_max: u32, heartbeat: u32 }
    Open = (0x15, 1) { id: u32, vhost: &'a str }
    Close = (0x16, 1) { id: u32, code: Code, reason: Trailing<&'a str> }
    CloseResponse = (0x8016, 1) {}
    Heartbeat = (0x17, 1) {}
    Route = (0x18, 1) { id: u32, routing_key: &'a str, super_stream: &'a str }
    Partitions = (0x19, 1) { id: u32, super_stream: &'a str }
    ConsumerUpdateResponse = (0x801a, 1) { id: u32, code: Code, start: Trailing<Start> }
    /// Keys, each with its lowest and highest version.
    CommandVersions = (0x1b, 1) { id: u32, commands: Vec<(u16, u16, u16)> }
    Stats = (0x1c, 1) { id: u32, stream: &'a str }
    CreateSuperStream = (0x1d, 1) {
        id: u32, name: &'a str, partitions: Vec<&'a str>, binding_keys: Vec<&'a str>, arguments: Trailing<Pairs<'a>>
    }
    DeleteSuperStream = (0x1e, 1) { id: u32, name: &'a str }
}

/// The keys that RabbitMQ lists, each with its highest version. Clients index the list, so none may be added or left out.
pub const VERSIONS: [(u16, u16); 19] = [
    (0x01, 1),
    (0x02, 2),
    (0x05, 1),
    (0x06, 1),
    (0x07, 1),
    (0x09, 1),
    (0x0a, 1),
    (0x0b, 1),
    (0x0c, 1),
    (0x0d, 1),
    (0x0e, 1),
    (0x0f, 1),
    (0x16, 1),
    (0x17, 1),
    (0x18, 1),
    (0x19, 1),
    (0x1c, 1),
    (0x1d, 1),
    (0x1e, 1),
];
