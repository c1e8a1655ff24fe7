//! Logging a call in, before any of its body is read.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use crossdock_core::{AuditLog, Client, Credentials, Identity};
use hyper::http::{self, HeaderMap};
use tokio_stream::StreamExt;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, BoxStream, Service};
use tonic::server::NamedService;
use tonic::{Code, Request, Response, Status};

use super::status::{invalid, refusal};
use super::stream::Responses;
use super::{Reply, Result};
use crate::line::{Line, Login};

const REFUSING: &str = "refusing a gRPC call";

/// A call that has logged in.
pub(super) struct Call {
    pub client: Client,
    pub line: Arc<Line>,
}

/// What [`Door`] leaves in a request.
#[derive(Clone)]
struct Proof {
    identity: Identity,
    mechanism: &'static str,
}

impl Call {
    pub(super) async fn answer<In, Out, Work>(request: Request<In>, work: impl FnOnce(Self, In) -> Work) -> Reply<Out>
    where
        Work: Future<Output = Result<Out>>,
    {
        let (line, (metadata, mut extensions, input)) = (Line::of(&request)?, request.into_parts());
        let Proof { identity, mechanism } = extensions.remove().ok_or_else(|| Status::internal("no login"))?;
        let vhost = metadata.get("vhost").map_or(Ok("/"), |name| str::from_utf8(name.as_encoded_bytes()));
        let vhost = vhost.map_err(|_| invalid("the vhost's name is not UTF-8"))?;
        let client = line.open(Login { protocol: "gRPC", mechanism, identity, vhost, metadata: &metadata });
        let client = client.map_err(refusal)?;
        let log = client.audit_log();
        work(Self { client, line }, input).await.inspect_err(|status| log_refusal(&log, status)).map(Response::new)
    }

    /// For a call that answers with a stream, which may end in a refusal later.
    pub(super) async fn answer_with_stream<In, Out: Send + 'static, Work>(
        request: Request<In>,
        work: impl FnOnce(Self, In) -> Work,
    ) -> Reply<BoxStream<Out>>
    where
        Work: Future<Output = Result<Responses<Out>>>,
    {
        let logged_work = |call: Self, input| async {
            let log = call.client.audit_log();
            let watch = move |response: Result<Out>| response.inspect_err(|status| log_refusal(&log, status));
            Ok(Box::pin(work(call, input).await?.map(watch)) as BoxStream<Out>)
        };
        Self::answer(request, logged_work).await
    }
}

/// A broker that stops, or a caller who leaves, is no mistake in the call.
fn log_refusal(log: &AuditLog, status: &Status) {
    if !matches!(status.code(), Code::Unavailable | Code::Cancelled) {
        log.log_error(REFUSING, status.message());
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
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let mut inner = self.0.clone();
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let Some(line) = head.extensions.get::<Arc<Line>>() else { return Ok(Status::internal("").into_http()) };
            match log_in(line, &head.headers).await {
                Ok(proof) => head.extensions.insert(proof),
                Err(status) => return Ok(status.into_http()),
            };
            let response = inner.call(http::Request::from_parts(head, body)).await?;
            let oversized = response.extensions().get::<Status>().filter(|status| status.code() == Code::OutOfRange);
            Ok(oversized.cloned().map_or(response, |status| unreadable(status).into_http()))
        })
    }
}

/// tonic says `OUT_OF_RANGE` of a request that is too large, where the rest of gRPC says `RESOURCE_EXHAUSTED`.
pub(super) fn unreadable(status: Status) -> Status {
    if status.code() == Code::OutOfRange { Status::resource_exhausted(status.message()) } else { status }
}

async fn log_in(Line { broker, peer, .. }: &Line, headers: &HeaderMap) -> Result<Proof> {
    let (mechanism, identity) = match headers.get(http::header::AUTHORIZATION) {
        Some(header) => {
            let malformed = || {
                let problem = "'authorization' must be 'Basic' and user:password in Base64";
                broker.log_peer_error(peer, REFUSING, problem);
                Status::unauthenticated(problem)
            };
            let (user, password) = header.to_str().ok().and_then(credentials).ok_or_else(malformed)?;
            ("PLAIN", broker.log_in(&user, &password, peer).await)
        }
        None if peer.certified_user.is_some() => {
            ("EXTERNAL", broker.authenticate(Credentials::Certificate, peer).await)
        }
        None => ("ANONYMOUS", broker.authenticate(Credentials::Anonymous, peer).await),
    };
    Ok(Proof { identity: identity.map_err(refusal)?, mechanism })
}

fn credentials(header: &str) -> Option<(String, Vec<u8>)> {
    let (_, encoded) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let mut user = BASE64.decode(encoded.trim()).ok()?;
    let password = user.split_off(user.iter().position(|&byte| byte == b':')? + 1);
    user.pop();
    Some((String::from_utf8(user).ok()?, password))
}
