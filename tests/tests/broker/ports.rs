//! Where HTTP is served: the API under a prefix, and a port for Prometheus alone.

use crossdock_tests::{Broker, CommandLine, Settings, TEST_TIMEOUT};
use ureq::Agent;

use crate::support::{Client, table};

/// The status and the text, without a login.
fn get(broker: &Broker, listener: &str, path: &str) -> (u16, String) {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(TEST_TIMEOUT));
    let url = format!("http://{}{path}", broker.address(listener));
    let mut response = Agent::from(config.build()).get(url).call().unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

#[test]
fn api_and_console_move_under_the_prefix() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_HTTP__PATH_PREFIX", "mq/eu/"));
    for (path, status) in [
        ("/mq/eu/api/health/checks/is-in-service?x=1", 200),
        ("/mq/eu/console/main.js", 200),
        ("/mq/eu/api/overview", 401),
        ("/api/version", 404),
        ("/mq/europe/api/version", 404),
    ] {
        assert_eq!(get(&broker, "http", path).0, status, "{path}");
    }
    for path in ["/", "/mq/eu", "/mq/eu/"] {
        assert!(get(&broker, "http", path).1.contains("console/main.js"), "{path}");
    }
    let url = format!("http://{}/mq/eu", broker.address("http"));
    assert!(CommandLine::new(&["users", "--url", &url]).succeed().contains("guest"));
}

#[test]
fn metrics_port_has_totals_and_each_queue_and_nothing_else() {
    let settings = Settings::default().env("CROSSDOCK_METRICS__LISTEN", "127.0.0.1:0");
    let mut broker = Broker::start_with(settings.clone().env("CROSSDOCK_HTTP__METRICS_LOGIN", "always"));
    let client = Client::connect(&broker);
    for name in ["a", "b"] {
        client.queue(name, table! {});
        client.send(name, ["1", "2"]);
    }
    let has = |broker: &Broker, path, line: &str| get(broker, "metrics", path).1.lines().any(|found| found == line);
    let of_a = r#"rabbitmq_queue_messages_ready{vhost="/",queue="a"} 2"#;
    assert!(has(&broker, "/metrics", "rabbitmq_queue_messages_ready 4") && !has(&broker, "/metrics", of_a));
    assert!(has(&broker, "/metrics/per-object", of_a) && has(&broker, "/metrics/crossdock", "crossdock_queues 2"));
    let detailed = of_a.replace("rabbitmq_", "rabbitmq_detailed_");
    assert!(has(&broker, "/metrics/detailed?family=queue_metrics&family=queue_coarse_metrics", &detailed));
    assert!(!has(&broker, "/metrics/detailed?family=queue_coarse_metrics&vhost=other", &detailed));
    assert_eq!(["/", "/api/version"].map(|path| get(&broker, "metrics", path).0), [404, 404]);

    broker.settings = settings.env("CROSSDOCK_METRICS__PATH", "/prom").env("CROSSDOCK_METRICS__PER_OBJECT", true);
    broker.restart();
    assert!(has(&broker, "/prom", of_a));
}
