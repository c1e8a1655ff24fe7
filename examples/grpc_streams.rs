//! The native gRPC API: a stream of batches into a queue, and a consumer that acknowledges, retries and rejects.

use anyhow::{Context, Result, ensure};
use crossdock_grpc::v1::broker_client::BrokerClient;
use crossdock_grpc::v1::{
    ConsumeRequest, DeclareQueueRequest, Message, PublishRequest, Subscription, publish_request, subscription,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Endpoint;

const QUEUE: &str = "thumbnails";

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "http://localhost:8081".into());
    let mut broker = BrokerClient::new(Endpoint::from_shared(url)?.connect().await?);
    broker.declare_queue(DeclareQueueRequest { name: QUEUE.into(), ..Default::default() }).await?;

    let batches = [["cat.jpg", "notes.txt"], ["slow.jpg", "dog.jpg"]].map(|files| PublishRequest {
        destination: Some(publish_request::Destination::Queue(QUEUE.into())),
        messages: files.map(|file| Message { body: file.into(), ..Default::default() }).into(),
        ..Default::default()
    });
    let mut confirms = broker.publish_stream(tokio_stream::iter(batches)).await?.into_inner();
    while let Some(confirm) = confirms.message().await? {
        ensure!(confirm.refused.is_empty(), "the queue is full");
        println!("a batch is stored");
    }

    let (requests, outgoing) = mpsc::channel(8);
    let mut responses = broker.consume(ReceiverStream::new(outgoing)).await?.into_inner();
    let source = Some(subscription::Source::Queue(QUEUE.into()));
    let subscription = Some(Subscription { source, credit: 1, ..Default::default() });
    requests.send(ConsumeRequest { subscription, ..Default::default() }).await?;

    let mut left = 4;
    while left > 0 {
        let mut settlement = ConsumeRequest::default();
        for delivery in responses.message().await?.context("the stream ended")?.deliveries {
            let file = String::from_utf8(delivery.message.unwrap_or_default().body.into())?;
            let (verb, list) = match &*file {
                "slow.jpg" if !delivery.redelivered => ("put back", &mut settlement.retry),
                _ if file.ends_with(".jpg") => ("resized", &mut settlement.ack),
                _ => ("rejected", &mut settlement.reject),
            };
            println!("{verb} {file}");
            list.push(delivery.id);
        }
        left -= settlement.ack.len() + settlement.reject.len();
        requests.send(settlement).await?;
    }
    // The stream ends once the settlements are stored.
    drop(requests);
    while responses.message().await?.is_some() {}
    Ok(())
}
