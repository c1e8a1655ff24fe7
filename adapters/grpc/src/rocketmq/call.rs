//! One call of a RocketMQ client: who has made it, its vhost and its deadline.

use std::sync::Arc;
use std::time::Duration;

use crossdock_core::{Client, ErrorKind};
use tonic::Request;
use tonic::metadata::MetadataMap;

use super::Result;
use super::fault::refusal;
use super::session::{ClientKey, SessionRegistry};
use crate::auth::Authenticated;
use crate::connection::{ConnectionState, Login};
use crate::rocketmq_v2::{Code, Resource, Status};

const MAX_TOPIC_LEN: usize = 255;

/// A call that has logged in.
pub(super) struct Call {
    pub connection: Arc<ConnectionState>,
    pub sessions: Arc<SessionRegistry>,
    pub client_key: ClientKey,
    caller: Authenticated,
    metadata: MetadataMap,
}

impl Call {
    pub(super) fn of<T>(request: Request<T>, sessions: &Arc<SessionRegistry>) -> tonic::Result<(Self, T)> {
        let connection = ConnectionState::of(&request)?;
        let (metadata, mut extensions, input) = request.into_parts();
        let caller: Authenticated = extensions.remove().ok_or_else(|| tonic::Status::internal("no login"))?;
        let id = metadata.get("x-mq-client-id").map(|id| String::from_utf8_lossy(id.as_encoded_bytes()).into_owned());
        let id = id.unwrap_or_else(|| connection.peer.address.to_string());
        let client_key = ClientKey { user: caller.identity.user().to_owned(), id };
        Ok((Self { connection, sessions: sessions.clone(), client_key, caller, metadata }, input))
    }

    /// Some clients name their namespace in the resource, and others in a header.
    pub(super) fn vhost<'a>(&'a self, resource: Option<&'a Resource>) -> Result<&'a str> {
        let in_header =
            self.metadata.get("x-mq-namespace").map_or(Ok(""), |name| str::from_utf8(name.as_encoded_bytes()));
        let in_header = in_header.map_err(|_| Status::new(Code::Forbidden, "the namespace is not UTF-8"))?;
        let in_resource = resource.map_or("", |resource| &resource.resource_namespace);
        Ok([in_resource, in_header].into_iter().find(|name| !name.is_empty()).unwrap_or(self.default_vhost()))
    }

    pub(super) fn default_vhost(&self) -> &str {
        &self.connection.broker.options().default_vhost
    }

    pub(super) fn open(&self, vhost: &str) -> Result<Client> {
        let Authenticated { identity, mechanism } = self.caller.clone();
        let login = Login { protocol: "RocketMQ 5", mechanism, identity, vhost, metadata: &self.metadata };
        self.connection.open(login).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Status::new(Code::Forbidden, format!("{error}: a namespace is a vhost's name")),
            _ => refusal(error),
        })
    }

    /// A client in the topic's vhost, and the topic's name.
    pub(super) fn open_for_topic<'a>(&self, topic: Option<&'a Resource>) -> Result<(Client, &'a str)> {
        let client = self.open(self.vhost(topic)?)?;
        match topic.map(|topic| &*topic.name).filter(|name| (1..=MAX_TOPIC_LEN).contains(&name.len())) {
            Some(name) => Ok((client, name)),
            None => Err(Status::new(Code::IllegalTopic, format!("a topic needs a name of 1 to {MAX_TOPIC_LEN} bytes"))),
        }
    }

    pub(super) fn touch(&self) {
        self.sessions.find(&self.client_key);
    }

    /// How long the client waits for the answer.
    pub(super) fn timeout(&self) -> Option<Duration> {
        let header = self.metadata.get("grpc-timeout")?.to_str().ok()?;
        let (count, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
        let unit = match unit {
            "H" => Duration::from_secs(3600),
            "M" => Duration::from_secs(60),
            "S" => Duration::from_secs(1),
            "m" => Duration::from_millis(1),
            "u" => Duration::from_micros(1),
            "n" => Duration::from_nanos(1),
            _ => return None,
        };
        unit.checked_mul(count.parse().ok()?)
    }
}
