//! What all services share: TLS, health checks, reflection, and the end of connections.

use std::fs;
use std::io::{Read, Write};

use crossdock_tests::{Broker, Settings};
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use super::caller::{Caller, answer, assert_status};
use crate::support::api::Api;
use crate::support::pki::Authority;
use crate::support::stomp::dial;
use crate::support::wait;

fn over_tls(broker: &Broker, listener: &str, authority: &Authority, identity: Option<Identity>) -> Caller {
    let trusted = Certificate::from_pem(fs::read(authority.path("ca.pem")).unwrap());
    let tls = ClientTlsConfig::new().ca_certificate(trusted).domain_name("localhost");
    let endpoint = Endpoint::from_shared(format!("https://{}", broker.address(listener))).unwrap();
    Caller::over(endpoint.tls_config(identity.into_iter().fold(tls, ClientTlsConfig::identity)).unwrap())
}

#[test]
fn one_port_serves_plain_and_tls_clients() {
    let authority = Authority::new();
    let broker = Broker::start_with(authority.settings().env("CROSSDOCK_GRPC__LISTEN_TLS", "127.0.0.1:0"));
    let callers = [
        Caller::connect(&broker),
        over_tls(&broker, "grpc", &authority, None),
        over_tls(&broker, "grpc+tls", &authority, None),
    ];
    assert_eq!(callers.each_ref().map(|caller| caller.queue("jobs").created), [true, false, false]);
    assert_eq!(Api::of(&broker).column("connections", "ssl"), serde_json::json!([false, true, true]));
}

#[test]
fn without_a_certificate_tls_is_answered_with_a_self_signed_one() {
    let broker = Broker::start();
    let mut stream = Authority::new().client(None).dial(&broker, "grpc");
    let problem = stream.write_all(b"hello").unwrap_err().to_string();
    assert!(problem.contains("invalid peer certificate"), "{problem}");
}

#[test]
fn client_certificate_names_the_user() {
    let authority = Authority::new();
    let settings = authority.settings().env("CROSSDOCK_TLS__CLIENT_CA", authority.path("ca.pem").display());
    let broker = Broker::start_with(settings.env("CROSSDOCK_TLS__USER_FROM", "common_name"));
    let api = Api::of(&broker);
    api.add_user("meter", "");
    let holder = authority.issue("meter", "meter.example", 7);
    let identity = Identity::from_pem(holder.certificate.pem(), holder.key.serialize_pem());
    let caller = over_tls(&broker, "grpc", &authority, Some(identity));
    caller.queue("readings");
    assert_eq!(api.column("connections", "user"), serde_json::json!(["meter"]));
}

#[test]
fn health_needs_no_login_and_tells_of_a_stop() {
    let mut broker = Broker::start();
    let mut health = HealthClient::new(Caller::connect(&broker).channel);
    let about = |service: &str| HealthCheckRequest { service: service.into() };
    assert_eq!(answer(health.check(about("crossdock.v1.Broker"))).unwrap().status(), ServingStatus::Serving);
    assert_status(answer(health.check(about("other"))), Code::NotFound, "");

    let mut watch = answer(health.watch(about(""))).unwrap();
    assert_eq!(wait(watch.message()).unwrap().unwrap().status(), ServingStatus::Serving);
    assert!(broker.terminate().status.success());
    assert_eq!(wait(watch.message()).unwrap().unwrap().status(), ServingStatus::NotServing);
}

#[test]
fn reflection_lists_the_services_and_gives_their_schemas() {
    let broker = Broker::start();
    let mut reflection = ServerReflectionClient::new(Caller::connect(&broker).channel);
    let mut ask = |question| {
        let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
        let mut answers = answer(reflection.server_reflection_info(tokio_stream::once(request))).unwrap();
        wait(answers.message()).unwrap().unwrap().message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(listed) = ask(MessageRequest::ListServices(String::new())) else {
        panic!("no list")
    };
    for name in ["crossdock.v1.Broker", "grpc.health.v1.Health"] {
        assert!(listed.service.iter().any(|service| service.name == name), "{listed:?}");
        let schema = ask(MessageRequest::FileContainingSymbol(name.into()));
        assert!(matches!(schema, MessageResponse::FileDescriptorResponse(_)), "{schema:?}");
    }
}

#[test]
fn garbage_and_silence_end_only_their_own_connections() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_GRPC__KEEP_ALIVE", "1s"));
    let settings = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let openings = [&b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"[..], b"\x16garbage", b"PRI", settings];
    let streams = openings.map(|opening| {
        let mut stream = dial(&broker, "grpc");
        stream.write_all(opening).unwrap();
        stream
    });
    for mut stream in streams {
        let ended = stream
            .read_to_end(&mut Vec::new())
            .map_or_else(|error| error.kind() == std::io::ErrorKind::ConnectionReset, |_| true);
        assert!(ended, "the connection stayed open");
    }
    assert!(Caller::connect(&broker).queue("jobs").created);
}
