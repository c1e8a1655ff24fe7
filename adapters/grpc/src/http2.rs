//! Serves one connection with hyper, which does the framing, flow control and keep-alive pings of HTTP/2.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossdock_core::Transport;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio_util::io::{InspectReader, InspectWriter};
use tonic::service::Routes;

use crate::connection::ConnectionState;
use crate::memory::{self, CountedResponses, PacedRequests};

const MAX_CALLS: u32 = 1024;
const MAX_METADATA_BYTES: u32 = 16 << 10;
const MAX_FRAME_BYTES: u32 = 128 << 10;

/// What a client may send ahead of what has been read. The connection's window is many times a stream's, so that
/// acknowledgements pass publishers that are throttled.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 32 << 20;

/// Pings start only once a client has sent this much.
const PREFACE_LEN: u64 = 24;

/// How long calls may go on once the connection is to end.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) async fn serve(transport: Box<dyn Transport>, connection: Arc<ConnectionState>, routes: Routes) {
    let _closes_with_the_connection = connection.closing.clone().drop_guard();
    let transport =
        InspectReader::new(transport, |bytes| _ = connection.received.fetch_add(bytes.len() as u64, Relaxed));
    let transport = InspectWriter::new(transport, |bytes| _ = connection.sent.fetch_add(bytes.len() as u64, Relaxed));
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(connection.clone());
        let connection = connection.clone();
        let responding = routes.call(request.map(|body| PacedRequests::new(body, connection.clone())));
        async move { responding.await.map(|response| response.map(|body| CountedResponses { body, connection })) }
    });
    let mut serving = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(connection.keep_alive)
            .keep_alive_timeout(connection.keep_alive)
            .max_concurrent_streams(MAX_CALLS)
            .max_pending_accept_reset_streams(MAX_CALLS as usize)
            .max_header_list_size(MAX_METADATA_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(transport), service)
    );
    let serve_and_report = poll_fn(|cx| {
        let polled = serving.as_mut().poll(cx);
        connection.report_traffic();
        polled
    });
    tokio::select! {
        biased;
        outcome = serve_and_report => {
            if let Err(error) = outcome {
                tracing::debug!(parent: &connection.span, %error, "a gRPC connection failed");
            }
        }
        () = connection.closing.cancelled() => {
            serving.as_mut().graceful_shutdown();
            let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, serving).await;
        }
        () = preface_timeout(&connection) => {}
        () = evict_once_stalled(&connection) => {}
    }
}

/// Returns if the client has not sent its preface within the keep-alive, and otherwise never.
async fn preface_timeout(connection: &ConnectionState) {
    tokio::time::sleep(connection.keep_alive).await;
    if connection.received.load(Relaxed) >= PREFACE_LEN {
        std::future::pending().await
    }
}

/// Never returns: the eviction closes the connection.
async fn evict_once_stalled(connection: &ConnectionState) {
    memory::stalled(connection).await;
    connection.evict_as_stalled();
    std::future::pending().await
}
