//! Writes audit lines to the log, rate-limited and with passwords masked.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use regex::Regex;
use tracing::field::display;

use super::limiter::{Kind, Limiter, Source};
use crate::broker::Broker;

const WINDOW: Duration = Duration::from_secs(5);
const MAX_NAME_LEN: usize = 300;
const MAX_TEXT_LEN: usize = 2000;

/// Finds a password in a URI, because an error may quote a link's URI.
static PASSWORD_IN_URI: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(://[^:/\s]*:)\S*(@)|([?&]password=)[^&\s]*").ok());

#[derive(Default)]
pub(super) struct Line<'a> {
    pub user: Option<&'a str>,
    pub vhost: Option<&'a str>,
    pub peer: Option<SocketAddr>,
    pub protocol: Option<&'a str>,
    pub client_id: Option<&'a str>,
    /// The name of what was changed or deleted.
    pub name: Option<&'a str>,
    /// The details of a change, or an error.
    pub text: &'a str,
}

#[derive(Default)]
pub(crate) struct Trail(Mutex<Limiter>);

impl Trail {
    /// Writes one line. Text from users goes into string fields, which both log formats escape.
    pub(super) fn write(&self, kind: Kind, what: &str, line: Line<'_>) {
        let [user, vhost, client_id, name] =
            [line.user, line.vhost, line.client_id, line.name].map(|name| name.map(|name| clip(name, MAX_NAME_LEN)));
        let source = Source { user: user.map(str::to_owned), address: line.peer.map(|peer| peer.ip()) };
        if !self.0.lock().admit(kind, source) {
            return;
        }
        let audit = kind.name();
        let peer = line.peer.map(display);
        let protocol = line.protocol;
        let masked = mask_passwords(line.text);
        let text = Some(clip(&masked, MAX_TEXT_LEN)).filter(|text| !text.is_empty());
        // A line that names its protocol has all the fields of the connection's span, and would show them twice.
        let span = if protocol.is_some() { None } else { tracing::Span::current().id() };
        match kind {
            Kind::RefusedLogin | Kind::Error => {
                tracing::warn!(parent: span, audit, user, vhost, peer, protocol, client_id, error = text, "{what}");
            }
            Kind::Change | Kind::BulkChange | Kind::Declaration | Kind::Deletion => {
                tracing::info!(parent: span, audit, name, user, vhost, peer, protocol, client_id, detail = text, "{what}");
            }
        }
    }

    pub(crate) fn report_suppressed(&self) {
        let all = self.0.lock().end_window();
        for (kind, Source { user, address }, suppressed) in all {
            let audit = kind.name();
            let address = address.map(display);
            tracing::warn!(audit, suppressed, user, address, "too many audit lines: some were suppressed");
        }
    }
}

pub(crate) async fn keep_reporting_suppressed(broker: Broker) {
    loop {
        tokio::time::sleep(WINDOW).await;
        broker.0.admin.trail.report_suppressed();
    }
}

fn clip(text: &str, max_len: usize) -> &str {
    &text[..text.floor_char_boundary(max_len)]
}

fn mask_passwords(text: &str) -> Cow<'_, str> {
    PASSWORD_IN_URI.as_ref().map_or(Cow::Borrowed(""), |pattern| pattern.replace_all(text, "${1}${3}***${2}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_in_uris_are_masked() {
        let masked = mask_passwords("bad 'amqp://ann:p/w@d@far:5672/?password=key&a=b' or amqp://far:5672");
        assert_eq!(masked, "bad 'amqp://ann:***@far:5672/?password=***&a=b' or amqp://far:5672");
    }
}
