//! RocketMQ 5's client protocol, `apache.rocketmq.v2.MessagingService`, on the core's topics.

mod ack;
mod auth;
mod call;
mod fault;
mod inflight;
mod message;
mod publish;
mod receive;
mod route;
mod session;
mod telemetry;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Streaming};

use self::auth::SignatureAuth;
use self::call::Call;
use self::fault::split_status;
use self::session::SessionRegistry;
use crate::auth::AuthLayer;
use crate::rocketmq_v2::messaging_service_server::{MessagingService, MessagingServiceServer};
use crate::rocketmq_v2::*;

/// A refusal is part of the reply.
type Result<T> = std::result::Result<T, Status>;
type Reply<T> = std::result::Result<Response<T>, tonic::Status>;

/// Room for the properties of a full batch of small messages.
const MAX_REQUEST: usize = 16 << 20;

/// Bytes of messages on their way in, over all connections. More are refused until the disk has caught up.
const MAX_SENDING: usize = 256 << 20;

pub(crate) struct RocketMq {
    sessions: Arc<SessionRegistry>,
    sending: Semaphore,
}

pub(crate) fn service() -> AuthLayer<SignatureAuth, MessagingServiceServer<RocketMq>> {
    let service = RocketMq { sessions: Arc::default(), sending: Semaphore::new(MAX_SENDING) };
    AuthLayer::new(MessagingServiceServer::new(service).max_decoding_message_size(MAX_REQUEST))
}

#[async_trait]
impl MessagingService for RocketMq {
    type TelemetryStream = telemetry::Commands;
    type ReceiveMessageStream = receive::Answer;

    async fn query_route(&self, request: Request<QueryRouteRequest>) -> Reply<QueryRouteResponse> {
        let (call, request) = Call::of(request, &self.sessions)?;
        let (status, queue) = split_status(route::queue(&call, request.topic, request.endpoints).await);
        Ok(Response::new(QueryRouteResponse { status, message_queues: queue.into_iter().collect() }))
    }

    async fn query_assignment(&self, request: Request<QueryAssignmentRequest>) -> Reply<QueryAssignmentResponse> {
        let (call, request) = Call::of(request, &self.sessions)?;
        let (status, queue) = split_status(route::queue(&call, request.topic, request.endpoints).await);
        let assignments = queue.into_iter().map(|queue| Assignment { message_queue: Some(queue) }).collect();
        Ok(Response::new(QueryAssignmentResponse { status, assignments }))
    }

    async fn telemetry(&self, request: Request<Streaming<TelemetryCommand>>) -> Reply<Self::TelemetryStream> {
        let (call, commands) = Call::of(request, &self.sessions)?;
        Ok(Response::new(telemetry::start(call, commands)))
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        let (call, _) = Call::of(request, &self.sessions)?;
        call.touch();
        Ok(Response::new(HeartbeatResponse { status: fault::ok() }))
    }

    async fn notify_client_termination(
        &self,
        request: Request<NotifyClientTerminationRequest>,
    ) -> Reply<NotifyClientTerminationResponse> {
        let (call, _) = Call::of(request, &self.sessions)?;
        self.sessions.terminate(&call.client_key);
        Ok(Response::new(NotifyClientTerminationResponse { status: fault::ok() }))
    }

    async fn send_message(&self, request: Request<SendMessageRequest>) -> Reply<SendMessageResponse> {
        let (call, request) = Call::of(request, &self.sessions)?;
        let (status, entries) = split_status(publish::messages(&call, request, &self.sending).await);
        Ok(Response::new(SendMessageResponse { status, entries: entries.unwrap_or_default() }))
    }

    async fn end_transaction(&self, request: Request<EndTransactionRequest>) -> Reply<EndTransactionResponse> {
        let (call, request) = Call::of(request, &self.sessions)?;
        Ok(Response::new(EndTransactionResponse {
            status: split_status(publish::end_transaction(&call, request).await).0,
        }))
    }

    async fn recall_message(&self, request: Request<RecallMessageRequest>) -> Reply<RecallMessageResponse> {
        let (call, request) = Call::of(request, &self.sessions)?;
        let (status, id) = split_status(publish::recall(&call, request).await);
        Ok(Response::new(RecallMessageResponse { status, message_id: id.unwrap_or_default() }))
    }

    async fn receive_message(&self, request: Request<ReceiveMessageRequest>) -> Reply<Self::ReceiveMessageStream> {
        let (call, request) = Call::of(request, &self.sessions)?;
        tokio::select! {
            answer = receive::answer(&call, request) => Ok(Response::new(answer)),
            closed = call.connection.closed() => Err(closed),
        }
    }

    async fn ack_message(&self, request: Request<AckMessageRequest>) -> Reply<AckMessageResponse> {
        let (call, request) = Call::of(request, &self.sessions)?;
        Ok(Response::new(ack::ack(&call, request).await))
    }

    async fn change_invisible_duration(
        &self,
        request: Request<ChangeInvisibleDurationRequest>,
    ) -> Reply<ChangeInvisibleDurationResponse> {
        let (call, request) = Call::of(request, &self.sessions)?;
        let status = split_status(ack::change_invisible(&call, &request).await).0;
        // The client takes whatever handle it is given, also with a refusal.
        Ok(Response::new(ChangeInvisibleDurationResponse { status, receipt_handle: request.receipt_handle }))
    }

    async fn forward_message_to_dead_letter_queue(
        &self,
        request: Request<ForwardMessageToDeadLetterQueueRequest>,
    ) -> Reply<ForwardMessageToDeadLetterQueueResponse> {
        let (call, request) = Call::of(request, &self.sessions)?;
        let status = split_status(ack::dead_letter(&call, &request).await).0;
        Ok(Response::new(ForwardMessageToDeadLetterQueueResponse { status }))
    }
}
