//! The versions of STOMP, which differ mostly in how they escape headers.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Version {
    /// Has no escapes.
    V1_0,
    /// Has no escape for a carriage return.
    V1_1,
    #[default]
    V1_2,
}

impl Version {
    /// The highest supported version in an `accept-version` header.
    pub(crate) fn negotiate(accepted: &[u8]) -> Option<Self> {
        let is_accepted =
            |ours: &Self| accepted.split(|&byte| byte == b',').any(|v| v.trim_ascii() == ours.number().as_bytes());
        [Self::V1_2, Self::V1_1, Self::V1_0].into_iter().find(is_accepted)
    }

    pub(crate) fn protocol(self) -> &'static str {
        match self {
            Self::V1_0 => "STOMP 1.0",
            Self::V1_1 => "STOMP 1.1",
            Self::V1_2 => "STOMP 1.2",
        }
    }

    pub(crate) fn number(self) -> &'static str {
        &self.protocol()["STOMP ".len()..]
    }

    /// Appends a header's value. Whatever the version, nothing in it can end the line or the frame.
    #[inline]
    pub(crate) fn escape(self, text: &[u8], out: &mut Vec<u8>) {
        let is_special = |byte: u8| matches!(byte, b'\n' | b'\r' | b':' | b'\\' | 0);
        if !text.iter().fold(false, |found, &byte| found | is_special(byte)) {
            return out.extend_from_slice(text);
        }
        for &byte in text {
            match (byte, self) {
                (0, _) => out.extend_from_slice(b"%00"),
                (b'\n', _) => out.extend_from_slice(b"\\n"),
                (b'\r', Self::V1_2) => out.extend_from_slice(b"\\r"),
                (b':', Self::V1_1 | Self::V1_2) => out.extend_from_slice(b"\\c"),
                (b'\\', Self::V1_1 | Self::V1_2) => out.extend_from_slice(b"\\\\"),
                _ => out.push(byte),
            }
        }
    }
}

/// Returns `None` if the text has an undefined escape.
pub(crate) fn unescape(text: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !text.contains(&b'\\') {
        return Some(text.into());
    }
    let mut plain = Vec::with_capacity(text.len());
    let mut bytes = text.iter();
    while let Some(&byte) = bytes.next() {
        plain.push(match byte {
            b'\\' => match bytes.next()? {
                b'n' => b'\n',
                b'r' => b'\r',
                b'c' => b':',
                b'\\' => b'\\',
                _ => return None,
            },
            _ => byte,
        });
    }
    Some(plain.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn escaped(version: Version, text: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        version.escape(text, &mut out);
        out
    }

    #[test]
    fn highest_common_version_wins() {
        assert_eq!(Version::negotiate(b"1.0, 1.2,1.1"), Some(Version::V1_2));
        assert_eq!(Version::negotiate(b"2.0,1.1"), Some(Version::V1_1));
        assert_eq!(Version::negotiate(b"1.3,"), None);
    }

    #[test]
    fn each_version_escapes_what_it_can() {
        let text = b"a:b\\c\rd\ne";
        assert_eq!(escaped(Version::V1_0, text), b"a:b\\c\rd\\ne");
        assert_eq!(escaped(Version::V1_1, text), b"a\\cb\\\\c\rd\\ne");
        assert_eq!(escaped(Version::V1_2, text), b"a\\cb\\\\c\\rd\\ne");
    }

    #[test]
    fn any_text_comes_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: Vec<u8> = (0..random.usize(..12)).map(|_| *random.choice(b"\\\r\n:cnr \xff").unwrap()).collect();
            assert_eq!(unescape(&escaped(Version::V1_2, &text)).unwrap(), text);
        }
    }
}
