//! `/metrics` and `/metrics/rabbitmq`, for Prometheus.
//!
//! Nothing here runs between scrapes. The core keeps the counters, and each scrape renders them afresh, so the series
//! of a deleted queue disappear with it.

mod exposition;
mod native;
mod objects;
pub(crate) mod port;
mod rabbitmq;
mod rabbitmq_queues;

use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::Mutex;

use self::exposition::{CounterFloors, Exposition};
use crate::caller::Caller;
use crate::connection::Context;
use crate::error::{ApiError, Result};
use crate::{MetricsLogin, Settings, origin};

struct Monitoring {
    login: MetricsLogin,
    /// The lock also makes scrapes run one at a time.
    floors: Arc<Mutex<CounterFloors>>,
}

pub(crate) fn router(settings: &Settings) -> Router {
    let monitoring = Monitoring { login: settings.metrics_login, floors: Arc::default() };
    Router::new()
        .route("/metrics", get(native_metrics))
        .route("/metrics/rabbitmq", get(rabbitmq_metrics))
        .with_state(Arc::new(monitoring))
}

async fn native_metrics(State(monitoring): State<Arc<Monitoring>>, request: Request) -> Result<Response> {
    let context = monitoring.authorize(request).await?;
    let max_series = context.node.metrics_max_series;
    let admin = context.broker.admin();
    let mut topics = Vec::new();
    for vhost in admin.vhosts() {
        topics.extend(admin.topics(&vhost.name).await.unwrap_or_default());
    }
    monitoring.render(move |page| native::write(page, &context, topics, max_series)).await
}

async fn rabbitmq_metrics(State(monitoring): State<Arc<Monitoring>>, request: Request) -> Result<Response> {
    let context = monitoring.authorize(request).await?;
    monitoring.render(move |page| rabbitmq::write(page, &context, false)).await
}

impl Monitoring {
    async fn authorize(&self, request: Request) -> Result<Context> {
        let (mut head, _) = request.into_parts();
        let context = head.extensions.get::<Context>().cloned().ok_or_else(|| ApiError::internal("no broker"))?;
        let is_proxied =
            ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| head.headers.contains_key(*name));
        let may_be_remote = is_proxied || origin::may_be_rebound(&head, &context.node.machine_name);
        if self.login.is_needed(context.peer.address.ip(), may_be_remote) {
            if !head.headers.contains_key(AUTHORIZATION) {
                let advice = "Log in by basic auth as a user with the tag 'monitoring', or set http.metrics_login";
                return Err(ApiError::unauthorized(advice));
            }
            Caller::from_request_parts(&mut head, &()).await?.require_monitor()?;
        }
        Ok(context)
    }

    async fn render(&self, write: impl FnOnce(&mut Exposition<'_>) + Send + 'static) -> Result<Response> {
        let mut floors = self.floors.clone().lock_owned().await;
        let text = tokio::task::spawn_blocking(move || {
            let mut page = Exposition::new(&mut floors);
            write(&mut page);
            page.finish()
        });
        let text = text.await.map_err(ApiError::internal)?;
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
