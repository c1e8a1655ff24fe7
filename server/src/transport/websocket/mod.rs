//! WebSocket as a transport: the opening handshake.

mod origin;
mod read_limit;
mod stream;

use anyhow::Result;
use crossdock_core::{Broker, Output, Peer, Transport};
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::header::{CONTENT_LENGTH, SEC_WEBSOCKET_PROTOCOL};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::{WebSocketStream, accept_hdr_async_with_config};

use self::read_limit::ReadLimit;
use self::stream::ByteStream;

/// How much larger than the largest message body a WebSocket message may be.
const HEADROOM: usize = 1 << 20;

/// How much a client may send before the broker first writes, which is its answer to the login.
const MAX_BYTES_BEFORE_LOGIN: usize = 1 << 20;

/// Every connection keeps a buffer of this size, also while it is idle.
const READ_BUFFER: usize = 8 << 10;

const NOT_WEBSOCKET: &[u8] = b"HTTP/1.1 426 Upgrade Required\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                               Connection: Upgrade, close\r\nContent-Length: 0\r\n\r\n";

/// How one protocol travels over WebSocket.
pub(crate) struct Profile {
    /// The subprotocols, in order of preference.
    pub subprotocols: &'static [&'static str],
    /// Whether a client must offer one of them.
    pub needs_subprotocol: bool,
    pub framing: Framing,
}

#[derive(Clone, Copy)]
pub(crate) enum Framing {
    /// Binary messages, cut anywhere.
    Binary,
    /// One protocol frame in each message, sent as text if it is UTF-8. The function returns the length of the first
    /// frame in the adapter's output, given at least its head.
    Frames(fn(&[u8]) -> usize),
}

pub(super) async fn accept<S: Transport>(
    mut stream: S,
    peer: &mut Peer,
    profile: &'static Profile,
    broker: &Broker,
) -> Result<ByteStream<S>> {
    let limit = Some(broker.options().max_message_size + HEADROOM);
    let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER).max_message_size(limit).max_frame_size(limit);
    // The handshake only borrows the stream, so that a request that tungstenite rejects can still be answered.
    // tungstenite refuses any bytes after the request, so none are lost.
    if let Err(error) =
        accept_hdr_async_with_config(&mut stream, Handshake { profile, peer }, Some(config)).await.map(drop)
    {
        let mut output = Output::default();
        if !matches!(error, Error::Http(_) | Error::Io(_)) {
            output.buffer().extend_from_slice(NOT_WEBSOCKET);
        }
        output.close(&mut stream).await;
        return Err(error.into());
    }
    let stream = ReadLimit::new(stream, MAX_BYTES_BEFORE_LOGIN, broker.memory_budget());
    let socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config));
    Ok(ByteStream::new(socket.await, profile.framing))
}

struct Handshake<'a> {
    profile: &'static Profile,
    peer: &'a mut Peer,
}

impl Callback for Handshake<'_> {
    /// Accepts any path, since clients differ in their defaults and a listener serves only one protocol.
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let Self { profile, peer } = self;
        if origin::is_cross_site(request.headers(), peer.secure) {
            peer.is_cross_site = true;
            // A browser presents its client certificate for any page, so it proves nothing here.
            peer.certified_user = None;
        }
        let headers = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL);
        let offered: Vec<_> = headers.iter().flat_map(HeaderValue::to_str).flat_map(|list| list.split(',')).collect();
        match profile.subprotocols.iter().find(|&&ours| offered.iter().any(|theirs| theirs.trim() == ours)) {
            Some(chosen) => {
                response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(chosen));
            }
            None if profile.needs_subprotocol => {
                let reason = format!("offer one of these subprotocols: {}\n", profile.subprotocols.join(", "));
                return Err(refusal(StatusCode::BAD_REQUEST, reason));
            }
            None => {}
        }
        Ok(response)
    }
}

fn refusal(status: StatusCode, reason: String) -> ErrorResponse {
    let length = reason.len();
    let mut response = ErrorResponse::new(Some(reason));
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    *response.status_mut() = status;
    response
}
