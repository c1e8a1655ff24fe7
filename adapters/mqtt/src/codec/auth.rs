//! AUTH, by which an MQTT 5 client hands in a new token.

use super::frame::AUTH;
use super::property::{AUTHENTICATION_DATA, AUTHENTICATION_METHOD, Allowed, REASON_STRING, Value};
use super::{Reader, put_binary};
use crate::fault::{Fault, Result};

const REAUTHENTICATE: u8 = 0x19;
/// The authentication methods whose data is a token. MQTT has no registry of them, and these names are in use.
const NAMES: [&str; 3] = ["OAUTH2-JWT", "OAUTH2", "JWT"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TokenMethod(u8);

impl TokenMethod {
    pub(crate) fn named(name: &str) -> Option<Self> {
        NAMES.iter().position(|&known| known == name).map(|index| Self(index as u8))
    }

    pub(crate) fn name(self) -> &'static str {
        NAMES[usize::from(self.0)]
    }
}

/// Returns the method and the token. `agreed` is the method of the CONNECT.
pub(crate) fn read_auth(body: &[u8], agreed: Option<TokenMethod>) -> Result<(TokenMethod, Vec<u8>)> {
    let agreed = agreed.ok_or_else(|| Fault::protocol("AUTH needs an authentication method, and none was agreed"))?;
    let mut reader = Reader(body);
    if reader.u8()? != REAUTHENTICATE {
        return Err(Fault::protocol("an AUTH can only start a re-authentication"));
    }
    let (mut method, mut token) = (None, Vec::new());
    for property in
        reader.properties(const { Allowed::of(&[AUTHENTICATION_METHOD, AUTHENTICATION_DATA, REASON_STRING]) })?
    {
        let property = property?;
        match property.value {
            Value::Text(name) if property.id == AUTHENTICATION_METHOD => method = TokenMethod::named(name),
            Value::Binary(data) => token = data.to_vec(),
            _ => {}
        }
    }
    reader.finish()?;
    if method != Some(agreed) {
        return Err(Fault::protocol("an AUTH must have the authentication method of the CONNECT"));
    }
    Ok((agreed, token))
}

pub(crate) fn write_success(method: TokenMethod, out: &mut Vec<u8>) {
    let properties_len = 3 + method.name().len() as u8;
    out.extend([AUTH, 2 + properties_len, 0, properties_len, AUTHENTICATION_METHOD]);
    put_binary(out, method.name().as_bytes());
}
