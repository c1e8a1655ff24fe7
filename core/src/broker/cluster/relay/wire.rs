//! The encoding of a relay stream between two nodes: length-prefixed postcard frames.

use std::io;
use std::marker::PhantomData;

use bytes::{BufMut, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};

use crate::types::codec;

/// Large enough for the largest transaction of the largest messages.
const MAX_FRAME_LEN: usize = 2047 << 20;

/// Decodes frames as `T`, and encodes any value.
pub(super) struct Frames<T> {
    lengths: LengthDelimitedCodec,
    item: PhantomData<fn() -> T>,
}

impl<T> Default for Frames<T> {
    fn default() -> Self {
        Self { lengths: LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_LEN).new_codec(), item: PhantomData }
    }
}

impl<T: DeserializeOwned> Decoder for Frames<T> {
    type Item = T;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<T>> {
        self.lengths.decode(input)?.map(|frame| codec::decode(&frame)).transpose()
    }
}

impl<T, V: Serialize> Encoder<V> for Frames<T> {
    type Error = io::Error;

    /// Encodes straight into the output buffer, which saves a copy of each body.
    fn encode(&mut self, value: V, output: &mut BytesMut) -> io::Result<()> {
        let start = output.len();
        output.put_u32(0);
        postcard::to_io(&value, output.writer()).map_err(io::Error::other)?;
        let len = output.len() - start - 4;
        if len > MAX_FRAME_LEN {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        output[start..start + 4].copy_from_slice(&(len as u32).to_be_bytes());
        Ok(())
    }
}
