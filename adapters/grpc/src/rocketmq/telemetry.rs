//! The stream that a client keeps open. It gets its settings here, and a producer the checks of its transactions.

use std::collections::BTreeSet;
use std::time::Duration;

use crossdock_core::Client;
use crossdock_core::topics::Check;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::call::Call;
use super::message::{self, wire_duration};
use super::receive::MAX_POLL_TIME;
use super::session::ClientSession;
use super::{Result, fault, publish};
use crate::rocketmq_v2::retry_policy::Strategy;
use crate::rocketmq_v2::settings::PubSub;
use crate::rocketmq_v2::telemetry_command::Command;
use crate::rocketmq_v2::*;

/// The first answer is repeated at these times after it. Apache's Node client misses one that comes before its routes.
const REPEATS: [Duration; 3] = [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(5)];

/// Some clients stop reading. Settings that do not fit are dropped, and such a producer is asked nothing more.
const MAX_UNREAD_COMMANDS: usize = 8;

const RECEIVE_BATCH: i32 = 32;
const CHECK_POLL_TIMEOUT: Duration = Duration::from_secs(60);
const CHECK_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) type Commands = ReceiverStream<tonic::Result<TelemetryCommand>>;
type ResponseSender = mpsc::Sender<tonic::Result<TelemetryCommand>>;

pub(super) fn start(call: Call, commands: Streaming<TelemetryCommand>) -> Commands {
    let (sender, stream) = mpsc::channel(MAX_UNREAD_COMMANDS);
    tokio::spawn(async move {
        tokio::select! {
            outcome = serve(&call, commands, &sender) => {
                if let Err(status) = outcome {
                    let error = status.to_grpc();
                    let _ = sender.try_send(Ok(TelemetryCommand { status: Some(status), command: None }));
                    let _ = sender.try_send(Err(error));
                }
            }
            closed = call.connection.closed() => drop(sender.try_send(Err(closed))),
            () = sender.closed() => {}
        }
    });
    stream.into()
}

async fn serve(call: &Call, mut commands: Streaming<TelemetryCommand>, sender: &ResponseSender) -> Result<()> {
    let guard = call.sessions.attach(&call.client_key);
    let mut topics = guard.0.topics.subscribe();
    topics.mark_changed();
    let mut checked = BTreeSet::new();
    let mut checkers = JoinSet::new();
    let mut answer = None;
    let mut repeats = Vec::new();
    loop {
        let repeat_at = repeats.last().copied();
        tokio::select! {
            command = commands.message() => {
                let Ok(Some(command)) = command else { return Ok(()) };
                let Some(Command::Settings(request)) = command.command else { continue };
                let settings = Command::Settings(negotiate_settings(call, request, &guard.0).await?);
                if answer.replace(TelemetryCommand { status: fault::ok(), command: Some(settings) }).is_none() {
                    repeats = REPEATS.iter().rev().map(|&delay| Instant::now() + delay).collect();
                }
            }
            () = tokio::time::sleep_until(repeat_at.unwrap_or_else(Instant::now)), if repeat_at.is_some() => {
                repeats.pop();
            }
            Ok(()) = topics.changed() => {
                let new: Vec<_> = topics.borrow_and_update().difference(&checked).cloned().collect();
                for (vhost, topic) in new {
                    let producer = call.client_key.id.clone();
                    let checks = forward_checks(call.open(&vhost)?, topic.clone(), producer, sender.clone());
                    checkers.spawn(guard.0.terminated.clone().run_until_cancelled_owned(checks));
                    checked.insert((vhost, topic));
                }
                continue;
            }
        }
        if let Some(answer) = &answer {
            let _ = sender.try_send(Ok(answer.clone()));
        }
    }
}

/// Fills in what the broker decides.
async fn negotiate_settings(call: &Call, mut settings: Settings, session: &ClientSession) -> Result<Settings> {
    let is_known_type = ClientType::try_from(settings.client_type.unwrap_or_default()).is_ok();
    settings.backoff_policy = Some(match &mut settings.pub_sub {
        Some(PubSub::Publishing(publishing)) if is_known_type => for_producer(call, publishing, session)?,
        Some(PubSub::Subscription(subscription)) if is_known_type => for_consumer(call, subscription).await?,
        _ => {
            return Err(Status::new(
                Code::UnrecognizedClientType,
                "there are producers, and simple and push consumers",
            ));
        }
    });
    settings.metric = Some(Metric { on: false });
    Ok(settings)
}

fn for_producer(call: &Call, publishing: &mut Publishing, session: &ClientSession) -> Result<RetryPolicy> {
    for topic in &publishing.topics {
        let (client, name) = call.open_for_topic(Some(topic))?;
        session.produces(client.vhost(), name);
    }
    // Without a topic, a client that names its namespace in no header has not said where it wants to go.
    if let Some(vhost) =
        Some(call.vhost(None)?).filter(|&vhost| publishing.topics.is_empty() && vhost != call.default_vhost())
    {
        call.open(vhost)?;
    }
    publishing.max_body_size = publish::max_body_size(&call.connection.broker) as i32;
    let [initial, max] = [10, 1000].map(|millis| Some(wire_duration(Duration::from_millis(millis))));
    let backoff = ExponentialBackoff { initial, max, multiplier: 2.0 };
    Ok(RetryPolicy { max_attempts: 3, strategy: Some(Strategy::ExponentialBackoff(backoff)) })
}

async fn for_consumer(call: &Call, subscription: &mut Subscription) -> Result<RetryPolicy> {
    let client = call.open(call.vhost(subscription.group.as_ref())?)?;
    let group = subscription.group.as_ref().map_or("", |group| &group.name);
    let topic =
        subscription.subscriptions.first().and_then(|entry| entry.topic.as_ref()).map_or("", |topic| &topic.name);
    // The broker keeps the order and the schedule itself, so the client is told this only for its logs.
    let policy = client
        .topics()
        .retry_policy(topic, group)
        .await
        .unwrap_or_else(|_| client.broker().options().topics.retries.clone());
    subscription.fifo = Some(false);
    subscription.receive_batch_size = Some(RECEIVE_BATCH);
    subscription.long_polling_timeout = Some(wire_duration(MAX_POLL_TIME));
    let next = policy.delays_ms().iter().map(|&millis| wire_duration(Duration::from_millis(millis))).collect();
    let strategy = Some(Strategy::CustomizedBackoff(CustomizedBackoff { next }));
    Ok(RetryPolicy { max_attempts: policy.max_attempts() as i32, strategy })
}

async fn forward_checks(client: Client, topic: String, producer: String, sender: ResponseSender) {
    let namespace =
        Some(client.vhost()).filter(|&vhost| vhost != client.broker().options().default_vhost).unwrap_or_default();
    let resource = Resource { resource_namespace: namespace.to_owned(), name: topic };
    loop {
        // A producer that has stopped reading is asked nothing, so that it uses up no checks.
        if sender.reserve().await.is_err() {
            return;
        }
        // The topic may not exist yet.
        let Ok(checks) = client.topics().await_checks(&resource.name, &producer, CHECK_POLL_TIMEOUT).await else {
            tokio::time::sleep(CHECK_RETRY_DELAY).await;
            continue;
        };
        for Check { transaction_id, message: stored, .. } in checks {
            let (message, system) = message::write(&stored, &resource, client.broker());
            let message = Some(Message { system_properties: Some(system), ..message });
            let check = Command::RecoverOrphanedTransactionCommand(RecoverOrphanedTransactionCommand {
                message,
                transaction_id,
            });
            if sender.send(Ok(TelemetryCommand { status: fault::ok(), command: Some(check) })).await.is_err() {
                return;
            }
        }
    }
}
