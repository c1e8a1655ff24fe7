//! Calls that answer with a stream.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Result;
use crate::connection::ConnectionState;

/// Responses that may wait for a caller who does not read, beside what HTTP/2 has buffered.
const MAX_UNREAD_RESPONSES: usize = 2;

pub(super) type Responses<T> = ReceiverStream<Result<T>>;
pub(super) type ResponseSender<T> = mpsc::Sender<Result<T>>;

/// The work gets a task of its own, so that it hears the caller and the broker even while its responses are not read.
/// It is dropped as soon as the call or the connection ends.
pub(super) fn respond<T, Work>(
    connection: Arc<ConnectionState>,
    work: impl FnOnce(ResponseSender<T>) -> Work,
) -> Responses<T>
where
    T: Send + 'static,
    Work: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, responses) = mpsc::channel(MAX_UNREAD_RESPONSES);
    let work = work(sender.clone());
    tokio::spawn(async move {
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            status = connection.closed() => Err(status),
            () = sender.closed() => Ok(()),
        };
        if let Err(status) = outcome {
            let _ = sender.send(Err(status)).await;
        }
    });
    ReceiverStream::new(responses)
}
