//! Measures memory under large backlogs, what queue features cost, and gRPC's rate beside AMQP's.
//! `docs/performance.md` explains the figures.
//!
//! Usage: `measure BINARY [backlog] [delayed] [features] [stall] [streams]`. It needs Linux, for `/proc` and `taskset`.

mod amqp;
mod grpc;
mod scenarios;
mod server;
mod streams;
mod watching;

use std::process::ExitCode;

type Scenario = fn(&str);

const SCENARIOS: [(&str, Scenario); 7] = [
    ("backlog", scenarios::backlog),
    ("delayed", scenarios::delayed),
    ("features", scenarios::features),
    ("stall", scenarios::stall),
    ("streams", streams::streams),
    ("monitoring", watching::monitoring),
    ("search", watching::search),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let is_known = |name: &String| SCENARIOS.iter().any(|known| known.0 == name);
    let Some((binary, chosen)) = arguments.split_first().filter(|(_, chosen)| chosen.iter().all(is_known)) else {
        eprintln!("usage: measure PATH_TO_CROSSDOCK [backlog] [delayed] [features] [stall] [streams]");
        return ExitCode::FAILURE;
    };
    for (name, run) in SCENARIOS {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            println!("{name}:");
            run(binary);
        }
    }
    ExitCode::SUCCESS
}
