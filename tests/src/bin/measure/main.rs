//! Measures a build of crossdock. `docs/performance.md` explains each scenario and its figures.
//!
//! Usage: `measure BINARY SCENARIO...`. It needs Linux, for `/proc` and `taskset`.

mod amqp;
mod amqp10;
mod fairness;
mod flows;
mod growth;
mod grpc;
mod http;
mod mqtt;
mod rates;
mod scenarios;
mod server;
mod soak;
mod stomp;
mod stream_protocol;
mod streams;
mod watching;

use std::process::ExitCode;

type Scenario = fn(&str);

const SCENARIOS: [(&str, Scenario); 18] = [
    ("rates", rates::rates),
    ("amqp10", rates::amqp10),
    ("stream-protocol", stream_protocol::stream_protocol),
    ("cores", rates::cores),
    ("streams", streams::streams),
    ("backlog", scenarios::backlog),
    ("delayed", scenarios::delayed),
    ("features", scenarios::features),
    ("fair-rates", fairness::fair_rates),
    ("fair-backlog", fairness::fair_backlog),
    ("stall", scenarios::stall),
    ("monitoring", watching::monitoring),
    ("search", watching::search),
    ("topology", growth::topology),
    ("connections", growth::connections),
    ("depth", growth::depth),
    ("cold", growth::cold),
    ("soak", soak::soak),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let find = |name: &String| SCENARIOS.iter().find(|known| known.0 == name);
    let chosen: Option<Vec<_>> = arguments.iter().skip(1).map(find).collect();
    let Some(chosen) = chosen.filter(|chosen| !chosen.is_empty()) else {
        eprintln!("usage: measure PATH_TO_CROSSDOCK SCENARIO...");
        eprintln!("scenarios: {}", SCENARIOS.map(|scenario| scenario.0).join(" "));
        return ExitCode::FAILURE;
    };
    for (name, run) in chosen {
        println!("{name}:");
        server::use_cores("0-1023");
        run(&arguments[0]);
    }
    ExitCode::SUCCESS
}
