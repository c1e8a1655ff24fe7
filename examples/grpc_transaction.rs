//! A transactional send over gRPC: consumers get an order's event if and only if the order is in the shop's database,
//! even if the shop fails between the two.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossdock_grpc::v1::broker_client::BrokerClient;
use crossdock_grpc::v1::end_transaction_request::Decision;
use crossdock_grpc::v1::*;
use tonic::transport::{Channel, Endpoint};

const TOPIC: &str = "orders";
const PRODUCER: &str = "shop";
const GROUP: &str = "shipping";

type Broker = BrokerClient<Channel>;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "http://localhost:8081".into());
    let mut broker = BrokerClient::new(Endpoint::from_shared(url)?.connect().await?);
    broker.declare_topic(DeclareTopicRequest { name: TOPIC.into(), ..Default::default() }).await?;
    let mut database = HashSet::new();

    let transaction = begin(&mut broker, "order-1").await?;
    database.insert("order-1");
    end(&mut broker, transaction, Decision::Commit).await?;

    let transaction = begin(&mut broker, "order-2").await?;
    end(&mut broker, transaction, Decision::RollBack).await?;

    // This time the shop writes its database and never tells the broker, so the broker asks.
    begin(&mut broker, "order-3").await?;
    database.insert("order-3");
    let request = CheckTransactionsRequest { topic: TOPIC.into(), producer: PRODUCER.into() };
    let check = broker.check_transactions(request).await?.into_inner().message().await?.context("the stream ended")?;
    let order = check.message.unwrap_or_default().id;
    println!("the broker asks about {order}");
    let decision = if database.contains(&*order) { Decision::Commit } else { Decision::RollBack };
    end(&mut broker, check.transaction_id, decision).await?;

    let request = ReceiveRequest { topic: TOPIC.into(), group: GROUP.into(), max_messages: 10, ..Default::default() };
    for Received { receipt, stored, .. } in broker.receive(request).await?.into_inner().received {
        println!("shipping {}", stored.and_then(|stored| stored.message).unwrap_or_default().id);
        let resolution = Some(resolve_request::Resolution::Outcome(resolve_request::Outcome::Ack.into()));
        broker.resolve(ResolveRequest { topic: TOPIC.into(), group: GROUP.into(), receipt, resolution }).await?;
    }
    Ok(())
}

/// Stores the event where no consumer sees it yet, and returns the id of its transaction.
async fn begin(broker: &mut Broker, order: &str) -> Result<String> {
    let request = PublishRequest {
        destination: Some(publish_request::Destination::Topic(TOPIC.into())),
        messages: vec![Message { id: order.into(), body: "placed".into(), ..Default::default() }],
        transaction: Some(Transaction {
            producer: PRODUCER.into(),
            check_after: Some(Duration::from_secs(1).try_into()?),
        }),
        ..Default::default()
    };
    match broker.publish(request).await?.into_inner().sent.pop().and_then(|sent| sent.outcome) {
        Some(sent::Outcome::TransactionId(id)) => Ok(id),
        other => bail!("no transaction began: {other:?}"),
    }
}

async fn end(broker: &mut Broker, transaction_id: String, decision: Decision) -> Result<()> {
    broker
        .end_transaction(EndTransactionRequest { topic: TOPIC.into(), transaction_id, decision: decision.into() })
        .await?;
    Ok(())
}
