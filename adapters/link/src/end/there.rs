//! The end of a link that is in another broker.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use crossdock_core::{Binding, Destination, ExchangeSpec, QueueSpec};
use futures_lite::future::Boxed;
use futures_lite::{FutureExt, StreamExt};
use lapin::options::*;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::types::{FieldTable, ShortString};
use lapin::uri::AMQPUri;
use lapin::{Channel, Confirmation, Connection, ConnectionProperties, Consumer, ErrorKind, ExchangeKind};

use super::{End, Subscription, Verdict};
use crate::fields;
use crate::parcel::Parcel;
use crate::plan::TlsFiles;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PEM_BYTES: u64 = 4 << 20;

/// Deliveries that are handled before other tasks get a turn.
const BATCH: usize = 256;

pub(super) struct There {
    connection: Connection,
    /// For messages.
    channel: Channel,
    /// For declarations, since one that fails closes its channel.
    errands: Channel,
    /// The last is the running one, if there is a `tag`. The others have been cancelled and have yet to be emptied.
    consumers: VecDeque<Consumer>,
    tag: Option<ShortString>,
    /// Delivery tags.
    held: VecDeque<u64>,
    unconfirmed: VecDeque<(u64, Boxed<lapin::Result<Confirmation>>)>,
}

impl There {
    pub(super) async fn connect(uri: &AMQPUri, files: &TlsFiles, purpose: &str) -> Result<Self> {
        let files = files.clone();
        let tls = tokio::task::spawn_blocking(move || read_tls(&files)).await??;
        let properties = ConnectionProperties::default().with_connection_name(purpose.into());
        let connecting =
            Connection::connect_uri_with_config(uri.clone(), properties, tls, lapin::runtime::default_runtime()?);
        let limit = uri.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
        let connection =
            tokio::time::timeout(limit, connecting).await.map_err(|_| anyhow!("it did not answer"))?.map_err(plain)?;
        let (channel, errands) = (call(connection.create_channel()).await?, call(connection.create_channel()).await?);
        call(channel.confirm_select(ConfirmSelectOptions::default())).await?;
        let (consumers, tag, held, unconfirmed) = Default::default();
        Ok(Self { connection, channel, errands, consumers, tag, held, unconfirmed })
    }

    /// `None` if the far end has no such thing.
    async fn look_up<T>(&mut self, outcome: Result<lapin::Result<T>>) -> Result<Option<T>> {
        let is_missing = |error: &lapin::Error| matches!(error.kind(), ErrorKind::ProtocolError(it) if *it.kind() == AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND));
        match outcome? {
            Err(error) if is_missing(&error) => self.errands = call(self.connection.create_channel()).await?,
            outcome => return outcome.map(Some).map_err(plain),
        }
        Ok(None)
    }
}

fn read_tls(TlsFiles { authorities, certificate, key }: &TlsFiles) -> Result<OwnedTLSConfig> {
    let read = |path: &Path| {
        let mut pem = String::new();
        let outcome = File::open(path).and_then(|file| file.take(MAX_PEM_BYTES).read_to_string(&mut pem));
        outcome
            .map(|_| pem.trim_start_matches('\u{feff}').to_owned())
            .with_context(|| format!("cannot read {}", path.display()))
    };
    let identity = match (certificate, key) {
        (Some(chain), Some(key)) => Some(OwnedIdentity::PKCS8 { pem: read(chain)?.into(), key: read(key)?.into() }),
        _ => None,
    };
    Ok(OwnedTLSConfig { identity, cert_chain: authorities.as_deref().map(read).transpose()? })
}

/// lapin's errors repeat their causes.
fn plain(error: lapin::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::ProtocolError(refusal) => anyhow!("{}", refusal.get_message()),
        _ => anyhow!("{error}"),
    }
}

async fn in_time<T>(work: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(CALL_TIMEOUT, work).await.map_err(|_| anyhow!("the far end did not answer"))
}

async fn call<T>(work: impl Future<Output = lapin::Result<T>>) -> Result<T> {
    in_time(work).await?.map_err(plain)
}

fn short(name: &str) -> Result<ShortString> {
    fields::short(name).with_context(|| format!("AMQP cannot carry the name {name:?}"))
}

/// As for any AMQP consumer, a routing key from another protocol is cut to fit.
fn cut(key: &str) -> ShortString {
    ShortString::truncated(key.replace('\0', ""))
}

#[async_trait]
impl End for There {
    async fn find_queue(&mut self, name: &str) -> Result<Option<u64>> {
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        let outcome = in_time(self.errands.queue_declare(short(name)?, options, FieldTable::default())).await;
        Ok(self.look_up(outcome).await?.map(|queue| queue.message_count().into()))
    }

    async fn has_exchange(&mut self, name: &str) -> Result<bool> {
        let (options, none) = (ExchangeDeclareOptions { passive: true, ..Default::default() }, FieldTable::default());
        let outcome = in_time(self.errands.exchange_declare(short(name)?, ExchangeKind::Direct, options, none)).await;
        Ok(self.look_up(outcome).await?.is_some())
    }

    async fn declare_queue(&mut self, spec: QueueSpec) -> Result<String> {
        let QueueSpec { name, durable, exclusive, auto_delete, arguments, .. } = spec;
        let options = QueueDeclareOptions { durable, exclusive, auto_delete, ..Default::default() };
        Ok(call(self.errands.queue_declare(short(&name)?, options, fields::table(arguments))).await?.name().to_string())
    }

    async fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<()> {
        let ExchangeSpec { name, kind, durable, auto_delete, internal, arguments, .. } = spec;
        let options = ExchangeDeclareOptions { durable, auto_delete, internal, ..Default::default() };
        call(self.errands.exchange_declare(
            short(&name)?,
            ExchangeKind::Custom(kind),
            options,
            fields::table(arguments),
        ))
        .await
    }

    async fn bind(&mut self, Binding { source, destination, key, arguments }: Binding) -> Result<()> {
        let (to, from, key, arguments) =
            (short(destination.name())?, short(&source)?, short(&key)?, fields::table(arguments));
        match destination {
            Destination::Queue(_) => call(self.errands.queue_bind(to, from, key, Default::default(), arguments)).await,
            Destination::Exchange(_) => {
                call(self.errands.exchange_bind(to, from, key, Default::default(), arguments)).await
            }
        }
    }

    async fn unbind(&mut self, Binding { source, destination, key, arguments }: Binding) -> Result<()> {
        let (to, from, key, arguments) =
            (short(destination.name())?, short(&source)?, short(&key)?, fields::table(arguments));
        match destination {
            Destination::Queue(_) => call(self.errands.queue_unbind(to, from, key, arguments)).await,
            Destination::Exchange(_) => {
                call(self.errands.exchange_unbind(to, from, key, Default::default(), arguments)).await
            }
        }
    }

    async fn delete(&mut self, what: Destination) -> Result<()> {
        match what {
            Destination::Queue(name) => {
                call(self.errands.queue_delete(short(&name)?, Default::default())).await.map(drop)
            }
            Destination::Exchange(name) => call(self.errands.exchange_delete(short(&name)?, Default::default())).await,
        }
    }

    async fn subscribe(&mut self, Subscription { queue, tag, prefetch, arguments }: &Subscription) -> Result<()> {
        call(self.channel.basic_qos(*prefetch, BasicQosOptions::default())).await?;
        let (options, arguments) = (BasicConsumeOptions::default(), fields::table(arguments.clone()));
        let consumer = call(self.channel.basic_consume(short(queue)?, cut(tag), options, arguments)).await?;
        self.tag = Some(consumer.tag());
        self.consumers.push_back(consumer);
        Ok(())
    }

    async fn unsubscribe(&mut self) -> Result<()> {
        let Some(tag) = self.tag.take() else { return Ok(()) };
        call(self.channel.basic_cancel(tag, BasicCancelOptions::default())).await
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>, out: &mut Vec<Parcel>) -> Poll<Result<()>> {
        let before = out.len();
        while out.len() - before < BATCH
            && let Some(Poll::Ready(next)) = self.consumers.front_mut().map(|consumer| consumer.poll_next(cx))
        {
            let Some(delivery) = next.transpose().map_err(plain)? else {
                self.consumers.pop_front();
                if self.consumers.is_empty() && self.tag.is_some() {
                    return Poll::Ready(Err(anyhow!("the far end has cancelled the consumer")));
                }
                continue;
            };
            self.held.push_back(delivery.delivery_tag);
            out.push(Parcel {
                exchange: delivery.exchange.into(),
                routing_key: delivery.routing_key.into(),
                redelivered: delivery.redelivered,
                properties: delivery.properties,
                body: delivery.data,
            });
        }
        if out.len() > before { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    async fn acknowledge(&mut self, count: usize) -> Result<()> {
        let Some(last) = self.held.drain(..count).next_back() else { return Ok(()) };
        call(self.channel.basic_ack(last, BasicAckOptions { multiple: true })).await
    }

    fn send(&mut self, parcel: &Parcel, number: u64, mandatory: bool) -> Result<()> {
        let (channel, exchange, key) = (self.channel.clone(), short(&parcel.exchange)?, cut(&parcel.routing_key));
        let (body, properties) = (parcel.body.clone(), parcel.properties.clone());
        let mut publishing: Boxed<lapin::Result<Confirmation>> = Box::pin(async move {
            let options = BasicPublishOptions { mandatory, immediate: false };
            let confirm = channel.basic_publish(exchange, key, options, &body, properties).await?;
            drop(body);
            confirm.await
        });
        // The first poll queues the message. Waiting until it is written would cost a change of thread for each.
        if let Poll::Ready(outcome) = publishing.poll(&mut Context::from_waker(Waker::noop())) {
            publishing = Box::pin(std::future::ready(Ok(outcome.map_err(plain)?)));
        }
        self.unconfirmed.push_back((number, publishing));
        Ok(())
    }

    fn poll_verdicts(&mut self, cx: &mut Context<'_>, out: &mut Vec<(u64, Verdict)>) -> Poll<Result<()>> {
        let before = out.len();
        while let Some((number, publishing)) = self.unconfirmed.front_mut()
            && let Poll::Ready(confirmation) = publishing.poll(cx)
        {
            out.push((*number, verdict(confirmation.map_err(plain)?)?));
            self.unconfirmed.pop_front();
        }
        if out.len() > before { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn is_held_back(&self) -> bool {
        false
    }

    fn check(&self) -> Result<()> {
        ensure!(self.channel.status().connected(), "the connection is lost");
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        call(self.channel.close(200, "done".into())).await?;
        call(self.connection.close(200, "done".into())).await
    }
}

fn verdict(confirmation: Confirmation) -> Result<Verdict> {
    match confirmation {
        Confirmation::Ack(None) => Ok(Verdict::Safe),
        Confirmation::Ack(Some(_)) | Confirmation::Nack(Some(_)) => bail!("the destination queue is deleted"),
        Confirmation::Nack(None) | Confirmation::NotRequested => Ok(Verdict::Refused),
    }
}
