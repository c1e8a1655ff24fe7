//! The management node's requests on queues.

use crossdock_amqp10_format::write;
use crossdock_core::{DeleteIf, QueueSpec, QueueStatus, Value};

use super::{Body, Reply, Response};
use crate::connection::Connection;

impl Connection {
    pub(super) async fn show_queue(&mut self, name: &str) -> Reply {
        let status = self.client.find_queue(name).await?;
        self.describe_queue(200, &status)
    }

    pub(super) async fn declare_queue(&mut self, name: &str, body: Body<'_>) -> Reply {
        let mut spec = QueueSpec::new(self.client.queue_name(name));
        spec.exclusive = body.flag("exclusive", false)?;
        spec.durable = body.flag("durable", true)?;
        spec.auto_delete = body.flag("auto_delete", false)?;
        spec.arguments = body.arguments()?;
        let status = self.client.declare_queue(spec).await?;
        self.describe_queue(if status.created { 201 } else { 200 }, &status)
    }

    pub(super) async fn delete_queue(&mut self, name: &str) -> Reply {
        Ok(counted(self.client.delete_queue(&self.client.queue_name(name), DeleteIf::default()).await?))
    }

    pub(super) async fn purge_queue(&mut self, name: &str) -> Reply {
        Ok(counted(self.client.purge(name).await?))
    }

    fn describe_queue(&self, code: u16, status: &QueueStatus) -> Reply {
        let report = self.client.broker().admin().queue(self.client.vhost(), &status.name)?;
        let node_name = |id: &u8| format!("crossdock@{id}");
        let (leader, replicas) = match &report.replicas {
            Some(group) => (group.leader.as_ref().map(node_name), group.members.iter().map(node_name).collect()),
            None => (Some(self.node_name.clone()), vec![self.node_name.clone()]),
        };
        let mut arguments = report.spec.arguments.clone();
        arguments.entry("x-queue-type".into()).or_insert_with(|| report.kind.into());
        let describe = |map: &mut write::Compound<'_>| {
            for (key, text) in [("name", &*status.name), ("vhost", &report.vhost), ("type", report.kind)] {
                write::string(map.string_key(key), text);
            }
            let QueueSpec { durable, exclusive, auto_delete, .. } = *report.spec;
            for (key, flag) in [("durable", durable), ("exclusive", exclusive), ("auto_delete", auto_delete)] {
                write::boolean(map.string_key(key), flag);
            }
            write::value(map.string_key("arguments"), &Value::Table(arguments));
            write::ulong(map.string_key("message_count"), status.ready);
            write::uint(map.string_key("consumer_count"), status.consumers as u32);
            write::optional(map.string_key("leader"), leader.as_deref(), write::string);
            write::array_of_strings(map.string_key("replicas"), replicas);
        };
        Ok(Response::new(code, |out| write::map(out, describe)))
    }
}

fn counted(messages: u64) -> Response {
    Response::new(200, |out| write::map(out, |map| write::ulong(map.string_key("message_count"), messages)))
}
