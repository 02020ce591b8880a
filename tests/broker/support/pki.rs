//! Certificates and revocation lists as people make them, with OpenSSL.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{Ended, confined};

/// A folder with the authority `ca`. A certificate is `NAME.pem`, and its key `NAME.key`.
pub struct Pki(TempDir);

/// How a certificate is made.
#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    pub subject: &'a str,
    /// `None` for self-signed.
    pub issuer: Option<&'a str>,
    pub key: &'a str,
    pub digest: &'a str,
    /// Without any it is X.509 v1.
    pub extensions: &'a str,
}

impl Recipe<'_> {
    pub const USUAL: Self = Self {
        subject: "/CN=guest",
        issuer: Some("ca"),
        key: "ec -pkeyopt ec_paramgen_curve:P-256",
        digest: "sha256",
        extensions: "subjectAltName=DNS:localhost,IP:127.0.0.1",
    };
    pub const AUTHORITY: Self = Self { issuer: None, extensions: "basicConstraints=critical,CA:TRUE", ..Self::USUAL };
}

impl Pki {
    /// It also has the certificate `server`.
    pub fn new() -> Self {
        let pki = Self(TempDir::new().unwrap());
        pki.issue("ca", Recipe { subject: "/CN=ca", ..Recipe::AUTHORITY });
        pki.issue("server", Recipe { subject: "/CN=localhost", ..Recipe::USUAL });
        pki
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder().join(file)
    }

    /// With the folder in place of each `@/`.
    pub fn fill(&self, text: &str) -> String {
        text.replace("@/", &format!("{}/", self.folder().display()))
    }

    #[track_caller]
    fn openssl(&self, words: &str, more: &[&str]) {
        let ended = Ended::run(confined("openssl", self.folder()).args(words.split(' ')).args(more));
        assert_eq!(ended.code, Some(0), "{words}: {ended:?}");
    }

    pub fn issue(&self, name: &str, Recipe { subject, issuer, key, digest, extensions }: Recipe<'_>) {
        self.openssl(&format!("req -new -utf8 -nodes -newkey {key} -keyout {name}.key -out csr -subj"), &[subject]);
        if let Some(ca) = issuer.filter(|_| extensions.is_empty()) {
            // From OpenSSL 3.2 on, only `req` makes v1, and only when it is asked to.
            let is_new =
                Ended::run(confined("openssl", self.folder()).args(["req", "-help"])).stderr.contains("-x509v1");
            let command = if is_new { "req -x509v1 -config /dev/null" } else { "x509 -req" };
            return self.openssl(&format!("{command} -in csr -CA {ca}.pem -CAkey {ca}.key -out {name}.pem"), &[]);
        }
        let signer = issuer.map_or(format!("-signkey {name}.key"), |ca| format!("-CA {ca}.pem -CAkey {ca}.key"));
        let words = format!("x509 -req -in csr -{digest} -set_serial {} {signer} -out {name}.pem", fastrand::u32(1..));
        fs::write(self.path("extensions"), extensions).unwrap();
        self.openssl(&words, &["-extfile", "extensions"]);
    }

    /// Writes the list of all that `issuer` has revoked so far. `options` are for `openssl ca`.
    pub fn revoke(&self, issuer: &str, names: &[&str], file: &str, options: &[&str]) {
        let config = format!(
            "[ca]\ndefault_ca=own\n[own]\ndatabase={issuer}.index\ncrlnumber={issuer}.number\ndefault_md=sha256\n\
             default_crl_days=1\ncertificate={issuer}.pem\nprivate_key={issuer}.key\n"
        );
        fs::write(self.path("ca.cnf"), config).unwrap();
        fs::write(self.path(&format!("{issuer}.number")), "01").unwrap();
        fs::File::options().append(true).create(true).open(self.path(&format!("{issuer}.index"))).unwrap();
        names.iter().for_each(|name| self.openssl(&format!("ca -config ca.cnf -revoke {name}.pem"), &[]));
        self.openssl("ca -config ca.cnf -gencrl -out list", options);
        fs::rename(self.path("list"), self.path(file)).unwrap();
    }
}
