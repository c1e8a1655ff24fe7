use super::Admin;
use crate::types::error::Result;
use crate::types::topic::TopicReport;

impl Admin {
    /// All streams of the vhost, by name.
    pub async fn topics(&self, vhost: &str) -> Result<Vec<TopicReport>> {
        let (vhost, mut reports) = (self.0.vhost(vhost)?, Vec::new());
        let mut names = vhost.read().stream_names();
        names.sort_unstable();
        for name in names {
            // One that is deleted meanwhile adds nothing.
            reports.extend(self.0.describe_topic(&vhost, &name, None).await);
            tokio::task::coop::consume_budget().await;
        }
        Ok(reports)
    }

    pub async fn topic(&self, vhost: &str, name: &str) -> Result<TopicReport> {
        self.0.describe_topic(&*self.0.vhost(vhost)?, name, None).await
    }
}
