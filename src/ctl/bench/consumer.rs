//! A connection that consumes. Of a body it looks only at the stamp.

use anyhow::Result;

use super::connection::Connection;
use super::meter::{Meter, record};

pub async fn run(client: &mut impl Connection, meter: &Meter) -> Result<()> {
    let mut stamps = Vec::new();
    loop {
        client.take_deliveries(&mut stamps)?;
        if !stamps.is_empty() {
            let now = meter.now();
            meter.count(|tally| record(&mut tally.received, &mut stamps, now));
        }
        client.transfer().await?;
    }
}
