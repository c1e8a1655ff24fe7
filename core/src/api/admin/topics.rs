//! Reports on topics and their consumer groups.

use super::Admin;
use crate::types::error::Result;
use crate::types::topic::TopicReport;

impl Admin {
    /// Reports on all streams of the vhost, sorted by name.
    pub async fn topics(&self, vhost: &str) -> Result<Vec<TopicReport>> {
        let vhost = self.0.vhost(vhost)?;
        let mut reports = Vec::new();
        let mut names = vhost.read().stream_names();
        names.sort_unstable();
        for name in names {
            // Skip a topic that cannot be described, as when it was deleted meanwhile.
            reports.extend(self.0.describe_topic(&vhost, &name, None).await);
            tokio::task::coop::consume_budget().await;
        }
        Ok(reports)
    }

    pub async fn topic(&self, vhost: &str, name: &str) -> Result<TopicReport> {
        self.0.describe_topic(&*self.0.vhost(vhost)?, name, None).await
    }
}
