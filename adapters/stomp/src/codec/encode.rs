//! The pieces of the frames that the broker sends.

use crate::codec::version::Version;

const CONTENT_LENGTH: &[u8] = b"content-length:";

#[inline]
pub(crate) fn header(out: &mut Vec<u8>, version: Version, name: &[u8], value: &[u8]) {
    // Even in 1.0, a colon in a name must not turn it into another header.
    if name.contains(&b':') { Version::V1_2 } else { version }.escape(name, out);
    out.push(b':');
    version.escape(value, out);
    out.push(b'\n');
}

/// Appends a header whose value is a number. `name` includes the colon.
#[inline]
pub(crate) fn number(out: &mut Vec<u8>, name: &[u8], value: u64) {
    out.extend_from_slice(name);
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    out.push(b'\n');
}

/// Appends `content-length` and the body, which ends the frame.
#[inline]
pub(crate) fn body(out: &mut Vec<u8>, body: &[u8]) {
    out.reserve(body.len() + 48);
    end_of_head(out, body.len());
    out.extend_from_slice(body);
    out.push(0);
}

#[inline]
pub(crate) fn end_of_head(out: &mut Vec<u8>, body_len: usize) {
    number(out, CONTENT_LENGTH, body_len as u64);
    out.push(b'\n');
}

/// The length of the first frame or heart-beat in bytes that this adapter has written, for a transport that carries
/// frames one by one. They need only hold its head. If they do not, it is their own length.
pub fn frame_len(written: &[u8]) -> usize {
    if written.starts_with(b"\n") {
        return 1;
    }
    let mut start = 0;
    let mut body_len = 0;
    for end in memchr::memchr_iter(b'\n', written) {
        if end == start {
            return (end + 2).saturating_add(body_len);
        }
        if let Some(digits) = written[start..end].strip_prefix(CONTENT_LENGTH) {
            body_len = crate::codec::frame::whole_number(digits).unwrap_or(0) as usize;
        }
        start = end + 1;
    }
    written.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_frames_are_told_apart() {
        let mut message = b"MESSAGE\n".to_vec();
        header(&mut message, Version::V1_0, b"content-length:9", b"\n\ncontent-length:7\0");
        body(&mut message, b"\0\n\ncontent-length:1\n\0");
        let frames: [&[u8]; 4] = [b"RECEIPT\nreceipt-id:1\n\n\0", b"\n", &message, b"\n"];
        let mut rest = &frames.concat()[..];
        for frame in frames {
            assert_eq!(rest.split_off(..frame_len(rest)), Some(frame));
        }
    }
}
