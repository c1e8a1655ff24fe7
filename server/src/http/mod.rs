//! RabbitMQ's management HTTP API, and the console.

mod api;
mod audit;
mod backup;
mod body;
mod caller;
mod console;
mod definitions;
mod inspect;
mod json;
mod listing;
mod monitoring;
mod origin;
mod problem;
mod routes;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request, Uri};
use axum::response::{IntoResponse, Response};
use crossdock_core::{Adapter, Broker, Connection, Output, Peer};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;

pub(crate) use self::definitions::{DefinitionsFile, without_needless_guest};
pub(crate) use self::monitoring::Login;
use crate::listen::Port;
use crate::transport::tls::Tls;

const MAX_HEAD_BYTES: usize = 64 << 10;
const SMALL_BODY_BYTES: usize = 64 << 10;

/// How long a client may take to send a request's head, be idle between requests, or leave an answer unread.
const PATIENCE: Duration = Duration::from_secs(30);

/// Listings, exports and imports that may be worked on at once. Others wait their turn.
const HEAVY_JOBS: usize = 4;

pub(crate) struct Http {
    router: Router,
    node: Arc<Node>,
    closing: CancellationToken,
}

/// What the API knows about the server around the broker.
struct Node {
    name: String,
    machine: String,
    listeners: RwLock<Vec<Listener>>,
    tls: RwLock<Option<Arc<Tls>>>,
    heavy_jobs: Arc<Semaphore>,
    #[cfg(feature = "link")]
    links: std::sync::OnceLock<crossdock_link::Links>,
}

struct Listener {
    /// By RabbitMQ's name for it.
    protocol: String,
    address: SocketAddr,
    tls: bool,
}

impl Listener {
    fn new(Port { adapter, address, layers, .. }: &Port) -> Self {
        let protocol = match (adapter.name(), layers.tls, layers.websocket.is_some()) {
            (name, false, false) => name.to_owned(),
            ("http", true, _) => "https".to_owned(),
            (name, true, false) => format!("{name}/ssl"),
            (name, false, true) => format!("http/web-{name}"),
            (name, true, true) => format!("https/web-{name}"),
        };
        Self { protocol, address: *address, tls: layers.tls }
    }
}

/// Travels with each request.
#[derive(Clone)]
struct Context {
    broker: Broker,
    node: Arc<Node>,
    peer: Peer,
}

impl Http {
    /// `id` is that of a cluster's node.
    pub(crate) fn new(id: Option<u8>) -> Self {
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let node = Node {
            #[cfg(feature = "link")]
            links: Default::default(),
            name: id.map_or_else(|| format!("crossdock@{machine}"), api::cluster::node_name),
            machine,
            listeners: RwLock::default(),
            tls: RwLock::default(),
            heavy_jobs: Arc::new(Semaphore::new(HEAVY_JOBS)),
        };
        Self {
            router: routes::router().merge(console::router()),
            node: Arc::new(node),
            closing: CancellationToken::new(),
        }
    }

    #[cfg(feature = "link")]
    pub(crate) fn show_links(&self, links: crossdock_link::Links) {
        self.node.links.get_or_init(|| links);
    }

    /// Called before any port listens.
    pub(crate) async fn start(
        &self,
        broker: &Broker,
        definitions: Option<DefinitionsFile>,
        ports: &[Port],
        tls: Option<Arc<Tls>>,
    ) -> anyhow::Result<()> {
        *self.node.listeners.write() = ports.iter().map(Listener::new).collect();
        *self.node.tls.write() = tls;
        if let Some(definitions) = definitions {
            definitions.load(broker).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Adapter for Http {
    fn name(&self) -> &'static str {
        "http"
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        let (mut transport, peer) = (connection.transport, connection.peer);
        let context = Context { broker, node: self.node.clone(), peer };
        let router = TowerToHyperService::new(self.router.clone());
        let service = service_fn(|request| answer(request, &context, &router));
        {
            let mut stream = TimeoutStream::new(&mut *transport);
            stream.set_write_timeout(Some(PATIENCE));
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD_BYTES);
            let mut serving = pin!(server.serve_connection(TokioIo::new(Box::pin(stream)), service));
            if self.closing.run_until_cancelled(&mut serving).await.is_none() {
                serving.as_mut().graceful_shutdown();
                let _ = serving.await;
                return;
            }
        }
        // A client that is still sending a refused body should get to read why.
        Output::default().close(&mut *transport).await;
    }

    /// Ends each connection after the request that it is serving.
    fn close(&self) {
        self.closing.cancel();
    }
}

/// Many handlers read no body, and a connection cannot go on past an unread one. So a small body is read here, and the
/// answer to any other says that the connection ends.
async fn answer(
    request: Request<Incoming>,
    context: &Context,
    router: &TowerToHyperService<Router>,
) -> Result<Response, Infallible> {
    let (mut head, incoming) = request.into_parts();
    tidy_path(&mut head.uri);
    let (user, method, uri) = (audit::LoggedIn::default(), head.method.clone(), head.uri.clone());
    head.extensions.insert(context.clone());
    head.extensions.insert(user.clone());
    let is_small = incoming.size_hint().exact().is_some_and(|size| size <= SMALL_BODY_BYTES as u64);
    let mut body = Body::new(incoming);
    if is_small {
        match body::read(body, SMALL_BODY_BYTES).await {
            Ok(bytes) => body = bytes.into(),
            Err(problem) => return Ok(problem.into_response()),
        }
    }
    let mut response = match origin::check(&head, &context.node.machine) {
        Ok(()) => router.call(Request::from_parts(head, body)).await?,
        Err(problem) => problem.into_response(),
    };
    audit::log_refusal(context, &user, &method, &uri, &response);
    if !is_small {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

/// Like RabbitMQ, takes a slash at the end, and an empty segment for the default exchange.
fn tidy_path(uri: &mut Uri) {
    let mut path = uri.path().strip_suffix('/').filter(|path| !path.is_empty()).unwrap_or(uri.path()).to_owned();
    if path.starts_with("/api/exchanges/") {
        path = path.replacen("//", "/amq.default/", 1);
    }
    if path != uri.path()
        && let Ok(tidy) = format!("{path}?{}", uri.query().unwrap_or_default()).parse()
    {
        *uri = tidy;
    }
}
