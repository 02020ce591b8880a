//! OpenLDAP's server, on free ports and with a directory of its own.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// Like Active Directory, it takes a name with an empty password for an anonymous bind.
const CONFIG: &str = "\
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
include /etc/ldap/schema/nis.schema
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile @/server.pem
TLSCertificateKeyFile @/server.key
allow bind_anon_dn
database mdb
suffix dc=test
directory @/data
dbnosync
access to attrs=userPassword by * auth
access to dn.subtree=ou=groups,dc=test by users read
access to * by * read
";

pub struct Slapd {
    pub pki: Pki,
    pub port: u16,
    pub tls_port: u16,
    process: Child,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Slapd {
    pub fn start() -> Self {
        Self::with_entries("")
    }

    pub fn with_entries(more: &str) -> Self {
        let pki = Pki::new();
        fs::write(pki.path("slapd.conf"), pki.fill(CONFIG)).unwrap();
        load(&pki, &format!("{}\n{more}", include_str!("directory.ldif")));
        // Another test may take a port first.
        for _ in 0..5 {
            let (port, tls_port) = (free_port(), free_port());
            if let Some(process) = launch(&pki, port, tls_port) {
                return Self { pki, port, tls_port, process };
            }
        }
        panic!("slapd does not start: {}", fs::read_to_string(pki.path("log")).unwrap());
    }

    pub fn url(&self) -> String {
        format!("ldap://127.0.0.1:{}", self.port)
    }

    /// A line for each connection and operation.
    pub fn log(&self) -> String {
        fs::read_to_string(self.pki.path("log")).unwrap()
    }

    pub fn freeze(&self) {
        freeze(Pid::from_child(&self.process));
    }

    pub fn thaw(&self) {
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }

    pub fn kill(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }

    /// On the same ports, with these entries in place of all others.
    pub fn restart_with(&mut self, entries: &str) {
        self.kill();
        load(&self.pki, entries);
        self.process = launch(&self.pki, self.port, self.tls_port).expect("its port has been taken");
    }
}

impl Drop for Slapd {
    fn drop(&mut self) {
        self.kill();
    }
}

fn load(pki: &Pki, entries: &str) {
    _ = fs::remove_dir_all(pki.path("data"));
    fs::create_dir(pki.path("data")).and_then(|()| fs::write(pki.path("entries"), entries)).unwrap();
    let ended =
        Ended::run(confined("/usr/sbin/slapadd", pki.folder()).args(["-q", "-f", "slapd.conf", "-l", "entries"]));
    assert_eq!(ended.code, Some(0), "{ended:?}");
}

fn launch(pki: &Pki, port: u16, tls_port: u16) -> Option<Child> {
    let urls = format!("ldap://127.0.0.1:{port} ldaps://127.0.0.1:{tls_port}");
    let mut slapd = confined("/usr/sbin/slapd", pki.folder());
    slapd.args(["-d", "stats", "-f", "slapd.conf", "-h", &urls]).stderr(File::create(pki.path("log")).unwrap());
    let mut process = slapd.spawn().expect("tests/set-up installs slapd");
    let is_up = || {
        fs::read_to_string(pki.path("log")).unwrap().contains("slapd starting")
            && TcpStream::connect(("127.0.0.1", port)).is_ok()
    };
    eventually(true, || is_up() || process.try_wait().unwrap().is_some());
    process.try_wait().unwrap().is_none().then_some(process)
}
