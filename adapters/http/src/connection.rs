//! Serving one HTTP connection, and the steps that every request passes before and after its handler.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::header::CONNECTION;
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderValue, Request, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use crossdock_core::{Broker, Connection, Output, Peer};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio_io_timeout::TimeoutStream;

use crate::error::ApiError;
use crate::node::Node;
use crate::{Http, audit, body, origin};

const MAX_HEAD_BYTES: usize = 64 << 10;
const SMALL_BODY_BYTES: usize = 64 << 10;

/// How long a client may take to send a request's head, be idle between requests, or leave a response unread.
pub(crate) const IO_TIMEOUT: Duration = Duration::from_secs(30);

/// What a handler knows about the connection. Each request carries a copy in its extensions.
#[derive(Clone)]
pub(crate) struct Context {
    pub broker: Broker,
    pub node: Arc<Node>,
    pub peer: Peer,
    /// It has come through the control socket.
    pub is_owner: bool,
}

pub(crate) async fn serve(http: &Http, connection: Connection, broker: Broker, is_owner: bool) {
    let Connection { mut transport, peer, .. } = connection;
    let context = Context { broker, node: http.node.clone(), peer, is_owner };
    let router = TowerToHyperService::new(http.router.clone());
    let service = service_fn(|request| handle_request(request, &http.path_prefix, &context, &router));
    {
        let mut stream = TimeoutStream::new(&mut *transport);
        stream.set_write_timeout(Some(IO_TIMEOUT));
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(IO_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        // Otherwise hyper may copy a response into a buffer of its own, where it no longer counts.
        server.writev(true);
        let mut serving = pin!(server.serve_connection(TokioIo::new(Box::pin(stream)), service));
        if http.closing.run_until_cancelled(&mut serving).await.is_none() {
            serving.as_mut().graceful_shutdown();
            let _ = serving.await;
            return;
        }
    }
    // Close gently, so that a client that is still sending a refused body can read the response.
    Output::default().close(&mut *transport).await;
}

/// Serves one request.
///
/// Many handlers read no body, and a connection cannot be reused after an unread one. So a small body is read here, and
/// the response to a large one closes the connection.
async fn handle_request(
    request: Request<Incoming>,
    path_prefix: &str,
    context: &Context,
    router: &TowerToHyperService<Router>,
) -> Result<Response, Infallible> {
    let (mut head, incoming) = request.into_parts();
    let elsewhere = strip_prefix(&mut head.uri, path_prefix);
    normalize_path(&mut head.uri);
    let user = audit::RequestAudit::default();
    let method = head.method.clone();
    let uri = head.uri.clone();
    head.extensions.insert(context.clone());
    head.extensions.insert(context.broker.memory_budget().clone());
    head.extensions.insert(user.clone());
    let is_small = incoming.size_hint().exact().is_some_and(|size| size <= SMALL_BODY_BYTES as u64);
    let mut body = Body::new(incoming);
    if is_small {
        match body::read(body, SMALL_BODY_BYTES, context.broker.memory_budget()).await {
            Ok(bytes) => body = bytes.into(),
            Err(error) => return Ok(error.into_response()),
        }
    }
    let mut response = match (elsewhere, origin::check(&head, &context.node.machine_name)) {
        (Some(response), _) => response,
        (None, Ok(())) => router.call(Request::from_parts(head, body)).await?,
        (None, Err(error)) => error.into_response(),
    };
    audit::log_refusal(context, &user, &method, &uri, &response);
    if !is_small {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

/// Takes the prefix off the path. If the path is not under it, this returns the response.
fn strip_prefix(uri: &mut Uri, prefix: &str) -> Option<Response> {
    if prefix.is_empty() {
        return None;
    }
    // The console's addresses are relative, so its own must end in a slash.
    if uri.path() == "/" || uri.path() == prefix {
        return Some(Redirect::temporary(&format!("{prefix}/")).into_response());
    }
    let rest = uri.path_and_query().and_then(|whole| whole.as_str().strip_prefix(prefix));
    let Some(inner) = rest.filter(|rest| rest.starts_with('/')).and_then(|rest| PathAndQuery::try_from(rest).ok())
    else {
        return Some(ApiError::not_found("there is no such path").into_response());
    };
    *uri = inner.into();
    None
}

/// Accepts what RabbitMQ accepts: a trailing slash, and an empty segment for the default exchange.
fn normalize_path(uri: &mut Uri) {
    let mut path = uri.path().strip_suffix('/').filter(|path| !path.is_empty()).unwrap_or(uri.path()).to_owned();
    if path.starts_with("/api/exchanges/") {
        path = path.replacen("//", "/amq.default/", 1);
    }
    if path != uri.path()
        && let Ok(normalized) = format!("{path}?{}", uri.query().unwrap_or_default()).parse()
    {
        *uri = normalized;
    }
}
