//! The port's services: the native API, RocketMQ's, health checks and reflection.

use crossdock_core::Broker;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::ServingStatus;

use crate::{native, rocketmq, rocketmq_v2, v1};

const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// What a health check may ask about. The empty name is the whole server.
const CHECKED: &[&str] = &["", v1::broker_server::SERVICE_NAME, rocketmq_v2::messaging_service_server::SERVICE_NAME];

/// Health checks and reflection need no login, and their requests are only names.
const SMALL_REQUEST: usize = 16 << 10;

/// About the longest request that the service of this path takes.
pub(crate) fn longest_request(path: &str, broker: &Broker) -> usize {
    if path.starts_with("/grpc.") {
        SMALL_REQUEST
    } else {
        broker.options().max_message_size + native::REQUEST_OVERHEAD
    }
}

pub(crate) async fn routes(broker: &Broker, closing: &CancellationToken) -> Routes {
    let routes = Routes::new(native::service(broker)).add_service(rocketmq::service());
    with_reflection(with_health(routes, closing.clone()).await).prepare()
}

async fn with_health(routes: Routes, closing: CancellationToken) -> Routes {
    let (reporter, service) = tonic_health::server::health_reporter();
    let report = async move |status| {
        for name in CHECKED {
            reporter.set_service_status(name, status).await;
        }
    };
    report(ServingStatus::Serving).await;
    tokio::spawn(async move {
        closing.cancelled().await;
        report(ServingStatus::NotServing).await;
    });
    routes.add_service(service.max_decoding_message_size(SMALL_REQUEST))
}

/// Adds both versions of reflection, since tools know one or the other.
fn with_reflection(routes: Routes) -> Routes {
    let builder = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let well_formed = "the descriptors were compiled with the program";
    routes
        .add_service(builder().build_v1().expect(well_formed).max_decoding_message_size(SMALL_REQUEST))
        .add_service(builder().build_v1alpha().expect(well_formed).max_decoding_message_size(SMALL_REQUEST))
}
