//! The routes that RabbitMQ's API lacks: browsing queues, acting on selected messages, explaining routes, and tracing.

mod actions;
mod browse;
mod explain;
pub(crate) mod query;
mod trace;

use axum::routing::{MethodRouter, get, post};

/// The routes, relative to `/api`.
pub(crate) fn routes() -> impl IntoIterator<Item = (&'static str, MethodRouter)> {
    [
        ("queues/{vhost}/{name}/messages", get(browse::page)),
        ("queues/{vhost}/{name}/messages/{position}", get(browse::one)),
        ("queues/{vhost}/{name}/messages/count", post(actions::count)),
        ("exchanges/{vhost}/{exchange}/delayed/count", post(actions::count)),
        ("topics/{vhost}/{topic}/delayed/count", post(actions::count)),
        ("queues/{vhost}/{name}/messages/delete", post(actions::delete)),
        ("queues/{vhost}/{name}/messages/move", post(actions::move_to)),
        ("queues/{vhost}/{name}/messages/redrive", post(actions::redrive)),
        ("delayed", get(browse::delayed_counts)),
        ("delayed/{vhost}", get(browse::delayed_counts)),
        ("exchanges/{vhost}/{exchange}/delayed", get(browse::page)),
        ("exchanges/{vhost}/{exchange}/delayed/{position}", get(browse::one)),
        ("exchanges/{vhost}/{exchange}/delayed/cancel", post(actions::delete)),
        ("topics/{vhost}/{topic}/delayed", get(browse::page)),
        ("topics/{vhost}/{topic}/delayed/{position}", get(browse::one)),
        ("topics/{vhost}/{topic}/delayed/cancel", post(actions::delete)),
        ("exchanges/{vhost}/{name}/explain", post(explain::explain)),
        ("traces", get(trace::list)),
        ("traces/{vhost}", get(trace::list)),
        ("traces/{vhost}/{name}", get(trace::show).put(trace::start).delete(trace::stop)),
        ("traces/{vhost}/{name}/events", get(trace::events)),
    ]
}
