//! Unpacking a compressed body, which is stored unpacked so that every protocol can read it.

use std::io::{self, Read};

use crate::refusal::{Code, Refusal, Result};

pub const COMPRESSED: i32 = 1;

const METHOD: i32 = 0x700;
const LZ4: i32 = 0x100;
const ZSTD: i32 = 0x200;
const ZLIB: i32 = 0x300;

/// What the strongest level that clients offer takes, for a body of the largest size.
const MAX_ZSTD_WINDOW: u64 = 16 << 20;

/// `None` if the body has more than `limit` bytes.
pub fn inflate(packed: &[u8], sys_flag: i32, limit: usize) -> Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    let mut read = |decoder: &mut dyn Read| decoder.take(limit as u64 + 1).read_to_end(&mut body);
    let outcome = match sys_flag & METHOD {
        0 | ZLIB => read(&mut flate2::bufread::ZlibDecoder::new(packed)),
        LZ4 => read(&mut lz4_flex::frame::FrameDecoder::new(packed)),
        ZSTD => zstd_decoder(packed).and_then(|mut decoder| read(&mut decoder)),
        _ => Err(io::Error::other("its method is unknown")),
    };
    outcome.map_err(|error| Refusal::new(Code::IllegalMessage, format!("the body cannot be unpacked: {error}")))?;
    Ok(Some(body).filter(|body| body.len() <= limit))
}

fn zstd_decoder(packed: &[u8]) -> io::Result<impl Read> {
    ruzstd::decoding::StreamingDecoder::new_with_max_window_size(packed, MAX_ZSTD_WINDOW).map_err(io::Error::other)
}
