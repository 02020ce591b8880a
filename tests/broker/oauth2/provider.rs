//! A provider that serves over HTTPS whatever a test gives it, and keys to sign tokens with.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair, RsaPublicKeyComponents};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, crypto};

use crate::support::*;

pub const DISCOVERY: &str = "/realm/.well-known/openid-configuration";
pub const KEYS: &str = "/keys";
pub const EVERYTHING: &str = "mq.tag:management mq.configure:*/* mq.write:*/*/* mq.read:*/*/*";

pub struct Provider {
    pub pki: Pki,
    pub origin: String,
    pub issuer: String,
    /// It is published from the start, as `first`.
    pub key: Signer,
    site: Arc<Mutex<Site>>,
}

#[derive(Default)]
struct Site {
    /// By path and query. A request for one that is `None` is never answered.
    replies: BTreeMap<String, Option<(u16, String)>>,
    /// Each one's path and query, and its body.
    requests: Vec<(String, String)>,
    /// The `Authorization` headers of those that had one.
    logins: Vec<String>,
}

impl Provider {
    pub fn start() -> Self {
        let (pki, site) = (Pki::new(), Arc::<Mutex<Site>>::default());
        let chain = vec![CertificateDer::from_pem_file(pki.path("server.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(pki.path("server.key")).unwrap();
        #[expect(deprecated, reason = "ring is what the broker is built with")]
        let tls = ServerConfig::builder_with_provider(crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = Arc::new(tls.with_single_cert(chain, key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (origin, served) = (format!("https://{}", listener.local_addr().unwrap()), site.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (stream, site) =
                    (StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket), served.clone());
                std::thread::spawn(move || answer(stream, &site));
            }
        });
        let key = Signer::new(&pki, "first", "ES256");
        let provider = Self { pki, issuer: format!("{origin}/realm"), origin, key, site };
        provider.serve(DISCOVERY, provider.metadata());
        provider.publish(&[&provider.key]);
        provider
    }

    pub fn metadata(&self) -> Value {
        let at = |path: &str| format!("{}{path}", self.origin);
        json!({
            "issuer": self.issuer,
            "jwks_uri": at(KEYS),
            "authorization_endpoint": at("/authorize"),
            "token_endpoint": at("/token"),
            "revocation_endpoint": at("/revoke"),
            "end_session_endpoint": at("/leave"),
        })
    }

    pub fn reply(&self, path: &str, reply: Option<(u16, String)>) {
        self.site.lock().unwrap().replies.insert(path.into(), reply);
    }

    pub fn serve(&self, path: &str, document: Value) {
        self.reply(path, Some((200, document.to_string())));
    }

    pub fn publish(&self, keys: &[&Signer]) {
        self.serve(KEYS, json!({"keys": Vec::from_iter(keys.iter().map(|key| key.jwk()))}));
    }

    /// The bodies of the requests for a path.
    pub fn requests(&self, path: &str) -> Vec<String> {
        let site = self.site.lock().unwrap();
        site.requests.iter().filter(|(other, _)| other == path).map(|(_, body)| body.clone()).collect()
    }

    pub fn logins(&self) -> Vec<String> {
        self.site.lock().unwrap().logins.clone()
    }

    /// The resource server `mq`, and then `more`, in which `@/` is the folder of the keys.
    pub fn config(&self, more: &str) -> String {
        self.pki.fill(&format!(
            "mqtt.listen = '127.0.0.1:0'\nstomp.listen = '127.0.0.1:0'\n\
             [auth]\nbackends = ['oauth2', 'internal']\nthrottle.burst = 'off'\n\
             [auth.oauth2.mq]\nissuer = '{}'\nca = '@/ca.pem'\n{more}",
            self.issuer
        ))
    }

    /// Those of a token that may do anything, but for the `changes`.
    pub fn claims(&self, changes: Value) -> Value {
        changed(
            json!({"iss": self.issuer, "aud": "mq", "sub": "ann", "exp": from_now(3600), "scope": EVERYTHING}),
            changes,
        )
    }

    pub fn token(&self, changes: Value) -> String {
        self.key.sign(&self.claims(changes))
    }
}

fn answer(stream: StreamOwned<ServerConnection, TcpStream>, site: &Mutex<Site>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let head = Vec::from_iter(stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let path = head.first()?.split(' ').nth(1)?;
    let mut body =
        vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)];
    stream.read_exact(&mut body).ok()?;
    let reply = {
        let mut site = site.lock().unwrap();
        site.requests.push((path.into(), String::from_utf8(body).unwrap()));
        site.logins.extend(head.iter().filter_map(|line| line.strip_prefix("authorization: ")).map(String::from));
        site.replies.get(path).cloned().unwrap_or(Some((404, String::new())))
    };
    if let Some((status, text)) = reply {
        let reply = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{text}", text.len());
        stream.get_mut().write_all(reply.as_bytes()).and_then(|()| stream.get_mut().flush()).ok()?;
    }
    stream.read_to_end(&mut Vec::new()).ok().map(drop)
}

/// A change to `null` removes the field.
pub fn changed(mut object: Value, changes: Value) -> Value {
    let fields = object.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    object
}

pub fn from_now(seconds: i64) -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + seconds
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

#[derive(Clone)]
pub struct Signer {
    pub id: &'static str,
    pub algorithm: &'static str,
    /// PKCS #8, or the shared secret.
    pub secret: Vec<u8>,
}

impl Signer {
    /// Its certificate is `ID.pem`.
    pub fn new(pki: &Pki, id: &'static str, algorithm: &'static str) -> Self {
        let key = match algorithm {
            "ES256" => Recipe::USUAL.key,
            "ES384" => "ec -pkeyopt ec_paramgen_curve:P-384",
            "EdDSA" => "ed25519",
            _ => "rsa:2048",
        };
        pki.issue(id, Recipe { key, ..Recipe::USUAL });
        let secret = PrivateKeyDer::from_pem_slice(&fs::read(pki.path(&format!("{id}.key"))).unwrap()).unwrap();
        Self { id, algorithm, secret: secret.secret_der().into() }
    }

    pub fn with(&self, id: &'static str, algorithm: &'static str) -> Self {
        Self { id, algorithm, secret: self.secret.clone() }
    }

    fn ecdsa(&self) -> EcdsaKeyPair {
        let curve = match self.algorithm {
            "ES256" => &signature::ECDSA_P256_SHA256_FIXED_SIGNING,
            _ => &signature::ECDSA_P384_SHA384_FIXED_SIGNING,
        };
        EcdsaKeyPair::from_pkcs8(curve, &self.secret, &SystemRandom::new()).unwrap()
    }

    fn ed25519(&self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(&self.secret).unwrap()
    }

    pub fn jwk(&self) -> Value {
        let fields = match self.algorithm.split_at(2) {
            ("HS", _) => json!({"kty": "oct", "k": base64(&self.secret)}),
            ("Ed", _) => json!({"kty": "OKP", "crv": "Ed25519", "x": base64(self.ed25519().public_key())}),
            ("ES", bits) => {
                let point = self.ecdsa().public_key().as_ref()[1..].to_vec();
                let (x, y) = point.split_at(point.len() / 2);
                json!({"kty": "EC", "crv": format!("P-{bits}"), "x": base64(x), "y": base64(y)})
            }
            _ => {
                let RsaPublicKeyComponents::<Vec<u8>> { n, e } =
                    RsaKeyPair::from_pkcs8(&self.secret).unwrap().public().into();
                json!({"kty": "RSA", "n": base64(n), "e": base64(e)})
            }
        };
        changed(fields, json!({"kid": self.id}))
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_under(json!({}), claims)
    }

    pub fn sign_under(&self, header: Value, claims: &Value) -> String {
        let header = changed(json!({"typ": "JWT", "alg": self.algorithm, "kid": self.id}), header);
        let signed = format!("{}.{}", base64(header.to_string()), base64(claims.to_string()));
        let (bytes, random) = (signed.as_bytes(), SystemRandom::new());
        let by_hmac = |hash| base64(hmac::sign(&hmac::Key::new(hash, &self.secret), bytes));
        let by_rsa = |padding: &'static dyn signature::RsaEncoding| {
            let mut signature = [0; 256];
            RsaKeyPair::from_pkcs8(&self.secret).unwrap().sign(padding, &random, bytes, &mut signature).unwrap();
            base64(signature)
        };
        let signature = match self.algorithm {
            "HS256" => by_hmac(hmac::HMAC_SHA256),
            "HS384" => by_hmac(hmac::HMAC_SHA384),
            "HS512" => by_hmac(hmac::HMAC_SHA512),
            "RS256" => by_rsa(&signature::RSA_PKCS1_SHA256),
            "RS384" => by_rsa(&signature::RSA_PKCS1_SHA384),
            "RS512" => by_rsa(&signature::RSA_PKCS1_SHA512),
            "PS256" => by_rsa(&signature::RSA_PSS_SHA256),
            "PS384" => by_rsa(&signature::RSA_PSS_SHA384),
            "PS512" => by_rsa(&signature::RSA_PSS_SHA512),
            "ES256" | "ES384" => base64(self.ecdsa().sign(&random, bytes).unwrap()),
            "EdDSA" => base64(self.ed25519().sign(bytes)),
            _ => String::new(),
        };
        format!("{signed}.{signature}")
    }
}
