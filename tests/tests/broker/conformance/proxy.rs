//! A TCP proxy for one connection. It lets a test fail the network under a client that would never misbehave itself.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

/// Dropping it cuts the connection, without any protocol's closing handshake.
pub(super) struct Proxy {
    pub address: SocketAddr,
    to_broker: TcpStream,
    is_forwarding: Arc<AtomicBool>,
}

impl Proxy {
    pub(super) fn to(broker: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            to_broker: TcpStream::connect(broker).unwrap(),
            is_forwarding: Arc::new(AtomicBool::new(true)),
        };
        let to_broker = proxy.to_broker.try_clone().unwrap();
        let is_forwarding = proxy.is_forwarding.clone();
        thread::spawn(move || {
            let (to_client, _) = listener.accept().unwrap();
            thread::scope(|scope| {
                scope.spawn(|| forward(&to_client, &to_broker, &is_forwarding));
                forward(&to_broker, &to_client, &is_forwarding);
                let _ = to_client.shutdown(Shutdown::Both);
            });
        });
        proxy
    }

    /// From now on all bytes are dropped. The broker's socket stays open, even if the client hangs up.
    pub(super) fn stop_forwarding(&self) {
        self.is_forwarding.store(false, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.to_broker.shutdown(Shutdown::Both);
    }
}

fn forward(mut from: &TcpStream, mut to: &TcpStream, is_forwarding: &AtomicBool) {
    let mut chunk = [0; 16 << 10];
    while let Ok(len @ 1..) = from.read(&mut chunk) {
        if is_forwarding.load(SeqCst) && to.write_all(&chunk[..len]).is_err() {
            return;
        }
    }
}
