//! The service `crossdock.v1.Broker`.

mod arguments;
mod declare;
mod door;
mod status;

use async_trait::async_trait;
use tonic::codec::CompressionEncoding;
use tonic::{Request, Response, Status};

use self::door::{Call, Door};
use crate::v1::broker_server::{Broker, BrokerServer};
use crate::v1::*;

type Result<T, E = Status> = std::result::Result<T, E>;
type Reply<T> = Result<Response<T>>;

/// What a request may hold beside the largest body. With small bodies, that is what bounds a batch.
const BESIDE_THE_BODY: usize = 8 << 20;

pub(crate) struct Native;

pub(crate) fn service(broker: &crossdock_core::Broker) -> Door<BrokerServer<Native>> {
    let limit = broker.options().max_message_size + BESIDE_THE_BODY;
    Door(BrokerServer::new(Native).max_decoding_message_size(limit).accept_compressed(CompressionEncoding::Gzip))
}

#[async_trait]
impl Broker for Native {
    async fn declare_queue(&self, request: Request<DeclareQueueRequest>) -> Reply<DeclareQueueResponse> {
        Call::answer(request, declare::queue).await
    }

    async fn declare_exchange(&self, request: Request<DeclareExchangeRequest>) -> Reply<DeclareExchangeResponse> {
        Call::answer(request, declare::exchange).await
    }

    async fn bind(&self, request: Request<Binding>) -> Reply<BindResponse> {
        Call::answer(request, declare::bind).await
    }

    async fn unbind(&self, request: Request<Binding>) -> Reply<UnbindResponse> {
        Call::answer(request, declare::unbind).await
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Reply<DeleteResponse> {
        Call::answer(request, declare::delete).await
    }
}
