//! Just enough of ASN.1's encoding for LDAP messages and certificates.

/// The tag and the contents of each element.
pub(crate) fn elements(mut bytes: &[u8]) -> Vec<(u8, &[u8])> {
    let mut found = Vec::new();
    while let [tag, first, rest @ ..] = bytes {
        let (long, rest) = rest.split_at(usize::from(first.saturating_sub(0x80)));
        let len = if long.is_empty() {
            usize::from(*first)
        } else {
            long.iter().fold(0, |len, &it| len << 8 | usize::from(it))
        };
        found.push((*tag, &rest[..len]));
        bytes = &rest[len..];
    }
    found
}

pub(crate) fn tagged(tag: u8, contents: &[u8]) -> Vec<u8> {
    let len = match (contents.len() as u16).to_be_bytes() {
        [0, low @ ..0x80] => vec![low],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag], &len[..], contents].concat()
}
