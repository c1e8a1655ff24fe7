//! A connection that behaves as TCP does: ordered, with a window, and failing when its packets have been lost for long.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::facts::{self, NodeId, Time};

const WINDOW: usize = 256 << 10;

/// As the server sets them on its sockets.
const KEEPALIVE: Time = 1000;
const USER_TIMEOUT: Time = 4000;

/// The longest that TCP waits before it sends again.
const RETRANSMISSION: Time = 400;

pub struct Stream {
    connection: Arc<Mutex<Connection>>,
    side: usize,
}

pub struct Connection {
    pub nodes: [NodeId; 2],
    ends: [End; 2],
    /// Since when packets have been lost, in either direction.
    stalled_since: Option<Time>,
    /// When one side lost its power, and with it the connection.
    forgotten_at: Option<Time>,
}

/// One side's socket, with what is on its way to it.
#[derive(Default)]
struct End {
    /// Each packet has the time at which it arrives. An empty one ends the stream.
    incoming: VecDeque<(Time, Bytes)>,
    arrived: VecDeque<Bytes>,
    unread_bytes: usize,
    error: Option<io::ErrorKind>,
    is_closed: bool,
    reader: Option<Waker>,
    /// The other side's writer, while the window is full.
    writer: Option<Waker>,
}

fn wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}

fn latency() -> Time {
    if fastrand::u8(..) == 0 { fastrand::u64(..30) } else { fastrand::u64(..2) }
}

impl Connection {
    pub fn open(nodes: [NodeId; 2]) -> (Arc<Mutex<Self>>, [Stream; 2]) {
        let connection =
            Arc::new(Mutex::new(Self { nodes, ends: Default::default(), stalled_since: None, forgotten_at: None }));
        (connection.clone(), [0, 1].map(|side| Stream { connection: connection.clone(), side }))
    }

    /// Moves the packets that are due, and shows each to `observe`. Returns whether the connection still exists.
    pub fn deliver(&mut self, passes: impl Fn(NodeId, NodeId) -> bool, mut observe: impl FnMut(NodeId, usize)) -> bool {
        let now = facts::now();
        let is_open = [passes(self.nodes[1], self.nodes[0]), passes(self.nodes[0], self.nodes[1])];
        self.stalled_since = (is_open != [true; 2]).then(|| self.stalled_since.unwrap_or(now));
        if self.stalled_since.is_some_and(|since| now > since + USER_TIMEOUT) {
            self.fail(io::ErrorKind::TimedOut);
        }
        let mut is_reset = is_open == [true; 2] && self.forgotten_at.is_some_and(|at| now > at + KEEPALIVE);
        for (side, end) in self.ends.iter_mut().enumerate() {
            while let Some((due, packet)) = end.incoming.pop_front_if(|(due, _)| *due <= now) {
                if !is_open[side] {
                    end.incoming.push_front((due.max(now) + fastrand::u64(1..RETRANSMISSION), packet));
                    break;
                }
                observe(self.nodes[side], packet.len());
                is_reset |= end.is_closed && !packet.is_empty() && is_open == [true; 2];
                end.arrived.push_back(packet);
                wake(&mut end.reader);
            }
        }
        if is_reset {
            self.fail(io::ErrorKind::ConnectionReset);
        }
        self.ends.iter().any(|end| !end.is_closed && end.error.is_none())
    }

    /// What has arrived can still be read.
    pub fn fail(&mut self, error: io::ErrorKind) {
        for end in &mut self.ends {
            end.error = Some(error);
            end.incoming.clear();
            wake(&mut end.reader);
            wake(&mut end.writer);
        }
    }

    /// Closes a node's socket. Without power it sends nothing more, not even the end of the stream.
    pub fn close_at(&mut self, node: NodeId, has_power: bool) {
        let Some(side) = self.nodes.iter().position(|&known| known == node) else { return };
        if has_power {
            self.close(side);
        } else {
            self.ends[side].is_closed = true;
            self.forgotten_at = Some(facts::now());
            self.ends[1 - side].incoming.clear();
        }
    }

    fn close(&mut self, side: usize) {
        if !std::mem::replace(&mut self.ends[side].is_closed, true) {
            self.ends[1 - side].incoming.push_back((facts::now() + 1, Bytes::new()));
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let end = &mut self.connection.lock().ends[self.side];
        let before = out.filled().len();
        while let Some(packet) = end.arrived.front_mut().filter(|packet| !packet.is_empty() && out.remaining() > 0) {
            let len = packet.len().min(out.remaining());
            out.put_slice(&packet[..len]);
            packet.advance(len);
            end.arrived.pop_front_if(|packet| packet.is_empty());
            end.unread_bytes -= len;
            wake(&mut end.writer);
        }
        match end.error {
            _ if out.filled().len() > before || !end.arrived.is_empty() => Poll::Ready(Ok(())),
            Some(error) => Poll::Ready(Err(error.into())),
            None => {
                end.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let end = &mut self.connection.lock().ends[1 - self.side];
        if let Some(error) = end.error {
            return Poll::Ready(Err(error.into()));
        }
        let len = data.len().min(WINDOW - end.unread_bytes);
        if len > 0 {
            end.unread_bytes += len;
            end.incoming.push_back((facts::now() + latency(), Bytes::copy_from_slice(&data[..len])));
        } else if !data.is_empty() {
            end.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(len))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.lock().ends[1 - self.side].incoming.push_back((facts::now() + 1, Bytes::new()));
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.connection.lock().close(self.side);
    }
}
