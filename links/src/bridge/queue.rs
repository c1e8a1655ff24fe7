//! The durable queue in which a bridge's outgoing messages wait.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use crossdock_core::{Broker, Client, ClientInfo, DeleteIf, Destination, Peer, QueueSpec, Table, Value};
use crossdock_mqtt::client::{EXCHANGE, Qos};

use super::Bridge;

const PREFIX: &str = "mqtt-bridge: ";

/// What waits for a bridge that sends at QoS 0 alone, before the oldest is dropped.
const QOS0_MESSAGES: i64 = 1_000_000;
const QOS0_BYTES: i64 = 128 << 20;

pub(crate) fn queue_name(bridge: &Bridge) -> String {
    format!("{PREFIX}{}", bridge.name)
}

/// A client with every permission. It is no connection, and is not listed as one.
pub(super) fn open(broker: &Broker, vhost: &str) -> Result<Client> {
    let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let mut info = ClientInfo::new("link", Peer::new(nowhere, nowhere));
    info.per_request = true;
    Ok(broker.open_internal(vhost, info)?)
}

/// Makes the queue collect the bridge's topics from now on.
pub(crate) async fn prepare(broker: &Broker, bridge: &Bridge) -> Result<()> {
    declare(&mut open(broker, &bridge.vhost)?, bridge).await
}

/// Declares the queue with exactly the bindings of the topics that go out.
pub(super) async fn declare(client: &mut Client, bridge: &Bridge) -> Result<()> {
    let name = queue_name(bridge);
    let outgoing = || bridge.topics.iter().filter(|topic| topic.goes_out());
    let mut arguments = Table::from([("x-queue-type".to_owned(), "classic".into())]);
    if outgoing().all(|topic| topic.qos == Qos::Zero) {
        arguments.insert("x-max-length".to_owned(), Value::Int(QOS0_MESSAGES));
        arguments.insert("x-max-length-bytes".to_owned(), Value::Int(QOS0_BYTES));
    }
    if client.queue_spec(&name).is_ok() {
        client.update_queue(&name, arguments).await?;
    } else {
        let mut spec = QueueSpec::new(&*name);
        (spec.durable, spec.arguments) = (true, arguments);
        client.declare_queue(spec).await?;
    }
    let wanted: Vec<_> = outgoing().map(|topic| topic.local.filter.binding(&name)).collect();
    let current = client.bindings_to(&name)?;
    for binding in wanted.iter().filter(|&binding| !current.iter().any(|found| **found == *binding)) {
        client.bind(binding.clone()).await?;
    }
    for binding in current.iter().filter(|&found| found.source == EXCHANGE && !wanted.contains(found)) {
        client.unbind((**binding).clone()).await?;
    }
    Ok(())
}

/// Stops the queues of bridges that the settings no longer have from filling the disk. One with messages is kept.
pub(crate) async fn release_others(broker: &Broker, bridges: &[Bridge]) -> Result<()> {
    let admin = broker.admin();
    for vhost in admin.vhosts().into_iter().map(|spec| spec.name) {
        let is_in_use = |queue: &str| bridges.iter().any(|it| it.vhost == vhost && queue_name(it) == queue);
        let mut bindings = admin.bindings_from(&vhost, EXCHANGE)?;
        bindings.retain(
            |it| matches!(&it.destination, Destination::Queue(name) if name.starts_with(PREFIX) && !is_in_use(name)),
        );
        for binding in bindings {
            let (mut client, queue) = (open(broker, &vhost)?, binding.destination.name());
            // In a cluster, a node with newer settings may be running that bridge.
            if client.find_queue(queue).await?.consumers > 0 {
                continue;
            }
            client.unbind((*binding).clone()).await?;
            let only_if = DeleteIf { empty: true, ..DeleteIf::default() };
            if client.bindings_to(queue)?.is_empty() && client.delete_queue(queue, only_if).await.is_err() {
                tracing::warn!(vhost, queue, "the queue of a bridge that is no longer set has messages, and is kept");
            }
        }
    }
    Ok(())
}
