//! Masking the passwords in a parameter's URIs, and restoring them when the masked parameter is sent back.

use crossdock_core::Value;

use super::author::tables_in;
use super::{Address, InvalidParameter};

const MASK: &str = "********";
const URI_KEYS: [&str; 3] = ["uri", "src-uri", "dest-uri"];

/// Every URI in a parameter, with the key under which it stands.
fn uris_in(value: &mut Value) -> Vec<(&str, &mut String)> {
    let mut found = Vec::new();
    for (key, uris) in tables_in(value).flatten().filter(|(key, _)| URI_KEYS.contains(&key.as_str())) {
        let uris = match uris {
            Value::List(all) => all.as_mut_slice(),
            one => std::slice::from_mut(one),
        };
        found.extend(
            uris.iter_mut().filter_map(|uri| if let Value::Text(uri) = uri { Some((&**key, uri)) } else { None }),
        );
    }
    found
}

/// The position of the password in a URI. A valid URI has no `@` after its credentials.
fn find_password(uri: &str) -> Option<std::ops::Range<usize>> {
    let endpoint = uri.rfind('@')?;
    let login = uri[..endpoint].rfind('/')? + 1;
    Some(login + uri[login..endpoint].find(':')? + 1..endpoint)
}

pub fn mask_passwords(value: &mut Value) {
    for (_, uri) in uris_in(value) {
        if let Some(password) = find_password(uri) {
            uri.replace_range(password, MASK);
        }
    }
}

/// Replaces each mask by the password that `stored` has for the same user at the same host. Returns whether there was
/// any.
pub fn restore_passwords(value: &mut Value, stored: Option<&Value>) -> Result<bool, InvalidParameter> {
    let mut stored = stored.cloned().unwrap_or(Value::Null);
    let known = uris_in(&mut stored);
    let mut had_mask = false;
    for (key, uri) in uris_in(value) {
        let Some(mask) = find_password(uri).filter(|found| uri[found.clone()] == *MASK) else { continue };
        let address = uri.parse::<Address>().map_err(|problem| InvalidParameter::new(key, problem))?;
        let mut passwords = known.iter().filter_map(|(_, old)| {
            let is_same = old.parse::<Address>().is_ok_and(|old| old.is_same_account(&address));
            Some(&old[find_password(old).filter(|_| is_same)?])
        });
        let missing =
            || InvalidParameter::new(key, "no password is stored for this user at this host: give it in the URI");
        uri.replace_range(mask, passwords.next().ok_or_else(missing)?);
        had_mask = true;
    }
    Ok(had_mask)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upstream(uri: &str) -> Value {
        Value::Table([("uri".to_owned(), Value::List(vec![uri.into()]))].into())
    }

    #[test]
    fn only_the_password_is_masked() {
        for (given, shown) in [
            ("amqp://ada:se:c@ret@far:1/a?heartbeat=1", "amqp://ada:********@far:1/a?heartbeat=1"),
            ("amqp://ada:secret@/shop", "amqp://ada:********@/shop"),
            ("amqp://ada@far:1", "amqp://ada@far:1"),
            ("amqp://far:1", "amqp://far:1"),
        ] {
            let mut value = upstream(given);
            mask_passwords(&mut value);
            assert_eq!(value, upstream(shown));
            restore_passwords(&mut value, Some(&upstream(given))).unwrap();
            assert_eq!(value, upstream(given));
        }
    }

    #[test]
    fn a_password_goes_to_no_other_host_or_user() {
        let stored = upstream("amqps://ada:secret@far:1");
        for uri in ["amqps://ada:*@other:1", "amqps://ada:*@far:2", "amqp://ada:*@far:1", "amqps://bob:*@far:1"] {
            assert!(restore_passwords(&mut upstream(&uri.replace('*', MASK)), Some(&stored)).is_err(), "{uri}");
        }
    }
}
