//! How the console is served, and what keeps other sites out. `adapters/http/console/test` tries its pages in a browser.

use crossdock_tests::{Broker, TEST_TIMEOUT};
use ureq::Agent;
use ureq::http::{Request, Response};

use crate::support::api::{Api, PASSWORD};

fn send(broker: &Broker, login: &str, method: &str, path: &str, headers: &[(&str, &str)]) -> Response<String> {
    let agent: Agent = Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .timeout_global(Some(TEST_TIMEOUT))
        .build()
        .into();
    let request = Request::builder().method(method).uri(format!("http://{login}{}{path}", broker.address("http")));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    agent.run(request.body("").unwrap()).unwrap().map(|mut body| body.read_to_string().unwrap())
}

#[test]
fn page_and_all_that_it_names_are_served_without_a_login() {
    let broker = Broker::start();
    let page = send(&broker, "", "GET", "/?from=bookmark", &[]);
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"), "{policy}");

    let named: Vec<_> = page.body().split('"').filter(|text| text.starts_with("console/")).collect();
    assert!(named.contains(&"console/main.js"));
    for path in named.iter().map(|path| format!("/{path}")) {
        let file = send(&broker, "", "GET", &path, &[]);
        assert!(file.status() == 200 && !file.body().is_empty(), "{path}");
        let tag = file.headers()["etag"].to_str().unwrap();
        assert_eq!(send(&broker, "", "GET", &path, &[("if-none-match", tag)]).status(), 304);
    }
}

#[test]
fn nothing_else_is_served() {
    let broker = Broker::start();
    for path in ["/console/../package.json", "/console/..%2Fvendor.js", "/console/types.d.ts", "/console/lib", "/x"] {
        assert_eq!(send(&broker, "", "GET", path, &[]).status(), 404, "{path}");
    }
}

#[test]
fn another_site_cannot_change_the_broker_even_with_a_login() {
    let broker = Broker::start();
    let own = format!("http://{}", broker.address("http"));
    let declare = |headers: &[_]| send(&broker, "guest:guest@", "PUT", "/api/queues/%2F/jobs", headers).status();
    for foreign in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://example.org"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ] {
        assert_eq!(declare(&[foreign]), 403, "{foreign:?}");
    }
    assert_eq!(Api::of(&broker).status("GET", "queues/%2F/jobs"), 404);

    let behind_a_proxy = [("sec-fetch-site", "same-origin"), ("origin", "https://mq.example.org")];
    for headers in [&[][..], &[("origin", &*own)], &behind_a_proxy] {
        assert!(declare(headers).is_success(), "{headers:?}");
    }
}

#[test]
fn guest_cannot_log_in_under_a_public_name_that_points_at_this_machine() {
    let broker = Broker::start();
    Api::of(&broker).add_user("ann", "management");
    let whoami = |login, host| send(&broker, login, "GET", "/api/whoami", &[("host", host)]).status();

    assert_eq!(whoami("guest:guest@", "example.org:15672"), 403);
    assert_eq!(whoami("guest:guest@", "localhost:15672"), 200);
    assert_eq!(whoami(&format!("ann:{PASSWORD}@"), "example.org:15672"), 200);
}
