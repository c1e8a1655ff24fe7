//! A web service and a token issuer for one test.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

/// Serves each connection on a thread of its own, until the tests end.
pub(super) fn serve(handle: impl Fn(TcpStream) -> Option<()> + Send + Sync + 'static) -> SocketAddr {
    let (listener, handle) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(handle));
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let handle = handle.clone();
            thread::spawn(move || handle(socket));
        }
    });
    address
}

pub(super) struct Web {
    pub url: String,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Web {
    /// `answer` gets the service's own URL, and a request as `PATH?FORM`.
    pub(super) fn start(answer: impl Fn(&str, &str) -> String + Send + Sync + 'static) -> Self {
        let asked = Arc::<Mutex<Vec<String>>>::default();
        let record = asked.clone();
        let address = serve(move |mut socket| {
            let mut reader = BufReader::new(&socket);
            let head: Vec<_> =
                reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let length =
                head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let mut request = format!("{}?", head.first()?.split(' ').nth(1)?);
            reader.take(length.unwrap_or(0)).read_to_string(&mut request).ok()?;
            record.lock().unwrap().push(request.clone());
            let body = answer(&format!("http://{}", socket.local_addr().ok()?), &request);
            write!(socket, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len()).ok()
        });
        Self { url: format!("http://{address}"), asked }
    }

    /// How many requests had all of these parts.
    pub(super) fn count(&self, parts: &[&str]) -> usize {
        self.asked.lock().unwrap().iter().filter(|request| parts.iter().all(|part| request.contains(part))).count()
    }
}

pub(super) struct Signer {
    id: &'static str,
    key: EcdsaKeyPair,
}

pub(super) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

impl Signer {
    pub(super) fn new(id: &'static str) -> Self {
        let random = SystemRandom::new();
        let encoded = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
        Self { id, key: EcdsaKeyPair::from_pkcs8(&ES256, encoded.as_ref(), &random).unwrap() }
    }

    pub(super) fn jwk(&self) -> Value {
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        json!({ "kty": "EC", "crv": "P-256", "kid": self.id, "x": BASE64.encode(x), "y": BASE64.encode(y) })
    }

    pub(super) fn sign(&self, claims: &Value) -> String {
        let header = json!({ "alg": "ES256", "kid": self.id });
        let signed = [&header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        format!("{signed}.{}", BASE64.encode(self.key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }
}
