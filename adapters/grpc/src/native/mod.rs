//! The service `crossdock.v1.Broker`.

mod auth;
mod call;
mod declare;
mod fault;
mod message;
mod publish;
mod stream;
mod subscribe;
mod time;
mod topic_batch;
mod topics;
mod values;

use async_trait::async_trait;
use tonic::codec::CompressionEncoding;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use self::auth::BasicAuth;
use self::call::Call;
use crate::auth::AuthLayer;
use crate::v1::broker_server::{Broker, BrokerServer};
use crate::v1::*;

type Result<T, E = Status> = std::result::Result<T, E>;
type Reply<T> = Result<Response<T>>;

/// What a request may hold beside the largest body. With small bodies, that is what bounds a batch.
pub(crate) const REQUEST_OVERHEAD: usize = 8 << 20;

pub(crate) struct Native;

pub(crate) fn service(broker: &crossdock_core::Broker) -> AuthLayer<BasicAuth, BrokerServer<Native>> {
    let limit = broker.options().max_message_size + REQUEST_OVERHEAD;
    AuthLayer::new(
        BrokerServer::new(Native).max_decoding_message_size(limit).accept_compressed(CompressionEncoding::Gzip),
    )
}

#[async_trait]
impl Broker for Native {
    type PublishStreamStream = BoxStream<PublishResponse>;
    type ConsumeStream = BoxStream<ConsumeResponse>;
    type CheckTransactionsStream = BoxStream<TransactionCheck>;

    async fn publish(&self, request: Request<PublishRequest>) -> Reply<PublishResponse> {
        Call::answer(request, publish::once).await
    }

    async fn publish_stream(&self, request: Request<Streaming<PublishRequest>>) -> Reply<Self::PublishStreamStream> {
        Call::answer_with_stream(request, publish::stream).await
    }

    async fn consume(&self, request: Request<Streaming<ConsumeRequest>>) -> Reply<Self::ConsumeStream> {
        Call::answer_with_stream(request, subscribe::stream).await
    }

    async fn take(&self, request: Request<TakeRequest>) -> Reply<TakeResponse> {
        Call::answer(request, subscribe::take).await
    }

    async fn receive(&self, request: Request<ReceiveRequest>) -> Reply<ReceiveResponse> {
        Call::answer(request, topics::receive).await
    }

    async fn resolve(&self, request: Request<ResolveRequest>) -> Reply<ResolveResponse> {
        Call::answer(request, topics::resolve).await
    }

    async fn recall(&self, request: Request<RecallRequest>) -> Reply<RecallResponse> {
        Call::answer(request, topics::recall).await
    }

    async fn end_transaction(&self, request: Request<EndTransactionRequest>) -> Reply<EndTransactionResponse> {
        Call::answer(request, topics::end_transaction).await
    }

    async fn check_transactions(
        &self,
        request: Request<CheckTransactionsRequest>,
    ) -> Reply<Self::CheckTransactionsStream> {
        Call::answer_with_stream(request, topics::check_transactions).await
    }

    async fn find(&self, request: Request<FindRequest>) -> Reply<FindResponse> {
        Call::answer(request, topics::find).await
    }

    async fn declare_topic(&self, request: Request<DeclareTopicRequest>) -> Reply<DeclareTopicResponse> {
        Call::answer(request, topics::declare).await
    }

    async fn declare_group(&self, request: Request<DeclareGroupRequest>) -> Reply<DeclareGroupResponse> {
        Call::answer(request, topics::declare_group).await
    }

    async fn reset_group(&self, request: Request<ResetGroupRequest>) -> Reply<ResetGroupResponse> {
        Call::answer(request, topics::reset_group).await
    }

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
