use crossdock_grpc::v1::binding::Destination;
use crossdock_grpc::v1::delete_request::Target;
use crossdock_grpc::v1::*;
use crossdock_tests::Broker;
use serde_json::json;
use tonic::Code;

use super::caller::{Caller, answer, assert_status};
use crate::support::api::Api;

#[test]
fn what_is_declared_lasts_unless_it_is_transient() {
    let mut broker = Broker::start();
    let caller = Caller::connect(&broker);
    let limits = json!({ "x-max-length": 5, "x-retry-delays": [100, 200] });
    assert!(caller.try_queue("jobs", limits.clone()).unwrap().created);
    assert!(!caller.try_queue("jobs", limits.clone()).unwrap().created);
    let scratch = DeclareQueueRequest { name: "scratch".into(), transient: true, ..Default::default() };
    answer(caller.stub().declare_queue(scratch)).unwrap();
    answer(caller.stub().declare_exchange(DeclareExchangeRequest { name: "work".into(), ..Default::default() }))
        .unwrap();
    let destination = Some(Destination::Queue("jobs".into()));
    let binding = Binding { source: "work".into(), destination, key: "new".into(), arguments: None };
    answer(caller.stub().bind(binding.clone())).unwrap();

    broker.crash_and_restart();
    let (caller, api) = (Caller::connect(&broker), Api::of(&broker));
    assert_eq!(api.column("queues", "name"), json!(["jobs"]));
    assert_eq!(api.get("queues/%2F/jobs")["arguments"]["x-retry-delays"], limits["x-retry-delays"]);
    assert_eq!(api.column("exchanges/%2F/work/bindings/source", "routing_key"), json!(["new"]));

    answer(caller.stub().unbind(binding)).unwrap();
    assert_eq!(api.get("exchanges/%2F/work/bindings/source"), json!([]));
    for target in [Target::Queue("jobs".into()), Target::Exchange("work".into())] {
        answer(caller.stub().delete(DeleteRequest { target: Some(target) })).unwrap();
    }
    assert_eq!([api.status("GET", "queues/%2F/jobs"), api.status("GET", "exchanges/%2F/work")], [404, 404]);
}

#[test]
fn each_mistake_has_its_status() {
    let broker = Broker::start();
    let caller = Caller::connect(&broker);
    caller.queue("jobs");
    assert_status(caller.try_queue("", json!({})), Code::InvalidArgument, "'name' is required");
    assert_status(caller.try_queue("q", json!({ "x-max-length": 1.5 })), Code::InvalidArgument, "x-max-length");
    assert_status(caller.try_queue("jobs", json!({ "x-max-length": 1 })), Code::FailedPrecondition, "inequivalent");
    assert_status(caller.try_queue("amq.mine", json!({})), Code::PermissionDenied, "reserved");
    assert_status(caller.try_queue(&"n".repeat(30 << 20), json!({})), Code::ResourceExhausted, "too large");
    let destination = Some(Destination::Queue("q".repeat(100_000)));
    let binding = Binding { source: "amq.direct".into(), destination, ..Default::default() };
    assert_status(answer(caller.stub().bind(binding)), Code::NotFound, "no queue");
    assert_status(answer(caller.stub().delete(DeleteRequest::default())), Code::InvalidArgument, "to delete");
}
