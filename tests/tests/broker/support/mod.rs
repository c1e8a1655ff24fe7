//! AMQP clients for the tests. They block, and panic when the broker takes longer than `TEST_TIMEOUT`.

pub(crate) mod amqp10;
pub(crate) mod api;
mod client;
pub(crate) mod der;
mod inbox;
mod message;
pub(crate) mod pki;
pub(crate) mod remoting;
pub(crate) mod stomp;
mod table;
pub(crate) mod wire;

use std::sync::LazyLock;
use std::time::Duration;

use crossdock_tests::TEST_TIMEOUT;
use lapin::ErrorKind;
use tokio::runtime::{Builder, Runtime};

pub(crate) use self::client::Client;
pub(crate) use self::inbox::Inbox;
pub(crate) use self::message::{Message, Received, numbered, texts};
pub(crate) use self::table::{Field, table};

/// A delay or lifetime, in milliseconds, that no test outlasts.
pub(crate) const HOUR_MS: i32 = 3_600_000;

pub(crate) const NOTHING: [&str; 0] = [];

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

/// Runs one of lapin's calls to its end.
#[track_caller]
pub(crate) fn wait<T>(call: impl Future<Output = T>) -> T {
    wait_at_most(TEST_TIMEOUT, call).expect("the broker did not answer")
}

fn wait_at_most<T>(limit: Duration, call: impl Future<Output = T>) -> Option<T> {
    RUNTIME.block_on(async { tokio::time::timeout(limit, call).await.ok() })
}

/// Asserts that the broker answered with `code`, in a text that has `mention` in it.
#[track_caller]
pub(crate) fn assert_refused<T>(result: lapin::Result<T>, code: u16, mention: &str) {
    let Err(error) = result else { panic!("accepted, where {code} about {mention:?} was due") };
    let ErrorKind::ProtocolError(refusal) = error.kind() else { panic!("{error}, where {code} was due") };
    assert!(
        refusal.get_id() == code && refusal.get_message().as_str().contains(mention),
        "{} {}, where {code} about {mention:?} was due",
        refusal.get_id(),
        refusal.get_message(),
    );
}
