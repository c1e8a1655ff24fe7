//! A message's properties: a name, byte 1, a value and byte 2 for each. The last byte 2 may be missing.

const AFTER_NAME: u8 = 1;
const AFTER_VALUE: u8 = 2;

/// A stored message has a signed 16-bit length for them.
pub const MAX_LEN: usize = i16::MAX as usize;

pub const UNIQUE_KEY: &str = "UNIQ_KEY";
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
pub const PRODUCER_GROUP: &str = "PGROUP";

/// What a broker adds to every message: its cluster's name, its region, and whether to trace.
pub const ADDED_BY_BROKER: [&str; 3] = ["CLUSTER", "MSG_REGION", "TRACE_ON"];

/// Each name with its value. An item without a value is left out.
#[inline]
pub fn pairs(mut properties: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let items = std::iter::from_fn(move || {
        let len = memchr::memchr(AFTER_VALUE, properties).unwrap_or(properties.len());
        let item = properties.split_off(..len).filter(|item| !item.is_empty() || !properties.is_empty())?;
        properties.split_off_first();
        Some(item)
    });
    items.filter_map(|item| item.iter().position(|&byte| byte == AFTER_NAME).map(|at| (&item[..at], &item[at + 1..])))
}

#[inline]
pub fn find<'a>(properties: &'a [u8], name: &str) -> Option<&'a [u8]> {
    // Most names that are asked for are missing, and their first letter shows that at once.
    let starts = memchr::memchr_iter(*name.as_bytes().first()?, properties);
    starts.filter(|&at| at == 0 || properties[at - 1] == AFTER_VALUE).find_map(|at| {
        let rest = properties[at..].strip_prefix(name.as_bytes())?.strip_prefix(&[AFTER_NAME])?;
        Some(&rest[..memchr::memchr(AFTER_VALUE, rest).unwrap_or(rest.len())])
    })
}

pub fn find_text<'a>(properties: &'a [u8], name: &str) -> Option<&'a str> {
    str::from_utf8(find(properties, name)?).ok()
}

/// Appends a property. The two separators have no escape, so within a name or a value they become blanks.
pub fn push(properties: &mut Vec<u8>, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
    for (text, separator) in [(name.as_ref(), AFTER_NAME), (value.as_ref(), AFTER_VALUE)] {
        properties.extend(text.iter().map(|&byte| if matches!(byte, AFTER_NAME | AFTER_VALUE) { b' ' } else { byte }));
        properties.push(separator);
    }
}

/// Appends properties as they are, so that more can follow.
#[inline]
pub fn append(out: &mut Vec<u8>, properties: &[u8]) {
    out.extend_from_slice(properties);
    if properties.last().is_some_and(|&last| last != AFTER_VALUE) {
        out.push(AFTER_VALUE);
    }
}
