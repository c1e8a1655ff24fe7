//! RocketMQ's credentials: each call is signed with the user's access secret.

use crossdock_core::Credentials;
use hyper::http::request::Parts;
use hyper::http::{Response, header};
use ring::hmac;
use tonic::body::Body;
use tonic::codec::EncodeBody;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic_prost::ProstEncoder;

use super::Result;
use super::fault::refusal;
use crate::auth::{AuthScheme, Authenticated};
use crate::connection::ConnectionState;
use crate::rocketmq_v2::{Code, HeartbeatResponse, Status};

const SCHEME: &str = "MQv2-HMAC-SHA1";
const SIGNED_HEADER: &str = "x-mq-date-time";

#[derive(Clone)]
pub(crate) struct SignatureAuth;

impl AuthScheme for SignatureAuth {
    type Refusal = Status;

    async fn authenticate(connection: &ConnectionState, head: &Parts) -> Result<Authenticated> {
        let malformed = || Status::new(Code::Unauthorized, format!("'authorization' must be a signature by {SCHEME}"));
        let signed = head.headers.get(header::AUTHORIZATION).map(|value| parse(value.as_bytes()).ok_or_else(malformed));
        let Some((user, signature)) = signed.transpose()?.filter(|(user, _)| !user.is_empty()) else {
            return Authenticated::by(Credentials::implied_by(&connection.peer), connection).await.map_err(refusal);
        };
        // Clients disagree on the date's format and time zone, so its age cannot be checked.
        let date = head.headers.get(SIGNED_HEADER).ok_or_else(malformed)?.as_bytes();
        let is_signed_with = &|secret: &[u8]| {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret), date, &signature).is_ok()
        };
        let credentials = Credentials::Signature { user, scheme: SCHEME, is_signed_with };
        Authenticated::by(credentials, connection).await.map_err(refusal)
    }

    fn refuse(status: Status, connection: &ConnectionState, head: &Parts) -> Response<Body> {
        connection.broker.log_peer_error(&connection.peer, "refusing a RocketMQ call", &status.message);
        let error = head.uri.path().ends_with("/Telemetry").then(|| status.to_grpc());
        status_only_response(status, error)
    }

    fn reword(error: &tonic::Status) -> Option<Response<Body>> {
        let is_too_large = matches!(error.code(), tonic::Code::OutOfRange | tonic::Code::ResourceExhausted);
        is_too_large.then(|| status_only_response(Status::new(Code::MessageBodyTooLarge, error.message()), None))
    }
}

/// A refusal that fits any call, since every reply has its status in the same field.
fn status_only_response(status: Status, error: Option<tonic::Status>) -> Response<Body> {
    let reply = tokio_stream::iter([Ok(HeartbeatResponse { status: Some(status) })].into_iter().chain(error.map(Err)));
    let body = EncodeBody::new_server(ProstEncoder::default(), reply, None, Default::default(), None);
    let mut response = Response::new(Body::new(body));
    response.headers_mut().insert(header::CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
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
