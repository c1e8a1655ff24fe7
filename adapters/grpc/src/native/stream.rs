//! Calls that answer with a stream.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Result;
use crate::line::Line;

/// Responses that may wait for a caller who does not read, beside what HTTP/2 has buffered.
const WAITING: usize = 2;

pub(super) type Responses<T> = ReceiverStream<Result<T>>;
pub(super) type Outlet<T> = mpsc::Sender<Result<T>>;

/// The work gets a task of its own, so that it hears the caller and the broker even while its responses are not read.
/// It is dropped as soon as the call or the connection ends.
pub(super) fn respond<T, Work>(line: Arc<Line>, work: impl FnOnce(Outlet<T>) -> Work) -> Responses<T>
where
    T: Send + 'static,
    Work: Future<Output = Result<()>> + Send + 'static,
{
    let (outlet, responses) = mpsc::channel(WAITING);
    let work = work(outlet.clone());
    tokio::spawn(async move {
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            status = line.closed() => Err(status),
            () = outlet.closed() => Ok(()),
        };
        if let Err(status) = outcome {
            let _ = outlet.send(Err(status)).await;
        }
    });
    ReceiverStream::new(responses)
}
