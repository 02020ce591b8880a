//! What an operator does to a broker: scripts of commands, requests to the admin API, and logins as other users.

use std::io::{Write, read_to_string};
use std::os::unix::net::UnixStream;

use super::*;

impl Broker {
    /// Runs `leveretctl` once for each line, split at spaces, and returns all that it printed.
    #[track_caller]
    pub fn script(&self, lines: &str) -> String {
        let mut printed = String::new();
        for line in lines.lines() {
            printed += &self.ctl(&Vec::from_iter(line.split_whitespace()));
        }
        printed
    }

    /// Each row is a command, its exit code, and part of its complaint.
    #[track_caller]
    pub fn assert_ctl_fails(&self, rows: &[(&str, i32, &str)]) {
        for (command, code, cause) in rows {
            self.try_ctl(&Vec::from_iter(command.split(' '))).assert_fails(*code, cause);
        }
    }

    /// The status and the body for a request such as `GET users/guest`.
    pub fn api(&self, request: &str, body: Value) -> (u16, Value) {
        let (request, body) = (request.replacen(' ', " /api/", 1), body.to_string());
        let mut socket = UnixStream::connect(self.data().join("admin.sock")).unwrap();
        let request = format!("{request} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        socket.write_all(request.as_bytes()).unwrap();
        let reply = read_to_string(socket).unwrap();
        let body = reply.split_once("\r\n\r\n").unwrap().1;
        (reply[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    /// A client with channel 1 open, or how it was refused.
    pub fn login(&self, user: &str, password: &str, vhost: &str) -> Result<Client, String> {
        let mut client = self.offer_password(user, password);
        client.reply()?;
        client.send(&Request::new(10, 31).short(2047).long(4096).short(0));
        client.call(connection_open(vhost))?;
        client.channel = 1;
        client.call(channel_open())?;
        Ok(client)
    }

    /// The reply is still to be read.
    pub fn offer_password(&self, user: &str, password: &str) -> Client {
        let mut client = Client::connect(self.address);
        client.greet();
        let properties = json!({"capabilities": {"authentication_failure_close": true}});
        client.send(&start_ok(&properties, "PLAIN", format!("\0{user}\0{password}").as_bytes()));
        client
    }
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, String>, start: &str) {
    let refusal = outcome.err().unwrap_or("accepted".into());
    assert!(refusal.starts_with(start), "expected {start:?}, got {refusal:?}");
}
