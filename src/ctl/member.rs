//! `-n NAME@HOST[:PORT]`: a node elsewhere, reached through its cluster port with the cookie.

use std::io;

use super::failure::{Exit, Failure};
use crate::data_dir;
use crate::flavor::CookieSource;
use crate::trust::{Cookie, Purpose, Stream, Trust, address_of};

/// What follows `-n`.
#[derive(Clone)]
pub struct Named {
    /// Without the port.
    pub name: String,
    /// Of its cluster port, if it has a host.
    pub address: Option<String>,
}

impl Named {
    pub fn parse(text: &str) -> Result<Self, String> {
        let has_host = text.contains('@');
        let name = match text.rsplit_once(':') {
            Some((name, port)) if has_host && port.parse::<u16>().is_ok() => name,
            _ => text,
        };
        Ok(Self { name: data_dir::node_name(name)?, address: has_host.then(|| address_of(text)) })
    }

    pub fn has_port(&self) -> bool {
        self.address.as_ref().is_some_and(|address| *address != address_of(&self.name))
    }
}

pub struct Member {
    pub address: String,
    trust: Trust,
}

impl Member {
    pub fn new(address: &str, cookie: &CookieSource) -> Result<Self, Failure> {
        let trust = Cookie::of(cookie).and_then(|cookie| Trust::new(&cookie).map_err(io::Error::other));
        let unusable = |why| {
            Exit::Unavailable.because(match cookie {
                CookieSource::File(file) => {
                    format!("cannot use {} as the cookie: {why}. Name another with --cookie-file", file.display())
                }
                CookieSource::Text(_) => format!("cannot use the cookie: {why}"),
            })
        };
        Ok(Self { address: address.into(), trust: trust.map_err(unusable)? })
    }

    pub async fn connect(&self) -> io::Result<Stream> {
        self.trust.dial(&self.address, "leveretctl", Purpose::Operator).await
    }
}
