//! Requests about streams and super streams.

use crossdock_core::{Table, Value};

use crate::codec::request::Pairs;
use crate::connection::Connection;
use crate::dispatch::{Response, fields};
use crate::fault::Code;

/// A queue's arguments for a request's, which lack the `x-` and are all text.
fn arguments_of(pairs: Pairs) -> Table {
    let argument = |(name, value): (String, String)| {
        let name = if name.starts_with("x-") { name } else { format!("x-{name}") };
        (name, value.parse().map_or(Value::Text(value), Value::Int))
    };
    pairs.into_iter().map(argument).collect()
}

impl Connection {
    pub(crate) async fn create(&mut self, stream: &str, arguments: Pairs) -> Response {
        match self.client.streams().create(stream, arguments_of(arguments)).await? {
            true => Ok(Vec::new()),
            false => Err(Code::StreamExists.because("the stream exists")),
        }
    }

    pub(crate) async fn delete(&mut self, stream: &str) -> Response {
        self.client.streams().delete(stream).await?;
        self.end_users_of(stream);
        Ok(Vec::new())
    }

    pub(crate) async fn create_super_stream(
        &mut self,
        name: &str,
        streams: &[String],
        keys: &[String],
        arguments: Pairs,
    ) -> Response {
        if streams.len() != keys.len() {
            return Err(Code::PreconditionFailed.because("a super stream needs one binding key for each partition"));
        }
        let partitions: Vec<_> = streams.iter().zip(keys).map(|(stream, key)| (&**stream, &**key)).collect();
        self.client.streams().create_super_stream(name, &partitions, &arguments_of(arguments)).await?;
        Ok(Vec::new())
    }

    pub(crate) async fn delete_super_stream(&mut self, name: &str) -> Response {
        self.client.streams().delete_super_stream(name).await?;
        Ok(Vec::new())
    }

    /// A super stream's partitions, or those that a routing key leads to.
    pub(crate) fn partitions(&mut self, super_stream: &str, key: Option<&str>) -> Response {
        let mut partitions = self.client.streams().partitions(super_stream)?;
        partitions.retain(|partition| key.is_none_or(|key| partition.key == key));
        partitions.dedup_by(|a, b| a.stream == b.stream);
        fields(|it| _ = it.list(&partitions, |it, partition| it.string(&partition.stream)))
    }

    pub(crate) async fn stats(&mut self, stream: &str) -> Response {
        let bounds = self.client.streams().bounds(stream).await?;
        // A stream without messages has -1 for each.
        let offset = |offset: u64| if bounds.first < bounds.end { offset } else { u64::MAX };
        let stats = [
            ("first_chunk_id", bounds.first),
            ("last_chunk_id", bounds.last_batch),
            ("committed_chunk_id", bounds.last_batch),
            ("committed_offset", bounds.end.wrapping_sub(1)),
        ];
        fields(|it| _ = it.list(&stats, |it, &(name, value)| it.string(name).u64(offset(value))))
    }

    pub(crate) async fn query_sequence(&mut self, stream: &str, name: &str) -> Response {
        let highest = self.client.streams().highest_id(stream, name).await?;
        fields(|it| _ = it.u64(highest.unwrap_or(0)))
    }

    pub(crate) async fn query_offset(&mut self, stream: &str, name: &str) -> Response {
        let stored = self.client.streams().stored_offset(stream, name).await?;
        let offset = stored.ok_or_else(|| Code::NoOffset.because("no offset is stored under this name"))?;
        fields(|it| _ = it.u64(offset))
    }
}
