//! The routes under `/api`. A handler that serves several routes tells them apart by their path segments.

use axum::http::StatusCode;
use axum::routing::{delete, get, post, put};
use axum::{Extension, Router};

use crate::api::{
    access_secrets, alerts, bindings, cluster, connections, exchanges, feature_flags, flow, groups, health, limits,
    links, messages, mqtt, nodes, overview, parameters, permissions, policies, queues, streams, topics, users, vhosts,
};
use crate::condition::TakesConditions;
use crate::error::ApiError;
use crate::{Settings, backup, definitions, impact, inspect};

/// The routes whose changes honour `If-Match` and `If-None-Match`.
const CONDITIONAL: [&str; 19] = [
    "cluster/nodes/{id}",
    "connections/{name}",
    "connections/username/{user}",
    "definitions",
    "definitions/{vhost}",
    "exchanges/{vhost}/{name}",
    "groups/{vhost}/{topic}/{name}",
    "groups/{vhost}/{topic}/{name}/reset",
    "operator-policies/{vhost}/{name}",
    "parameters/{component}/{vhost}/{name}",
    "permissions/{vhost}/{user}",
    "policies/{vhost}/{name}",
    "queues/{vhost}/{name}",
    "queues/{vhost}/{name}/contents",
    "topic-permissions/{vhost}/{user}",
    "topic-permissions/{vhost}/{user}/{exchange}",
    "topics/{vhost}/{topic}",
    "users/{user}",
    "vhosts/{vhost}",
];

pub(crate) fn router(settings: &Settings) -> Router {
    let routes = [
        ("overview", get(overview::overview)),
        ("version", get(overview::version)),
        ("cluster-name", get(overview::cluster_name).put(overview::rename_cluster)),
        ("nodes", get(nodes::list)),
        ("nodes/{node}", get(nodes::show)),
        ("nodes/{node}/memory", get(nodes::memory::<false>)),
        ("nodes/{node}/memory/relative", get(nodes::memory::<true>)),
        ("rebalance/queues", post(cluster::rebalance)),
        ("cluster", get(cluster::show)),
        ("cluster/nodes/{id}", get(cluster::show_node).delete(cluster::remove_node)),
        ("extensions", get(overview::empty_list)),
        ("feature-flags", get(feature_flags::list)),
        ("feature-flags/{name}/enable", put(feature_flags::enable)),
        ("auth", get(overview::auth)),
        ("deprecated-features", get(overview::empty_list)),
        ("deprecated-features/used", get(overview::empty_list)),
        ("backup", get(backup::download)),
        ("whoami", get(users::whoami)),
        ("rights", get(permissions::own)),
        ("rights/{vhost}", get(permissions::rights)),
        ("alerts", get(alerts::list)),
        ("mqtt/sessions", get(mqtt::sessions)),
        ("mqtt/sessions/{vhost}", get(mqtt::sessions)),
        ("mqtt/retained/{vhost}", get(mqtt::retained)),
        ("mqtt/retained/{vhost}/delete", post(mqtt::delete_retained)),
        ("definitions", get(definitions::export).post(definitions::import)),
        ("definitions/{vhost}", get(definitions::export).post(definitions::import)),
        ("all-configuration", get(definitions::export).post(definitions::import)),
        ("health/checks/certificate-expiration/{within}/{unit}", get(health::certificate_expiration)),
        // HTTP connections count towards the limit too, so this check has passed if it is answered at all.
        ("health/checks/below-node-connection-limit", get(health::in_service)),
        ("health/checks/alarms", get(health::alarms)),
        ("health/checks/local-alarms", get(health::local_alarms)),
        ("health/checks/virtual-hosts", get(health::vhosts)),
        ("health/checks/port-listener/{port}", get(health::port_listener)),
        ("health/checks/protocol-listener/{protocols}", get(health::protocol_listener)),
        ("health/checks/is-in-service", get(health::in_service)),
        ("health/checks/ready-to-serve-clients", get(health::in_service)),
        ("health/checks/metadata-store/initialized", get(health::in_service)),
        ("health/checks/metadata-store/initialized/with-data", get(health::in_service)),
        ("health/checks/node-is-quorum-critical", get(health::quorum_critical)),
        ("health/checks/reached-target-cluster-size", get(health::in_service)),
        ("health/checks/quorum-queues-without-elected-leaders/all-vhosts", get(health::leaders)),
        ("health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}", get(health::leaders)),
        ("health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}", get(health::leaders)),
        ("health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}", get(health::leaders)),
        ("healthchecks/node", get(health::local_alarms)),
        ("healthchecks/node/{node}", get(health::local_alarms)),
        ("aliveness-test/{vhost}", get(health::aliveness)),
        ("connections", get(connections::list)),
        ("connections/{name}", get(connections::show).delete(connections::close)),
        ("connections/{name}/channels", get(connections::list_channels)),
        ("connections/username/{user}", get(connections::list).delete(connections::close)),
        ("channels", get(connections::list_channels)),
        ("channels/{channel}", get(connections::show_channel)),
        ("consumers", get(connections::list_consumers)),
        ("consumers/{vhost}", get(connections::list_consumers)),
        ("stream/connections", get(streams::list_connections)),
        ("stream/connections/{vhost}", get(streams::list_connections)),
        ("stream/connections/{vhost}/{name}", get(connections::show).delete(connections::close)),
        ("stream/connections/{vhost}/{name}/publishers", get(streams::list_publishers)),
        ("stream/connections/{vhost}/{name}/consumers", get(streams::list_consumers)),
        ("stream/publishers", get(streams::list_publishers)),
        ("stream/publishers/{vhost}", get(streams::list_publishers)),
        ("stream/publishers/{vhost}/{stream}", get(streams::list_publishers)),
        ("stream/consumers", get(streams::list_consumers)),
        ("stream/consumers/{vhost}", get(streams::list_consumers)),
        ("stream/consumers/{vhost}/{stream}", get(streams::list_consumers)),
        ("exchanges", get(exchanges::list)),
        ("exchanges/{vhost}", get(exchanges::list)),
        ("exchanges/{vhost}/{name}", get(exchanges::show).put(exchanges::declare).delete(exchanges::delete)),
        ("exchanges/{vhost}/{name}/bindings/source", get(bindings::from_exchange)),
        ("exchanges/{vhost}/{name}/bindings/destination", get(bindings::to_exchange)),
        ("exchanges/{vhost}/{name}/publish", post(messages::publish)),
        ("queues", get(queues::list)),
        ("queues/detailed", get(queues::list)),
        ("queues/{vhost}", get(queues::list)),
        ("queues/{vhost}/{name}", get(queues::show).put(queues::declare).delete(queues::delete)),
        ("queues/{vhost}/{name}/bindings", get(bindings::to_queue)),
        ("queues/{vhost}/{name}/holders", get(connections::list_holders)),
        ("queues/{vhost}/{name}/contents", delete(queues::purge)),
        ("queues/{vhost}/{name}/actions", post(queues::apply_action)),
        ("queues/{vhost}/{name}/get", post(messages::get)),
        ("queues/{vhost}/{name}/pause", put(flow::set_queue_paused::<true>)),
        ("queues/{vhost}/{name}/resume", put(flow::set_queue_paused::<false>)),
        ("queues/{vhost}/{name}/tenants", get(flow::list_tenants)),
        ("topics", get(topics::list)),
        ("topics/{vhost}", get(topics::list)),
        ("topics/{vhost}/{topic}", get(topics::show).put(topics::declare).delete(topics::delete)),
        ("topics/{vhost}/{topic}/partitions", get(topics::partitions)),
        ("topics/{vhost}/{topic}/messages", get(topics::find)),
        ("topics/{vhost}/{topic}/messages/{offset}/resend", post(topics::resend)),
        ("groups", get(groups::list)),
        ("groups/{vhost}", get(groups::list)),
        ("groups/{vhost}/{topic}", get(groups::list)),
        ("groups/{vhost}/{topic}/{name}", get(groups::show).put(groups::put).delete(groups::delete)),
        ("groups/{vhost}/{topic}/{name}/reset", post(groups::reset)),
        ("groups/{vhost}/{topic}/{name}/pause", put(flow::set_group_paused::<true>)),
        ("groups/{vhost}/{topic}/{name}/resume", put(flow::set_group_paused::<false>)),
        ("bindings", get(bindings::list)),
        ("bindings/{vhost}", get(bindings::list)),
        ("bindings/{vhost}/e/{source}/{kind}/{name}", get(bindings::between).post(bindings::bind)),
        ("bindings/{vhost}/e/{source}/{kind}/{name}/{key}", get(bindings::show).delete(bindings::unbind)),
        ("vhosts", get(vhosts::list)),
        ("vhosts/{vhost}", get(vhosts::show).put(vhosts::put).delete(vhosts::delete)),
        ("vhosts/{vhost}/deletion/protection", post(vhosts::protect).delete(vhosts::protect)),
        ("vhosts/{vhost}/connections", get(connections::list)),
        ("vhosts/{vhost}/channels", get(connections::list_channels)),
        ("vhosts/{vhost}/permissions", get(permissions::list)),
        ("vhosts/{vhost}/topic-permissions", get(permissions::list_topics)),
        ("users", get(users::list)),
        ("users/without-permissions", get(users::list_without_permissions)),
        ("users/bulk-delete", post(users::delete_many)),
        ("users/{user}", get(users::show).put(users::put).delete(users::delete)),
        (
            "users/{user}/access-secret",
            get(access_secrets::show).put(access_secrets::put).delete(access_secrets::delete),
        ),
        ("users/{user}/permissions", get(permissions::list)),
        ("users/{user}/topic-permissions", get(permissions::list_topics)),
        ("permissions", get(permissions::list)),
        ("permissions/{vhost}/{user}", get(permissions::show).put(permissions::put).delete(permissions::delete)),
        ("topic-permissions", get(permissions::list_topics)),
        (
            "topic-permissions/{vhost}/{user}",
            get(permissions::show_topics).put(permissions::put_topic).delete(permissions::delete_topics),
        ),
        (
            "topic-permissions/{vhost}/{user}/{exchange}",
            get(permissions::show_topics).delete(permissions::delete_topics),
        ),
        ("policies", get(policies::list::<false>)),
        ("policies/{vhost}", get(policies::list::<false>)),
        (
            "policies/{vhost}/{name}",
            get(policies::show::<false>).put(policies::put::<false>).delete(policies::delete::<false>),
        ),
        ("operator-policies", get(policies::list::<true>)),
        ("operator-policies/{vhost}", get(policies::list::<true>)),
        (
            "operator-policies/{vhost}/{name}",
            get(policies::show::<true>).put(policies::put::<true>).delete(policies::delete::<true>),
        ),
        ("vhost-limits", get(limits::of_vhosts)),
        ("vhost-limits/{vhost}", get(limits::of_vhosts).put(limits::set_all)),
        ("vhost-limits/{vhost}/{limit}", put(limits::set).delete(limits::clear)),
        ("user-limits", get(limits::of_users)),
        ("user-limits/{user}", get(limits::of_users).put(limits::set_all)),
        ("user-limits/{user}/{limit}", put(limits::set).delete(limits::clear)),
        ("parameters", get(parameters::list)),
        ("parameters/{component}", get(parameters::list)),
        ("parameters/{component}/{vhost}", get(parameters::list)),
        (
            "parameters/{component}/{vhost}/{name}",
            get(parameters::show).put(parameters::put).delete(parameters::delete),
        ),
        ("sign-on", get(crate::sign_on::show).post(crate::sign_on::start)),
        ("sign-on/token", post(crate::sign_on::finish)),
        ("global-parameters", get(parameters::list_global)),
        (
            "global-parameters/{name}",
            get(parameters::show_global).put(parameters::put_global).delete(parameters::delete_global),
        ),
    ];
    let mut routes = Vec::from(routes);
    for (_, route) in routes.iter_mut().filter(|(path, _)| CONDITIONAL.contains(path)) {
        *route = route.clone().layer(Extension(TakesConditions));
    }
    routes.extend(impact::routes().into_iter().map(|(path, route)| (path, route.layer(Extension(TakesConditions)))));
    routes.extend(inspect::routes());
    if settings.links.is_some() {
        routes.extend(links::routes());
    }
    let mut router = Router::new();
    for (path, route) in routes {
        router = router.route(&format!("/api/{path}"), route);
    }
    router.fallback(async || ApiError::not_found("there is no such path")).method_not_allowed_fallback(async || {
        ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "this path does not take that method")
    })
}
