//! The keys of `rabbitmq.conf` that have no counterpart: which may be ignored, and which stop the start.

use anyhow::{Result, bail};

use super::syntax::{Entries, Entry};
use crate::config::foreign::Translation;

/// Tuning, logging and Erlang. In all these lists, a key stands for those below it too.
const TUNING: &str = "auth_cache aws background_gc_enabled background_gc_target_interval channel_max_per_node \
    classic_queue cluster_exchange_limit cluster_formation cluster_keepalive_interval cluster_name \
    cluster_partition_handling cluster_queue_limit cluster_tags collect_statistics collect_statistics_interval \
    consumer_max_per_channel credentials_obfuscation default_limits default_policies default_worker_pool_size \
    definitions.hashing definitions.skip_if_unchanged delegate_count deprecated_features disk_free_limit.relative \
    distributed_cookie distribution erlang exchange_types federation handshake_timeout hipe_compile initial_frame_max \
    link_max_per_session log management_agent memory_monitor_interval message_interceptors \
    message_store_shutdown_timeout metadata_store mirroring_sync_batch_size mirroring_sync_max_throughput \
    mnesia_table_loading_retry_limit mnesia_table_loading_retry_timeout motd_file net_ticktime node_tags nodename \
    num_acceptors password_hashing_module prevent_startup_if_node_was_reset product.version \
    queue_index_embed_msgs_below queue_leader_locator queue_master_locator queue_types quorum_queue raft \
    ranch_connection_max reverse_dns_lookups runtime_parameters session_max_per_connection shovel socket_writer \
    ssl_allow_poodle_attack sysmon_handler tcp_listen_options total_memory_available_override_value tracing vhost_max \
    vhost_restart_strategy vm_memory_calculation_strategy vm_memory_high_watermark \
    vm_memory_high_watermark_paging_ratio";

const TLS_TUNING: &str = "backlog bypass_pem_cache ciphers client_renegotiation compress crl_sources dh dhfile \
    honor_cipher_order honor_ecc_order idle_timeout inactivity_timeout log_alert log_level max_keepalive password \
    request_timeout reuse_sessions secure_renegotiate shutdown_timeout";

/// A back end's server is always verified here, which is at least what these ask for.
const CLIENT_TLS: &str = "depth fail_if_no_peer_cert hostname_verification peer_verification sni verify versions";

const PROTOCOL_TUNING: &str = "cowboy_opts credits_required_for_unblocking data_dir disconnect_on_unauthorized \
    durable_queue_type frame_max hide_server_info initial_credits login_timeout mailbox_soft_limit max_connections \
    max_frame_size max_packet_size_unauthenticated message_interceptors num_acceptors prefetch read_ahead replication \
    retained_message_store retained_message_store_dets_sync_interval sparkplug subscription_ttl tcp_listen_options \
    topic_alias_maximum use_file_handle_cache ws_frame ws_opts ws_path";

const MANAGEMENT_TUNING: &str = "cors csp db_cache_multiplier delegate_count disable_stats enable_queue_totals \
    filter_aggregated_queue_metrics_pattern headers hsts http http_log_dir listener.server login_session_timeout \
    oauth_authorization_endpoint_params oauth_client_id oauth_client_secret oauth_disable_basic_auth \
    oauth_initiated_logon_type oauth_metadata_url oauth_provider_url oauth_resource_servers oauth_response_type \
    oauth_scopes oauth_token_endpoint_params rates_mode require_auth_for_api_reference sample_retention_policies";

/// The keys that are ignored, under each of these prefixes.
const IGNORED: &[(&str, &[&str])] = &[
    (TUNING, &[""]),
    (PROTOCOL_TUNING, &["mqtt.", "stomp.", "stream.", "web_mqtt.", "web_stomp."]),
    (MANAGEMENT_TUNING, &["management.", "prometheus."]),
    (TLS_TUNING, &["ssl_options.", "management.ssl.", "management.tcp.", "prometheus.ssl.", "prometheus.tcp."]),
    (TLS_TUNING, &["web_mqtt.ssl.", "web_mqtt.tcp.", "web_stomp.ssl.", "web_stomp.tcp."]),
    (TLS_TUNING, &["auth_http.ssl_options.", "auth_ldap.ssl_options."]),
    (CLIENT_TLS, &["auth_http.ssl_options.", "auth_ldap.ssl_options.", "auth_oauth2.https."]),
    ("connection_pool_size connection_timeout idle_timeout log", &["auth_http.", "auth_ldap."]),
    ("authorization_endpoint end_session_endpoint token_endpoint", &["auth_oauth2."]),
    ("ssl_cert_login_san_index ssl_cert_login_san_type", &["mqtt."]),
];

/// The keys that only one value of can be honoured. An empty one means that none can.
const FIXED: &[(&str, &str)] = &[
    ("default_permissions", ".*"),
    ("definitions.import_backend", "local_filesystem"),
    ("event_exchange.protocol", "amqp_0_9_1"),
    ("management.disable_basic_auth", "false"),
    ("management.restrictions", "false"),
    ("mqtt.exchange", "amq.topic"),
    ("prometheus.authentication.enabled", "false"),
    ("ssl_cert_login_san_index", "0"),
    ("stomp.default_nack_requeue", "true"),
    ("stomp.default_topic_exchange", "amq.topic"),
    ("stomp.implicit_connect", "false"),
    ("web_stomp.use_http_auth", "false"),
    ("auth_oauth2.discovery_endpoint_params", ""),
    ("auth_oauth2.oauth_providers", ""),
    ("auth_oauth2.resource_server_type", ""),
    ("auth_oauth2.resource_servers", ""),
    ("credential_validator", ""),
    ("default_users", ""),
    ("definitions.https", ""),
    ("definitions.tls", ""),
    ("mqtt.ssl_cert_client_id_from", ""),
    ("ssl_options", "none"),
    ("trust_store", ""),
];

fn is_under(key: &str, name: &str) -> bool {
    key.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn is_ignored(key: &str) -> bool {
    IGNORED.iter().any(|(names, prefixes)| {
        let mut rests = prefixes.iter().filter_map(|prefix| key.strip_prefix(prefix));
        rests.any(|rest| names.split_whitespace().any(|name| is_under(rest, name)))
    })
}

fn discovers_nodes(Entry { key, value, .. }: &Entry) -> bool {
    let is_discovery = matches!(&**key, "cluster_formation.peer_discovery_backend" | "cluster_formation.backend");
    is_discovery && !value.ends_with("classic_config")
}

pub(super) fn judge(entries: Entries, out: &mut Translation) -> Result<()> {
    let mut listed_nodes = 0;
    for entry in entries.into_rest() {
        let lists_node = is_under(&entry.key, "cluster_formation.classic_config.nodes");
        listed_nodes += usize::from(lists_node);
        if discovers_nodes(&entry) || (lists_node && listed_nodes > 1) {
            out.require_cluster(&entry);
        }
        if is_ignored(&entry.key) {
            out.ignore(&entry.key);
            continue;
        }
        let fixed =
            FIXED.iter().find(|(name, _)| is_under(&entry.key, name) && (*name != "ssl_options" || entry.key == *name));
        match if entry.last_word() == "crl_check" { Some("false") } else { fixed.map(|&(_, value)| value) } {
            Some("") => bail!("{entry} cannot be honoured"),
            Some(only) if entry.value != only => bail!("{entry} can only be honoured as {only}"),
            Some(_) => {}
            None => bail!("{entry} is not a key that crossdock knows: check its spelling"),
        }
    }
    Ok(())
}
