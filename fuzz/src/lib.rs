//! Feeds bytes to a real adapter on a real broker, as one client that also reads all that it is sent.

use std::cell::RefCell;
use std::time::Duration;

use crossdock_amqp::Amqp;
use crossdock_core::{Adapter, Broker, Connection, Options, Peer};
use crossdock_mqtt::Mqtt;
use crossdock_stomp::Stomp;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::runtime::{Builder, Runtime};

/// A broker is replaced after so many connections, since it keeps what they declare.
const CONNECTIONS: u32 = 5000;

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().unwrap();
    static BROKER: RefCell<Option<(Broker, TempDir, u32)>> = const { RefCell::new(None) };
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.with(|runtime| runtime.block_on(work))
}

fn broker() -> Broker {
    BROKER.with_borrow_mut(|current| {
        if let Some((old, ..)) = &current.take_if(|(.., served)| *served == CONNECTIONS) {
            block_on(old.stop()).unwrap();
        }
        let (broker, _, served) = current.get_or_insert_with(|| {
            let folder = TempDir::new().unwrap();
            let mut options = Options::new(folder.path());
            let dialects = [Amqp::default().dialect(), Mqtt::default().dialect(), Stomp::default().dialect()];
            let remoting = crossdock_rocketmq::RocketMq::new(Default::default()).dialect();
            let others = [
                remoting,
                crossdock_amqp10::Amqp10::default().dialect(),
                crossdock_stream::Stream::default().dialect(),
            ];
            options.dialects = dialects.into_iter().chain(others).flatten().collect();
            (block_on(Broker::start(options)).unwrap(), folder, 0)
        });
        *served += 1;
        broker.clone()
    })
}

/// Sends the pieces in turn and hangs up. The adapter must then end.
pub fn run_session(adapter: &dyn Adapter, pieces: impl IntoIterator<Item = Vec<u8>>) {
    let (client_side, broker_side) = tokio::io::duplex(1 << 16);
    let (mut from_broker, mut to_broker) = tokio::io::split(client_side);
    let address = ([127, 0, 0, 1], 1).into();
    let serve = adapter.serve(Connection::new(broker_side, Peer::new(address, address)), broker());
    let write = async {
        for piece in pieces {
            to_broker.write_all(&piece).await?;
            tokio::task::yield_now().await;
        }
        to_broker.shutdown().await
    };
    let read = async { tokio::io::copy(&mut from_broker, &mut tokio::io::sink()).await };
    let session = async { tokio::join!(serve, write, read) };
    drop(block_on(async { tokio::time::timeout(Duration::from_secs(20), session).await }).expect("the adapter hangs"));
}

/// Cuts an input into the contents of frames, which the target then gives right lengths. Mutation rarely finds those.
pub fn contents(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == b'~')
}
