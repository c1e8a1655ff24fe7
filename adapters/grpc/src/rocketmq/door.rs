//! Checking a call's signature, before any of its body is read.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crossdock_core::{Client, Credentials, ErrorKind, Identity};
use hyper::http::{self, HeaderMap};
use ring::hmac;
use tonic::Request;
use tonic::body::Body;
use tonic::codec::EncodeBody;
use tonic::codegen::{BoxFuture, Service};
use tonic::metadata::{GRPC_CONTENT_TYPE, MetadataMap};
use tonic::server::NamedService;
use tonic_prost::ProstEncoder;

use super::Result;
use super::presence::{ClientKey, Presences};
use super::status::refusal;
use crate::line::{Line, Login};
use crate::rocketmq_v2::{Code, HeartbeatResponse, Resource, Status};

const SCHEME: &str = "MQv2-HMAC-SHA1";
const SIGNED_HEADER: &str = "x-mq-date-time";
const MAX_TOPIC_LEN: usize = 255;

/// A call that has logged in.
pub(super) struct Call {
    pub line: Arc<Line>,
    pub presences: Arc<Presences>,
    pub client_key: ClientKey,
    proof: Proof,
    metadata: MetadataMap,
}

/// What [`Door`] leaves in a request.
#[derive(Clone)]
struct Proof {
    identity: Identity,
    mechanism: &'static str,
}

impl Call {
    pub(super) fn of<T>(request: Request<T>, presences: &Arc<Presences>) -> tonic::Result<(Self, T)> {
        let (line, (metadata, mut extensions, input)) = (Line::of(&request)?, request.into_parts());
        let proof: Proof = extensions.remove().ok_or_else(|| tonic::Status::internal("no login"))?;
        let id = metadata.get("x-mq-client-id").map(|id| String::from_utf8_lossy(id.as_encoded_bytes()).into_owned());
        let id = id.unwrap_or_else(|| line.peer.address.to_string());
        let client_key = ClientKey { user: proof.identity.user().to_owned(), id };
        Ok((Self { line, presences: presences.clone(), client_key, proof, metadata }, input))
    }

    /// Some clients name their namespace in the resource, and others in a header.
    pub(super) fn vhost<'a>(&'a self, resource: Option<&'a Resource>) -> Result<&'a str> {
        let in_header =
            self.metadata.get("x-mq-namespace").map_or(Ok(""), |name| str::from_utf8(name.as_encoded_bytes()));
        let in_header = in_header.map_err(|_| Status::new(Code::Forbidden, "the namespace is not UTF-8"))?;
        let in_resource = resource.map_or("", |resource| &resource.resource_namespace);
        Ok([in_resource, in_header].into_iter().find(|name| !name.is_empty()).unwrap_or("/"))
    }

    pub(super) fn open(&self, vhost: &str) -> Result<Client> {
        let Proof { identity, mechanism } = self.proof.clone();
        let login = Login { protocol: "RocketMQ 5", mechanism, identity, vhost, metadata: &self.metadata };
        self.line.open(login).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Status::new(Code::Forbidden, format!("{error}: a namespace is a vhost's name")),
            _ => refusal(error),
        })
    }

    /// A client in the topic's vhost, and the topic's name.
    pub(super) fn enter<'a>(&self, topic: Option<&'a Resource>) -> Result<(Client, &'a str)> {
        let client = self.open(self.vhost(topic)?)?;
        match topic.map(|topic| &*topic.name).filter(|name| (1..=MAX_TOPIC_LEN).contains(&name.len())) {
            Some(name) => Ok((client, name)),
            None => Err(Status::new(Code::IllegalTopic, format!("a topic needs a name of 1 to {MAX_TOPIC_LEN} bytes"))),
        }
    }

    pub(super) fn show_life(&self) {
        self.presences.find(&self.client_key);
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

/// Lets in the calls of known users.
#[derive(Clone)]
pub(crate) struct Door<S>(pub S);

impl<S: NamedService> NamedService for Door<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Door<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<S::Response, Infallible>;

    /// Generated services are always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<std::result::Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let mut inner = self.0.clone();
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let Some(line) = head.extensions.get::<Arc<Line>>() else {
                return Ok(tonic::Status::internal("").into_http());
            };
            match log_in(line, &head.headers).await {
                Ok(proof) => head.extensions.insert(proof),
                Err(status) => {
                    line.broker.log_peer_error(&line.peer, "refusing a RocketMQ call", &status.message);
                    let error = head.uri.path().ends_with("/Telemetry").then(|| status.to_grpc());
                    return Ok(lone(status, error));
                }
            };
            let response = inner.call(http::Request::from_parts(head, body)).await?;
            Ok(match response.extensions().get::<tonic::Status>() {
                Some(status) if matches!(status.code(), tonic::Code::OutOfRange | tonic::Code::ResourceExhausted) => {
                    lone(Status::new(Code::MessageBodyTooLarge, status.message()), None)
                }
                _ => response,
            })
        })
    }
}

/// The refusal of any call: every reply has its status in the same field.
fn lone(status: Status, error: Option<tonic::Status>) -> http::Response<Body> {
    let reply = tokio_stream::iter([Ok(HeartbeatResponse { status: Some(status) })].into_iter().chain(error.map(Err)));
    let body = EncodeBody::new_server(ProstEncoder::default(), reply, None, Default::default(), None);
    let mut response = http::Response::new(Body::new(body));
    response.headers_mut().insert(http::header::CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}

async fn log_in(Line { broker, peer, .. }: &Line, headers: &HeaderMap) -> Result<Proof> {
    let malformed = || Status::new(Code::Unauthorized, format!("'authorization' must be a signature by {SCHEME}"));
    let signed = headers.get(http::header::AUTHORIZATION).map(|header| parse(header.as_bytes()).ok_or_else(malformed));
    let (mechanism, identity) = match signed.transpose()?.filter(|(user, _)| !user.is_empty()) {
        Some((user, signature)) => {
            // Clients disagree on its format and its time zone, so it cannot be judged.
            let date = headers.get(SIGNED_HEADER).ok_or_else(malformed)?.as_bytes();
            let is_signed_with = |secret: &[u8]| {
                hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret), date, &signature).is_ok()
            };
            (
                SCHEME,
                broker
                    .authenticate(
                        Credentials::Signature { user, scheme: SCHEME, is_signed_with: &is_signed_with },
                        peer,
                    )
                    .await,
            )
        }
        None if peer.certified_user.is_some() => {
            ("EXTERNAL", broker.authenticate(Credentials::Certificate, peer).await)
        }
        None => ("ANONYMOUS", broker.authenticate(Credentials::Anonymous, peer).await),
    };
    Ok(Proof { identity: identity.map_err(refusal)?, mechanism })
}

/// The user and the signature in `MQv2-HMAC-SHA1 Credential=USER/..., SignedHeaders=..., Signature=HEX`.
fn parse(header: &[u8]) -> Option<(&str, Vec<u8>)> {
    let fields = str::from_utf8(header).ok()?.strip_prefix(SCHEME)?;
    let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
    let user = field("Credential=")?.split('/').next()?;
    Some((user, hex::decode(field("Signature=")?).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_is_read_as_each_client_writes_it() {
        for (credential, signature, user) in
            [("ann", "0aFf", "ann"), ("ann/region/mq", "0AFF", "ann"), ("", "0aff", "")]
        {
            let header =
                format!("{SCHEME} Credential={credential}, SignedHeaders={SIGNED_HEADER}, Signature={signature}");
            assert_eq!(parse(header.as_bytes()), Some((user, vec![10, 255])));
        }
    }

    #[test]
    fn anything_else_is_no_signature() {
        let bad = [
            "",
            "Basic YTpi",
            "MQv2-HMAC-SHA1",
            "MQv2-HMAC-SHA1 Credential=a",
            "MQv2-HMAC-SHA1 Credential=a, Signature=é",
        ];
        assert_eq!(bad.map(|header| parse(header.as_bytes())), [const { None }; 5]);
    }
}
