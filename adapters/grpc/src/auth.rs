//! The middleware that authenticates each call before any of its body is read, so that a stranger cannot make the
//! broker buffer or decode a large request.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};

use crossdock_core::{Credentials, Identity};
use hyper::http::request::Parts;
use hyper::http::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service};
use tonic::server::NamedService;

use crate::connection::ConnectionState;

/// Who has made a call. [`AuthLayer`] puts it into the request's extensions.
#[derive(Clone)]
pub(crate) struct Authenticated {
    pub identity: Identity,
    pub mechanism: &'static str,
}

impl Authenticated {
    pub(crate) async fn by(credentials: Credentials<'_>, connection: &ConnectionState) -> crossdock_core::Result<Self> {
        let identity = connection.broker.authenticate(credentials, &connection.peer).await?;
        Ok(Self { identity, mechanism: credentials.mechanism() })
    }
}

/// Where a service's clients put their credentials, and how the service words a refusal.
pub(crate) trait AuthScheme: Clone + Send + 'static {
    type Refusal;

    fn authenticate(
        connection: &ConnectionState,
        head: &Parts,
    ) -> impl Future<Output = Result<Authenticated, Self::Refusal>> + Send;

    /// The response to a call that did not authenticate.
    fn refuse(refusal: Self::Refusal, connection: &ConnectionState, head: &Parts) -> Response<Body>;

    /// The response to send in place of an error that tonic has made, such as for a request that is too large.
    fn reword(error: &Status) -> Option<Response<Body>>;
}

/// Passes only authenticated calls on to the service `S`.
#[derive(Clone)]
pub(crate) struct AuthLayer<A, S> {
    service: S,
    scheme: PhantomData<A>,
}

impl<A, S> AuthLayer<A, S> {
    pub(crate) fn new(service: S) -> Self {
        Self { service, scheme: PhantomData }
    }
}

impl<A, S: NamedService> NamedService for AuthLayer<A, S> {
    const NAME: &'static str = S::NAME;
}

impl<A: AuthScheme, S> Service<Request<Body>> for AuthLayer<A, S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<S::Response, Infallible>;

    /// Generated services are always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let mut service = self.service.clone();
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let Some(connection) = head.extensions.get::<Arc<ConnectionState>>() else {
                return Ok(Status::internal("the call has no connection").into_http());
            };
            let caller = match A::authenticate(connection, &head).await {
                Ok(caller) => caller,
                Err(refusal) => return Ok(A::refuse(refusal, connection, &head)),
            };
            head.extensions.insert(caller);
            let response = service.call(Request::from_parts(head, body)).await?;
            Ok(response.extensions().get::<Status>().and_then(A::reword).unwrap_or(response))
        })
    }
}
