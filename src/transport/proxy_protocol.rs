//! The PROXY protocol, versions 1 and 2: a load balancer's first bytes say who its client is.

use std::net::SocketAddr;

use proxy_header::{ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;

use super::accept::canonical;
use super::accepted::{Accepted, Ends, Failure, has_left};

const TEXT_START: &[u8] = b"PROXY ";
const MAX_TEXT: usize = 107;
const BINARY_START: &[u8] = b"\r\n\r\n\0\r";
/// It ends with the length of the rest.
const BINARY_HEAD: usize = 16;
/// The start of the command `LOCAL`: the balancer's own connection, whose address family and addresses do not count.
const LOCAL: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20";

impl Accepted {
    /// Reads the header and not a byte more, and takes its addresses for the client's.
    pub(super) async fn read_proxy_header(&mut self) -> Result<(), Failure> {
        let mut header = Vec::new();
        self.read_onto(&mut header, TEXT_START.len()).await?;
        if header == TEXT_START {
            while !header.ends_with(b"\n") && header.len() < MAX_TEXT {
                self.read_onto(&mut header, 1).await?;
            }
        } else if header == BINARY_START {
            self.read_onto(&mut header, BINARY_HEAD - BINARY_START.len()).await?;
            let rest = u16::from_be_bytes([header[BINARY_HEAD - 2], header[BINARY_HEAD - 1]]);
            self.read_onto(&mut header, rest.into()).await?;
            if header.starts_with(LOCAL) {
                return Ok(());
            }
        } else {
            return Err(Failure::Proxy("the listener expects one, and the client has sent none".into()));
        }
        let (parsed, _) = ProxyHeader::parse(&header, ParseConfig::default())
            .map_err(|_| Failure::Proxy("it is malformed".into()))?;
        // A balancer may not know its client's address.
        if let Some(proxied) = parsed.proxied_address() {
            let (client, balancer) = (canonical(proxied.source), self.ends.peer);
            // Loopback on the balancer's machine is not loopback here.
            let is_elsewhere = client.ip().is_loopback() && !balancer.ip().is_loopback();
            let peer = if is_elsewhere { SocketAddr::new(balancer.ip(), client.port()) } else { client };
            self.ends = Ends { peer, local: canonical(proxied.destination) };
        }
        Ok(())
    }

    async fn read_onto(&mut self, header: &mut Vec<u8>, count: usize) -> Result<(), Failure> {
        let start = header.len();
        header.resize(start + count, 0);
        match self.transport.read_exact(&mut header[start..]).await {
            Ok(_) => Ok(()),
            Err(error) if start == 0 && has_left(&error) => Err(Failure::Probe),
            Err(error) => Err(Failure::Proxy(format!("it is cut short: {error}"))),
        }
    }
}
