//! A running RabbitMQ: its management API, its other ports, and the queues that it has.

use std::fmt::{self, Display};

use anyhow::{Context, Result, ensure};
use crossdock_cli::{Api, JsonExt, Remote, escape};
use serde_json::Value as Json;
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;

use crate::Migrate;
use crate::address::{Address, tls_connector};

/// What operators of the source see the connections as.
pub(super) const CONNECTION_NAME: &str = "crossdock migrate";

pub(super) struct Source {
    pub api: Api,
    pub login: (String, String),
    pub amqp: Address,
    /// Without the stream plugin there is none.
    pub stream: Option<Address>,
    /// Another crossdock can be the source too.
    pub is_crossdock: bool,
    pub tls: TlsConnector,
    /// Runs the connections, while the workers wait for crossdock.
    pub runtime: Runtime,
    overview: Json,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueName {
    pub vhost: String,
    pub name: String,
}

impl QueueName {
    pub(super) fn of(row: &Json) -> Self {
        Self { vhost: row.text("vhost").to_owned(), name: row.text("name").to_owned() }
    }

    /// The two segments that name it in a route.
    pub(super) fn path(&self) -> String {
        format!("{}/{}", escape(&self.vhost), escape(&self.name))
    }
}

impl Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}' in vhost '{}'", self.name, self.vhost)
    }
}

impl Source {
    pub(super) fn open(from: Address, flags: &Migrate) -> Result<Self> {
        let login = from.login.clone().unwrap_or(("guest".into(), "guest".into()));
        let api = Remote::source(from.to_string(), &login.0, &login.1, flags.from_ca.clone())?;
        let overview = api.get("overview")?;
        let port = |flag, given: &Option<String>, protocol, ports| match given {
            Some(text) => Address::parse(flag, text)?.of_protocol(flag, protocol, ports).map(Some),
            None => Ok(reported(&overview, &from, protocol)),
        };
        let amqp = port("--from-amqp", &flags.from_amqp, "amqp", [5672, 5671])?;
        Ok(Self {
            api,
            login,
            amqp: amqp.context("the source reports no AMQP listener\nName it with --from-amqp.")?,
            stream: port("--from-stream", &flags.from_stream, "stream", [5552, 5551])?,
            is_crossdock: overview["product_name"] == "crossdock",
            tls: tls_connector(flags.from_ca.as_deref())?,
            runtime: tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?,
            overview,
        })
    }

    pub(super) fn require_other_than(&self, target: &Api) -> Result<()> {
        let other = target.get("overview")?;
        let is_same = ["product_name", "node", "listeners"].iter().all(|field| other[field] == self.overview[field]);
        let process = |api: &Api| api.get("nodes?columns=name,os_pid,db_dir").ok();
        ensure!(!is_same || process(&self.api) != process(target), "--from and --url name the same broker");
        ensure!(other["product_name"] == "crossdock", "{} is no crossdock\nCheck --url.", target.url());
        Ok(())
    }

    pub(super) fn cluster_name(&self) -> &str {
        self.overview.text("cluster_name")
    }

    pub(super) fn has_listener(&self, protocol: &str) -> bool {
        self.overview["listeners"].rows().iter().any(|it| it.text("protocol").starts_with(protocol))
    }

    /// RabbitMQ's counts in it are some seconds old, and missing for a new queue.
    pub(super) fn queues(&self) -> Result<Json> {
        let columns = "vhost,name,type,exclusive,auto_delete,messages,messages_ready";
        self.api.get(&format!("queues?disable_stats=true&enable_queue_totals=true&columns={columns}"))
    }
}

/// The listener of the node that has answered, at the host of `from`. It prefers TLS if `from` has that.
fn reported(overview: &Json, from: &Address, protocol: &str) -> Option<Address> {
    let find = |is_tls: bool| {
        let (name, scheme) = if is_tls { ("/ssl", "s") } else { ("", "") };
        let is_it = |it: &&Json| it["protocol"] == format!("{protocol}{name}") && it["node"] == overview["node"];
        let port = overview["listeners"].rows().iter().find(is_it)?.number("port").try_into().ok();
        Some(Address { scheme: format!("{protocol}{scheme}"), host: from.host.clone(), port, ..Address::default() })
    };
    find(from.is_tls()).or_else(|| find(!from.is_tls()))
}
