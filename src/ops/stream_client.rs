//! A client of the stream protocol, for migration and for benchmarks.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use tokio::time::timeout;

use super::shovel::{Socket, Uri, dial};
use crate::wire::stream::{ChunkHeader, Code, Field, Frame, Pairs, Request, Start, Trailing, key};

/// A chunk may hold a message of the largest size that a broker can be set to take.
const MAX_FRAME_SIZE: u32 = 1 << 30;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// The one request whose response has no code.
const METADATA: u16 = 0x0f;

pub struct StreamClient {
    pub socket: Socket,
    /// The broker's.
    pub properties: BTreeMap<String, String>,
    correlation_id: u32,
    /// Frames that came while a response was awaited. The credit that was given bounds them.
    unasked: VecDeque<Received>,
}

pub struct Received {
    pub key: u16,
    pub body: Bytes,
}

impl Received {
    pub fn fields<'a, T: Field<'a>>(&'a self) -> Result<T> {
        Ok(Frame { key: self.key, version: 1, body: &self.body }.fields()?)
    }

    /// Of a delivery: its subscription, its header and its items.
    pub fn chunk(&self) -> Result<(u8, ChunkHeader, &[u8])> {
        let mut rest = &self.body[..];
        let (subscription, header): (u8, ChunkHeader) = Field::take(&mut rest).context("a chunk is malformed")?;
        let items = rest.get(..header.size as usize).filter(|items| crc32fast::hash(items) == header.crc);
        Ok((subscription, header, items.context("a chunk has the wrong checksum")?))
    }
}

impl StreamClient {
    /// Of `uri` it takes the login, the vhost and TLS. It asks for no heartbeats.
    pub async fn open(address: (&str, u16), uri: &Uri, name: &str) -> Result<Self> {
        let open = async {
            let (socket, _) = dial(address, uri).await?;
            let mut client = Self { socket, properties: BTreeMap::new(), correlation_id: 0, unasked: VecDeque::new() };
            let properties = Trailing(vec![("product", "leveret"), ("connection_name", name)]);
            let theirs = client.call(|id| Request::PeerProperties { id, properties }).await?;
            client.properties =
                theirs.fields::<Pairs>()?.into_iter().map(|(key, text)| (key.into(), text.into())).collect();
            client.call(|id| Request::SaslHandshake { id }).await?;
            let plain = ["", uri.credentials().0, uri.credentials().1].join("\0");
            let (mechanism, response) = if uri.is_external { ("EXTERNAL", "") } else { ("PLAIN", &*plain) };
            client
                .call(|id| Request::SaslAuthenticate { id, mechanism, response: Trailing(response.as_bytes()) })
                .await?;
            let frame_max = client.receive().await?.fields()?;
            client.send(Request::Tune { frame_max, heartbeat: 0 });
            client.call(|id| Request::Open { id, vhost: &uri.vhost }).await.map(|_| client)
        };
        timeout(uri.connection_timeout, open).await.map_err(|_| anyhow!("it did not answer in time"))?
    }

    pub fn send(&mut self, request: Request<'_>) {
        request.encode(&mut self.socket.output);
    }

    /// Returns what follows the response's code. Any but [`Code::OK`] is the error.
    pub async fn call<'a>(&mut self, request: impl FnOnce(u32) -> Request<'a>) -> Result<Received> {
        self.correlation_id += 1;
        self.send(request(self.correlation_id));
        loop {
            let Some(frame) = self.take_frame()? else {
                timeout(ANSWER_TIMEOUT, self.socket.transfer(true))
                    .await
                    .ok()
                    .context("the broker does not answer")??;
                continue;
            };
            let Received { key, body } = &frame;
            if key & key::RESPONSE == 0 || frame.fields::<u32>()? != self.correlation_id {
                self.unasked.push_back(frame);
            } else if *key == METADATA | key::RESPONSE {
                return Ok(Received { key: *key, body: body.slice(4..) });
            } else {
                let (_, code): (u32, Code) = frame.fields()?;
                return if code == Code::OK {
                    Ok(Received { key: *key, body: body.slice(6..) })
                } else {
                    Err(code.into())
                };
            }
        }
    }

    fn take_frame(&mut self) -> Result<Option<Received>> {
        let Some(frame) = Frame::decode(&self.socket.input, MAX_FRAME_SIZE)? else { return Ok(None) };
        let (key, size) = (frame.key, frame.size());
        if key == key::CLOSE {
            let (_, code, reason): (u32, Code, &str) = frame.fields()?;
            bail!("the broker has closed the connection with {code}: {reason}");
        }
        ensure!(key != key::METADATA_UPDATE, "the stream is no longer available");
        Ok(Some(Received { key, body: self.socket.input.split_to(size).freeze().slice(8..) }))
    }

    /// The next frame that is no response, if it has come.
    pub fn try_receive(&mut self) -> Result<Option<Received>> {
        self.unasked.pop_front().map_or_else(|| self.take_frame(), |frame| Ok(Some(frame)))
    }

    /// Nothing is lost if it is dropped.
    pub async fn receive(&mut self) -> Result<Received> {
        loop {
            match self.try_receive()? {
                Some(frame) => return Ok(frame),
                None => self.socket.transfer(true).await?,
            }
        }
    }

    pub async fn subscribe(&mut self, subscription: u8, stream: &str, start: Start, credit: u16) -> Result<()> {
        let properties = Trailing::default();
        self.call(|id| Request::Subscribe { id, subscription, stream, start, credit, properties }).await.map(drop)
    }

    /// What is still on its way is dropped.
    pub async fn unsubscribe(&mut self, subscription: u8) -> Result<()> {
        self.call(|id| Request::Unsubscribe { id, subscription }).await.map(|_| self.unasked.clear())
    }

    /// The host and port that the stream's leader advertises.
    pub async fn leader_of(&mut self, stream: &str) -> Result<(String, u16)> {
        let answer = self.call(|id| Request::Metadata { id, streams: vec![stream] }).await?;
        type Described<'a> = (&'a str, Code, u16, Vec<u16>);
        let (brokers, streams): (Vec<(u16, &str, u32)>, Vec<Described<'_>>) = answer.fields()?;
        let &(_, code, leader, _) = streams.first().context("the broker does not describe the stream")?;
        let &(_, host, port) = brokers.iter().find(|(number, ..)| code == Code::OK && *number == leader).ok_or(code)?;
        Ok((host.into(), port.try_into()?))
    }

    pub async fn close(mut self) {
        let goodbye = self.call(|id| Request::Close { id, code: Code::OK, reason: Trailing("") });
        _ = timeout(Duration::from_secs(1), goodbye).await;
    }
}
