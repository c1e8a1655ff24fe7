//! Copying the retained messages of Mosquitto, or of any broker that sends them all to a subscriber of `#`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossdock_cli::{Api, escape, escape_line, plural, print, print_note};
use crossdock_core::ImportedMessage;
use crossdock_mqtt::client::subscriber::{Published, Received, Subscriber};

use crate::address::{ANSWER_TIMEOUT, Address, tls_connector, within};
use crate::batch::Batch;
use crate::report::{LeftBehind, Progress};

/// MQTT does not say when the last retained message has come. This long without one stands for that.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// Mosquitto's count includes the messages under `$SYS`, and is renewed every 10 s unless it is set otherwise.
const COUNT_TOPIC: &str = "$SYS/broker/retained messages/count";
const RENEWAL_TIME: Duration = Duration::from_secs(12);

/// Each renewal publishes this, but the count only if it has changed.
const UPTIME_TOPIC: &str = "$SYS/broker/uptime";

struct Copy<'a> {
    target: &'a Api,
    route: String,
    is_dry_run: bool,
    batch: Batch,
    /// The topics in the batch.
    topics: Vec<String>,
    progress: Progress,
    received: u64,
    copied: u64,
    system_topics: u64,
    /// How many the source says that it has.
    count: Option<u64>,
    is_count_renewed: bool,
    left: LeftBehind,
}

pub(crate) fn run(from: Address, ca: Option<&Path>, target: &Api, vhost: &str, is_dry_run: bool) -> Result<()> {
    let from = from.of_protocol("--from", "mqtt", [1883, 8883])?;
    target.get(&format!("vhosts/{}?columns=name", escape(&vhost)))?;
    let mut copy = Copy {
        target,
        route: format!("mqtt/retained/{}/import", escape(&vhost)),
        is_dry_run,
        batch: Batch::default(),
        topics: Vec::new(),
        progress: Progress::new(None),
        received: 0,
        copied: 0,
        system_topics: 0,
        count: None,
        is_count_renewed: false,
        left: LeftBehind::default(),
    };
    let tls = tls_connector(ca)?;
    let reading = async {
        let login = from.login.as_ref().map(|(user, password)| (&**user, &**password));
        let id = format!("crossdock-migrate-{}", std::process::id());
        let connecting = Subscriber::connect(from.connect(&tls).await?, &id, login);
        let mut source = within(ANSWER_TIMEOUT, connecting).await?;
        copy.read(&mut source).await?;
        source.close().await;
        anyhow::Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(reading).with_context(|| format!("cannot copy from {from}"))?;
    copy.finish()
}

impl Copy<'_> {
    async fn read(&mut self, source: &mut Subscriber) -> Result<()> {
        source.subscribe("#");
        self.read_until_quiet(source).await?;
        self.send()?;
        // Only the check needs these, and an ACL may forbid them.
        source.subscribe("$SYS/#");
        let _ = self.read_until_quiet(source).await;
        if self.count.is_some() {
            let until = Instant::now() + RENEWAL_TIME;
            while !self.is_count_renewed
                && let Ok(received) = tokio::time::timeout_at(until.into(), source.receive()).await
            {
                self.handle(received?)?;
            }
            self.read_until_quiet(source).await?;
        }
        self.send()
    }

    /// Returns once nothing retained has come between two round trips that are [`QUIET_TIME`] apart.
    async fn read_until_quiet(&mut self, source: &mut Subscriber) -> Result<()> {
        let mut seen = None;
        loop {
            source.ping();
            while !self.handle(within(ANSWER_TIMEOUT, source.receive()).await?)? {}
            if seen.replace(self.received + self.system_topics) == seen {
                return Ok(());
            }
            let until = Instant::now() + QUIET_TIME;
            while let Ok(received) = tokio::time::timeout_at(until.into(), source.receive()).await {
                self.handle(received?)?;
            }
        }
    }

    /// Returns whether it is the answer to a ping.
    fn handle(&mut self, received: Received) -> Result<bool> {
        match received {
            Received::Message(message) if message.topic.starts_with("$SYS/") => {
                self.system_topics += u64::from(message.is_retained);
                self.is_count_renewed |= message.topic == UPTIME_TOPIC && !message.is_retained;
                if message.topic == COUNT_TOPIC {
                    self.count = String::from_utf8_lossy(&message.payload).parse().ok();
                }
            }
            Received::Message(message) if message.is_retained => self.take(message)?,
            other => return Ok(matches!(other, Received::Pong)),
        }
        Ok(false)
    }

    fn take(&mut self, mut message: Published) -> Result<()> {
        self.received += 1;
        // A large one goes alone, so that no other is refused with it.
        let is_large = message.payload.len() >= crossdock_core::LARGE_MESSAGE;
        if is_large {
            self.send()?;
        }
        match message.with_draft(|draft| self.batch.push(&ImportedMessage { id: 0, draft, extra_keys: Vec::new() })) {
            Ok(()) => self.topics.push(message.topic),
            Err(error) => self.left.add(format_args!("the retained message of '{}': {error}", message.topic)),
        }
        if is_large || self.batch.is_full() { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let (mut batch, topics) = (std::mem::take(&mut self.batch), std::mem::take(&mut self.topics));
        self.progress.add(topics.len());
        if self.is_dry_run {
            topics.iter().try_for_each(|topic| print(format_args!("Would copy {}", escape_line(topic))))?;
        } else if let Err(error) = batch.send(self.target, &self.route) {
            topics.iter().for_each(|topic| self.left.add(format_args!("the retained message of '{topic}': {error}")));
            return Ok(());
        }
        self.copied += topics.len() as u64;
        Ok(())
    }

    fn missing(&self) -> u64 {
        self.count.unwrap_or(0).saturating_sub(self.received + self.system_topics)
    }

    fn finish(mut self) -> Result<()> {
        let missing = self.missing();
        drop(self.progress);
        let verb = if self.is_dry_run { "Would copy" } else { "Copied" };
        print(format_args!("{verb} {}.", plural(self.copied, "retained message")))?;
        if missing > 0 {
            self.left.add(format_args!(
                "{} that the source counts but has not sent. Its ACL may hide them, their topics may start with $, \
                 they may have expired, or its max_queued_messages may be too low: 0 is no limit",
                plural(missing, "retained message")
            ));
        } else if self.count.is_none() {
            print_note("The count is not verified: the source does not show this user its own, under $SYS.");
        }
        self.left.finish(self.is_dry_run)
    }
}
