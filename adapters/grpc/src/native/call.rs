//! One call of the native API: the client that it works with, and the logging of its refusals.

use std::sync::Arc;

use crossdock_core::{AuditLog, Client};
use tokio_stream::StreamExt;
use tonic::codegen::BoxStream;
use tonic::{Code, Request, Response, Status};

use super::fault::{invalid, refusal};
use super::stream::Responses;
use super::{Reply, Result};
use crate::auth::Authenticated;
use crate::connection::{ConnectionState, Login};

pub(super) const REFUSING: &str = "refusing a gRPC call";

/// A call that has logged in.
pub(super) struct Call {
    pub client: Client,
    pub connection: Arc<ConnectionState>,
}

impl Call {
    pub(super) async fn answer<In, Out, Work>(request: Request<In>, work: impl FnOnce(Self, In) -> Work) -> Reply<Out>
    where
        Work: Future<Output = Result<Out>>,
    {
        let connection = ConnectionState::of(&request)?;
        let (metadata, mut extensions, input) = request.into_parts();
        let Authenticated { identity, mechanism } = extensions.remove().ok_or_else(|| Status::internal("no login"))?;
        let default = &*connection.broker.options().default_vhost;
        let vhost = metadata.get("vhost").map_or(Ok(default), |name| str::from_utf8(name.as_encoded_bytes()));
        let vhost = vhost.map_err(|_| invalid("the vhost's name is not UTF-8"))?;
        identity.ask_for_vhost(vhost).await;
        let client = connection.open(Login { protocol: "gRPC", mechanism, identity, vhost, metadata: &metadata });
        let client = client.map_err(refusal)?;
        let log = client.audit_log();
        work(Self { client, connection }, input)
            .await
            .inspect_err(|status| log_refusal(&log, status))
            .map(Response::new)
    }

    /// For a call that answers with a stream, which may end in a refusal later.
    pub(super) async fn answer_with_stream<In, Out: Send + 'static, Work>(
        request: Request<In>,
        work: impl FnOnce(Self, In) -> Work,
    ) -> Reply<BoxStream<Out>>
    where
        Work: Future<Output = Result<Responses<Out>>>,
    {
        let logged_work = |call: Self, input| async {
            let log = call.client.audit_log();
            let watch = move |response: Result<Out>| response.inspect_err(|status| log_refusal(&log, status));
            Ok(Box::pin(work(call, input).await?.map(watch)) as BoxStream<Out>)
        };
        Self::answer(request, logged_work).await
    }
}

/// A broker that stops, or a caller who leaves, is no mistake in the call.
fn log_refusal(log: &AuditLog, status: &Status) {
    if !matches!(status.code(), Code::Unavailable | Code::Cancelled) {
        log.log_error(REFUSING, status.message());
    }
}
