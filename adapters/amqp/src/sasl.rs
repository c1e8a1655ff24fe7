//! The SASL mechanisms by which a client logs in.

use crossdock_core::{Broker, Credentials, Identity, Peer, Value};

use crate::codec::table;
use crate::fault::{Code, Fault};

/// The mechanisms to offer. Clients take the first that they know.
pub(crate) fn mechanisms(peer: &Peer) -> &'static [&'static str] {
    match peer.certified_user {
        Some(_) => &["PLAIN", "AMQPLAIN", "EXTERNAL", "ANONYMOUS"],
        None => &["PLAIN", "AMQPLAIN", "ANONYMOUS"],
    }
}

pub(crate) async fn authenticate(
    mechanism: &str,
    response: &[u8],
    peer: &Peer,
    broker: &Broker,
) -> Result<Identity, Fault> {
    let refuse = |reason: &dyn std::fmt::Display| {
        Code::AccessRefused.because(format!("Login was refused using authentication mechanism {mechanism}: {reason}"))
    };
    let login;
    let credentials = match mechanism {
        "PLAIN" | "AMQPLAIN" => {
            let parsed = if mechanism == "PLAIN" { plain(response) } else { amqplain(response) };
            login = parsed.ok_or_else(|| refuse(&"the response is malformed"))?;
            Credentials::Password { user: &login.0, password: &login.1 }
        }
        "ANONYMOUS" => Credentials::Anonymous,
        "EXTERNAL" => Credentials::Certificate,
        _ => return Err(Code::CommandInvalid.because(format!("unknown authentication mechanism '{mechanism}'"))),
    };
    broker.authenticate(credentials, peer).await.map_err(|error| refuse(&error))
}

/// The user and password in `AUTHZID NUL USER NUL PASSWORD`.
fn plain(response: &[u8]) -> Option<(String, Vec<u8>)> {
    let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
    Some((str::from_utf8(parts.next()?).ok()?.to_owned(), parts.next()?.to_vec()))
}

/// The user and password in a field table.
fn amqplain(response: &[u8]) -> Option<(String, Vec<u8>)> {
    let find = |name: &[u8]| {
        let mut entries = table::entries(response).flatten();
        match entries.find(|entry| entry.name == name && entry.field.is_well_formed())?.field.decode() {
            Value::Text(text) => Some(text.into_bytes()),
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    };
    Some((String::from_utf8(find(b"LOGIN")?).ok()?, find(b"PASSWORD")?))
}
