//! The headline rates.

use std::thread;
use std::time::Duration;

use crate::flows::{Flow, Workload};
use crate::server::Server;

const ROUND: Duration = Duration::from_secs(2);

/// The median of three rounds, after one to warm up.
fn rate(workload: Workload, address: &str, name: &str) -> f64 {
    let mut flow = Flow::open(workload, address, name);
    let [_, mut rates @ ..] =
        [(); 4].map(|()| flow.run_for(ROUND)).map(|(count, time)| count as f64 / time.as_secs_f64());
    flow.close();
    rates.sort_by(f64::total_cmp);
    rates[1]
}

/// With the broker on one core. `PEER_AMQP`, `PEER_MQTT` and `PEER_STOMP` give the addresses of brokers to compare with.
pub(crate) fn rates(binary: &str) {
    compare(binary, &Workload::ALL);
}

/// Likewise for AMQP 1.0, on the address in `PEER_AMQP`.
pub(crate) fn amqp10(binary: &str) {
    compare(binary, &[Workload::Amqp10Acked, Workload::Amqp10Durable]);
}

fn compare(binary: &str, workloads: &[Workload]) {
    let server = Server::start_on_one_core(binary);
    for &workload in workloads {
        let (title, protocol, ..) = workload.shape();
        let name = format!("measure-{}", workload as u8);
        let own = rate(workload, server.address(protocol), &name);
        let peer = std::env::var(format!("PEER_{}", protocol.to_uppercase())).map(|at| rate(workload, &at, &name));
        print(title, own, peer.ok());
    }
}

pub(crate) fn print(title: &str, own: f64, peer: Option<f64>) {
    let comparison = peer.map(|peer| format!(", {:.1} times the peer's {peer:.0}", own / peer));
    println!("  {title}: {own:.0} a second{}", comparison.unwrap_or_default());
}

/// Four flows at once. Unless the machine has cores to spare, the load competes with an unpinned broker.
pub(crate) fn cores(binary: &str) {
    for (title, start) in [("all cores", Server::start as fn(&str) -> Server), ("one core", Server::start_on_one_core)]
    {
        let server = start(binary);
        for workload in [Workload::Transient, Workload::Durable] {
            let mut flows = [0, 1, 2, 3].map(|n| Flow::open(workload, server.address("amqp"), &format!("q{n}")));
            let before = server.cpu_time();
            let count: u64 = thread::scope(|scope| {
                let runs = flows.each_mut().map(|flow| scope.spawn(|| flow.run_for(2 * ROUND).0));
                runs.map(|run| run.join().unwrap()).iter().sum()
            });
            let rate = count / (2 * ROUND).as_secs();
            let cpu = (server.cpu_time() - before).div_f64(count as f64);
            println!("  {title}, {}: {rate} a second, {cpu:.0?} of CPU each", workload.shape().0);
            for flow in flows {
                flow.close();
            }
        }
    }
}
