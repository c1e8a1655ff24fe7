//! RocketMQ 5's client protocol, `apache.rocketmq.v2.MessagingService`, on the core's topics.

mod door;
mod held;
mod message;
mod presence;
mod receive;
mod resolve;
mod route;
mod send;
mod status;
mod telemetry;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Streaming};

use self::door::{Call, Door};
use self::presence::Presences;
use self::status::verdict;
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
    presences: Arc<Presences>,
    sending: Semaphore,
}

pub(crate) fn service() -> Door<MessagingServiceServer<RocketMq>> {
    let service = RocketMq { presences: Arc::default(), sending: Semaphore::new(MAX_SENDING) };
    Door(MessagingServiceServer::new(service).max_decoding_message_size(MAX_REQUEST))
}

#[async_trait]
impl MessagingService for RocketMq {
    type TelemetryStream = telemetry::Commands;
    type ReceiveMessageStream = receive::Answer;

    async fn query_route(&self, request: Request<QueryRouteRequest>) -> Reply<QueryRouteResponse> {
        let (call, asked) = Call::of(request, &self.presences)?;
        let (status, queue) = verdict(route::queue(&call, asked.topic, asked.endpoints).await);
        Ok(Response::new(QueryRouteResponse { status, message_queues: queue.into_iter().collect() }))
    }

    async fn query_assignment(&self, request: Request<QueryAssignmentRequest>) -> Reply<QueryAssignmentResponse> {
        let (call, asked) = Call::of(request, &self.presences)?;
        let (status, queue) = verdict(route::queue(&call, asked.topic, asked.endpoints).await);
        let assignments = queue.into_iter().map(|queue| Assignment { message_queue: Some(queue) }).collect();
        Ok(Response::new(QueryAssignmentResponse { status, assignments }))
    }

    async fn telemetry(&self, request: Request<Streaming<TelemetryCommand>>) -> Reply<Self::TelemetryStream> {
        let (call, commands) = Call::of(request, &self.presences)?;
        Ok(Response::new(telemetry::start(call, commands)))
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        let (call, _) = Call::of(request, &self.presences)?;
        call.show_life();
        Ok(Response::new(HeartbeatResponse { status: status::ok() }))
    }

    async fn notify_client_termination(
        &self,
        request: Request<NotifyClientTerminationRequest>,
    ) -> Reply<NotifyClientTerminationResponse> {
        let (call, _) = Call::of(request, &self.presences)?;
        self.presences.terminate(&call.client_key);
        Ok(Response::new(NotifyClientTerminationResponse { status: status::ok() }))
    }

    async fn send_message(&self, request: Request<SendMessageRequest>) -> Reply<SendMessageResponse> {
        let (call, asked) = Call::of(request, &self.presences)?;
        let (status, entries) = verdict(send::messages(&call, asked.messages, &self.sending).await);
        Ok(Response::new(SendMessageResponse { status, entries: entries.unwrap_or_default() }))
    }

    async fn end_transaction(&self, request: Request<EndTransactionRequest>) -> Reply<EndTransactionResponse> {
        let (call, asked) = Call::of(request, &self.presences)?;
        Ok(Response::new(EndTransactionResponse { status: verdict(send::end_transaction(&call, asked).await).0 }))
    }

    async fn recall_message(&self, request: Request<RecallMessageRequest>) -> Reply<RecallMessageResponse> {
        let (call, asked) = Call::of(request, &self.presences)?;
        let (status, id) = verdict(send::recall(&call, asked).await);
        Ok(Response::new(RecallMessageResponse { status, message_id: id.unwrap_or_default() }))
    }

    async fn receive_message(&self, request: Request<ReceiveMessageRequest>) -> Reply<Self::ReceiveMessageStream> {
        let (call, asked) = Call::of(request, &self.presences)?;
        tokio::select! {
            answer = receive::answer(&call, asked) => Ok(Response::new(answer)),
            closed = call.line.closed() => Err(closed),
        }
    }

    async fn ack_message(&self, request: Request<AckMessageRequest>) -> Reply<AckMessageResponse> {
        let (call, asked) = Call::of(request, &self.presences)?;
        Ok(Response::new(resolve::ack(&call, asked).await))
    }

    async fn change_invisible_duration(
        &self,
        request: Request<ChangeInvisibleDurationRequest>,
    ) -> Reply<ChangeInvisibleDurationResponse> {
        let (call, asked) = Call::of(request, &self.presences)?;
        let status = verdict(resolve::change_invisible(&call, &asked).await).0;
        // The client takes whatever handle it is given, also with a refusal.
        Ok(Response::new(ChangeInvisibleDurationResponse { status, receipt_handle: asked.receipt_handle }))
    }

    async fn forward_message_to_dead_letter_queue(
        &self,
        request: Request<ForwardMessageToDeadLetterQueueRequest>,
    ) -> Reply<ForwardMessageToDeadLetterQueueResponse> {
        let (call, asked) = Call::of(request, &self.presences)?;
        let status = verdict(resolve::dead_letter(&call, &asked).await).0;
        Ok(Response::new(ForwardMessageToDeadLetterQueueResponse { status }))
    }
}
