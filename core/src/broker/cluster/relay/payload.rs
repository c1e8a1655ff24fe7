//! A response of any type, which is encoded only if it leaves the node.

use std::any::Any;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::types::codec;
use crate::types::error::{Error, Result};

pub(crate) struct Payload(Form);

enum Form {
    Local(Box<dyn Response>),
    Encoded(Bytes),
}

trait Response: Any + Send + Sync {
    fn encode(&self) -> Vec<u8>;
}

impl<T: Serialize + Send + Sync + 'static> Response for T {
    fn encode(&self) -> Vec<u8> {
        codec::encode(self)
    }
}

impl Payload {
    pub(crate) fn new(response: impl Serialize + Send + Sync + 'static) -> Self {
        Self(Form::Local(Box::new(response)))
    }

    pub(super) fn take<T: DeserializeOwned + 'static>(self) -> Result<T> {
        let malformed = |problem: String| Error::Unavailable(format!("the response of a queue's leader: {problem}"));
        match self.0 {
            Form::Local(response) => match (response as Box<dyn Any>).downcast() {
                Ok(response) => Ok(*response),
                Err(_) => Err(malformed("it is for another kind of request".into())),
            },
            Form::Encoded(bytes) => codec::decode(&bytes).map_err(|error| malformed(error.to_string())),
        }
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Form::Local(response) => serializer.serialize_bytes(&(**response).encode()),
            Form::Encoded(bytes) => serializer.serialize_bytes(bytes),
        }
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Bytes::deserialize(deserializer).map(|bytes| Self(Form::Encoded(bytes)))
    }
}
