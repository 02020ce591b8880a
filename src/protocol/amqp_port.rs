//! AMQP 0-9-1 and AMQP 1.0 share their ports. A client's protocol header says which it speaks.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::driver::Preamble;
use super::{amqp, amqp10};
use crate::client::Connections;
use crate::transport::Accepted;
use crate::wire::amqp10::SASL_HEADER;

/// Serves one client, from its first byte to its last frame.
pub async fn serve(
    mut client: Accepted,
    connections: Arc<Connections>,
    settings: Arc<amqp10::Settings>,
    stop: CancellationToken,
) {
    let mut preamble = Preamble::new(settings.common.handshake_timeout);
    // The boxes keep what most connections never need, or need no more, out of their tasks.
    Box::pin(stop.run_until_cancelled(preamble.read(&mut client.transport, SASL_HEADER.len()))).await;
    // The fifth byte names a layer: AMQP itself, TLS or SASL.
    if matches!(preamble.input[..], [b'A', b'M', b'Q', b'P', 0 | 2 | 3, 1, 0, 0, ..]) {
        Box::pin(amqp10::serve(preamble, client, connections, settings, stop)).await;
    } else {
        amqp::serve_after(preamble, client, connections, settings.common.clone(), stop).await;
    }
}
