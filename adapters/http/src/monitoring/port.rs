//! The port for Prometheus, with the paths of RabbitMQ's. It serves nothing else, and asks for no login.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};

use super::{Monitoring, native_metrics, rabbitmq, rabbitmq_queues};
use crate::MetricsLogin;
use crate::connection::Context;
use crate::error::{ApiError, Result};

pub(crate) fn router(path: &str, per_object: bool) -> Router {
    let under = path.trim_end_matches('/');
    Router::new()
        .route(path, if per_object { get(all::<true>) } else { get(all::<false>) })
        .route(&format!("{under}/per-object"), get(all::<true>))
        .route(&format!("{under}/detailed"), get(detailed))
        .route(&format!("{under}/crossdock"), get(native_metrics))
        .fallback(async || ApiError::not_found("there is no such path"))
        .with_state(Arc::new(Monitoring { login: MetricsLogin::Never, floors: Arc::default() }))
}

async fn all<const PER_OBJECT: bool>(
    State(monitoring): State<Arc<Monitoring>>,
    Extension(context): Extension<Context>,
) -> Result<Response> {
    monitoring.render(move |page| rabbitmq::write(page, &context, PER_OBJECT)).await
}

/// The query may repeat `family`, and narrow the queues by repeating `vhost` or `queue`.
async fn detailed(
    State(monitoring): State<Arc<Monitoring>>,
    Extension(context): Extension<Context>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Response> {
    let [families, vhosts, names] = ["family", "vhost", "queue"]
        .map(|key| query.iter().filter(|(name, _)| name == key).map(|(_, value)| value.clone()).collect::<Vec<_>>());
    let is_among = |chosen: &[String], name: &str| chosen.is_empty() || chosen.iter().any(|it| it == name);
    monitoring
        .render(move |page| {
            rabbitmq::write_identity(page, &context, "detailed");
            let mut queues = context.broker.admin().metrics_snapshot([]).queues;
            queues.retain(|queue| is_among(&vhosts, &queue.vhost) && is_among(&names, &queue.spec.name));
            rabbitmq_queues::write_families(page, &queues, &families, context.node.metrics_max_series);
        })
        .await
}
