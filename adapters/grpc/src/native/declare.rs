//! The calls that change the topology.

use crossdock_core::{DeleteIf, Destination, ExchangeSpec, QueueSpec};

use super::fault::{invalid, refusal, required};
use super::values::arguments as table;
use super::{Call, Result};
use crate::v1::delete_request::Target;
use crate::v1::*;

pub(super) async fn queue(mut call: Call, request: DeclareQueueRequest) -> Result<DeclareQueueResponse> {
    let mut spec = QueueSpec::new(required("name", request.name)?);
    spec.durable = !request.transient;
    spec.auto_delete = request.auto_delete;
    spec.arguments = table(request.arguments);
    let status = call.client.declare_queue(spec).await.map_err(refusal)?;
    Ok(DeclareQueueResponse { created: status.created, ready: status.ready, consumers: status.consumers as u32 })
}

pub(super) async fn exchange(mut call: Call, request: DeclareExchangeRequest) -> Result<DeclareExchangeResponse> {
    let kind = if request.r#type.is_empty() { "direct" } else { &request.r#type };
    let mut spec = ExchangeSpec::new(required("name", request.name)?, kind);
    spec.durable = !request.transient;
    spec.arguments = table(request.arguments);
    Ok(DeclareExchangeResponse { created: call.client.declare_exchange(spec).await.map_err(refusal)? })
}

pub(super) async fn bind(mut call: Call, request: Binding) -> Result<BindResponse> {
    call.client.bind(read_binding(request)?).await.map(|_| BindResponse {}).map_err(refusal)
}

pub(super) async fn unbind(mut call: Call, request: Binding) -> Result<UnbindResponse> {
    call.client.unbind(read_binding(request)?).await.map(|()| UnbindResponse {}).map_err(refusal)
}

fn read_binding(Binding { source, destination, key, arguments }: Binding) -> Result<crossdock_core::Binding> {
    let destination = match destination.ok_or_else(|| invalid("name a queue, topic or exchange to route to"))? {
        binding::Destination::Queue(name) | binding::Destination::Topic(name) => Destination::Queue(name),
        binding::Destination::Exchange(name) => Destination::Exchange(name),
    };
    Ok(crossdock_core::Binding { source: required("source", source)?, destination, key, arguments: table(arguments) })
}

pub(super) async fn delete(mut call: Call, request: DeleteRequest) -> Result<DeleteResponse> {
    let deleted = match request.target.ok_or_else(|| invalid("name a queue, topic or exchange to delete"))? {
        Target::Queue(name) | Target::Topic(name) => {
            call.client.delete_queue(&name, DeleteIf::default()).await.map(drop)
        }
        Target::Exchange(name) => call.client.delete_exchange(&name, false).await,
    };
    deleted.map(|()| DeleteResponse {}).map_err(refusal)
}
