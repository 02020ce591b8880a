//! Checks that a stream is still the one that a bookmark is for. In one that has been declared anew, the bookmark would
//! skip messages.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::watch;
use tokio::time::Instant;

use super::bookmark::{Bookmark, Checksum, Start};
use super::incoming::Incoming;
use super::settings::End;

/// A stream that does not deliver the message at the bookmark within this time does not have it.
const TIMEOUT: Duration = Duration::from_secs(5);

/// For the first message of a consumer that starts now.
pub fn deadline(source: &End) -> Instant {
    // The whole attempt to connect has a timeout too.
    let timeouts = source.uris.iter().map(|uri| uri.connection_timeout / 2);
    Instant::now() + timeouts.fold(TIMEOUT, Duration::min)
}

/// `first` is what the stream has delivered from that offset on. After a failure the bookmark is at the stream's start.
pub fn check(
    bookmark: &watch::Sender<Bookmark>,
    (offset, checksum): (u64, Checksum),
    first: Option<&Incoming>,
) -> Result<()> {
    let differs = |message: &Incoming| message.checksum().zip(checksum).is_some_and(|(now, then)| now != then);
    match first.and_then(|message| Some((message.offset?, differs(message)))) {
        Some((first, differs)) if first > offset || first == offset && !differs => {
            bookmark.send_modify(|bookmark| bookmark.forget_before(first));
            Ok(())
        }
        _ => {
            bookmark.send_replace(Bookmark::new(Start::First));
            bail!("the stream no longer has the message at offset {offset}, so it will be read from its start")
        }
    }
}
