//! `/metrics` and `/metrics/rabbitmq`, for Prometheus.
//!
//! Nothing here runs between scrapes: figures are counted where they arise, and each scrape writes a fresh page. So the
//! series of a deleted queue go with it.

mod objects;
mod own;
mod page;
mod rabbitmq;

use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::Mutex;

use self::page::{Highs, Page};
use crate::caller::Caller;
use crate::connection::Context;
use crate::problem::{Problem, Result};
use crate::{MetricsLogin, Settings, origin};

struct Monitoring {
    login: MetricsLogin,
    max_series: usize,
    /// Its lock also lets only one scrape work at a time.
    highs: Arc<Mutex<Highs>>,
}

pub(crate) fn router(settings: &Settings) -> Router {
    let monitoring =
        Monitoring { login: settings.metrics_login, max_series: settings.metrics_max_series, highs: Arc::default() };
    Router::new()
        .route("/metrics", get(own_names))
        .route("/metrics/rabbitmq", get(rabbitmq_names))
        .with_state(Arc::new(monitoring))
}

async fn own_names(State(monitoring): State<Arc<Monitoring>>, request: Request) -> Result<Response> {
    let (context, max_series) = (monitoring.admit(request).await?, monitoring.max_series);
    let (admin, mut topics) = (context.broker.admin(), Vec::new());
    for vhost in admin.vhosts() {
        topics.extend(admin.topics(&vhost.name).await.unwrap_or_default());
    }
    monitoring.answer(move |page| own::write(page, &context, topics, max_series)).await
}

async fn rabbitmq_names(State(monitoring): State<Arc<Monitoring>>, request: Request) -> Result<Response> {
    let context = monitoring.admit(request).await?;
    monitoring.answer(move |page| rabbitmq::write(page, &context)).await
}

impl Monitoring {
    async fn admit(&self, request: Request) -> Result<Context> {
        let (mut head, _) = request.into_parts();
        let context = head.extensions.get::<Context>().cloned().ok_or_else(|| Problem::internal("no broker"))?;
        let is_proxied =
            ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| head.headers.contains_key(*name));
        let may_be_remote = is_proxied || origin::may_be_rebound(&head, &context.node.machine_name);
        if self.login.is_needed(context.peer.address.ip(), may_be_remote) {
            if !head.headers.contains_key(AUTHORIZATION) {
                let advice = "Log in by basic auth as a user with the tag 'monitoring', or set http.metrics_login";
                return Err(Problem::unauthorised(advice));
            }
            Caller::from_request_parts(&mut head, &()).await?.require_monitor()?;
        }
        Ok(context)
    }

    async fn answer(&self, write: impl FnOnce(&mut Page<'_>) + Send + 'static) -> Result<Response> {
        let mut highs = self.highs.clone().lock_owned().await;
        let text = tokio::task::spawn_blocking(move || {
            let mut page = Page::new(&mut highs);
            write(&mut page);
            page.finish()
        });
        let text = text.await.map_err(Problem::internal)?;
        Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
    }
}

impl MetricsLogin {
    fn is_needed(self, address: std::net::IpAddr, may_be_remote: bool) -> bool {
        match self {
            Self::Remote => may_be_remote || !address.to_canonical().is_loopback(),
            Self::Always => true,
            Self::Never => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_only_the_own_machine_needs_no_login() {
        for (address, is_needed) in [("127.0.0.1", false), ("::ffff:127.0.0.1", false), ("192.0.2.1", true)] {
            assert_eq!(MetricsLogin::Remote.is_needed(address.parse().unwrap(), false), is_needed, "{address}");
        }
    }
}
