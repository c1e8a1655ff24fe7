//! Runs whole clusters in one thread, on a virtual clock, network and disk, and checks what their clients see.
//!
//! A seed decides everything, so a failure can be replayed. `docs/testing.md` says how to use it.

mod campaign;
mod entropy;
mod facts;
mod faults;
mod ledger;
mod machine;
mod network;
mod stream;
mod workloads;
mod world;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use crossdock_core::cluster::{PLANTED, Planted};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use self::world::World;

/// How many faults one seed injects.
const ROUNDS: usize = 6;

/// A seed usually takes a few seconds.
const REAL_TIME_LIMIT: Duration = Duration::from_secs(300);

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// Run this one seed, and print its faults.
    #[arg(long)]
    seed: Option<u64>,
    /// Run fresh seeds for this long.
    #[arg(long, default_value_t = 60, conflicts_with = "seed")]
    seconds: u64,
    /// How many seeds run at a time.
    #[arg(long, default_value_t = 1, conflicts_with = "seed")]
    jobs: usize,
    /// Break the broker on purpose, to see that the checks notice.
    #[arg(long)]
    plant: Option<Plant>,
    /// Inject only this kind of fault.
    #[arg(long, requires = "seed", value_parser = faults::names())]
    fault: Option<String>,
    /// Print the nodes' logs, filtered as by RUST_LOG.
    #[arg(long, requires = "seed")]
    log: Option<Targets>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Plant {
    NoFencing,
    NoIntents,
    ForgottenHoldings,
    ShortTimers,
    MissingSync,
    TrustedClock,
}

impl From<Plant> for Planted {
    fn from(plant: Plant) -> Self {
        match plant {
            Plant::NoFencing => Self::NoFencing,
            Plant::NoIntents => Self::NoIntents,
            Plant::ForgottenHoldings => Self::ForgottenHoldings,
            Plant::ShortTimers => Self::ShortTimers,
            Plant::MissingSync => Self::MissingSync,
            Plant::TrustedClock => Self::TrustedClock,
        }
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let Some(seed) = arguments.seed else {
        let plant = arguments.plant.and_then(|plant| plant.to_possible_value());
        let duration = Duration::from_secs(arguments.seconds);
        return campaign::run(duration, arguments.jobs, plant.as_ref().map(|plant| plant.get_name()));
    };
    // A runtime would catch the panic of a task, and go on.
    std::panic::set_hook(Box::new(|panic| {
        println!("{} FAILED: {}", facts::stamp(), panic.to_string().replace('\n', " "));
        std::process::exit(1);
    }));
    let stamp: fn(&mut Writer<'_>) -> std::fmt::Result = |out| write!(out, "{}", facts::stamp());
    let filter = arguments.log.unwrap_or_else(|| Targets::new().with_default(LevelFilter::OFF));
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_ansi(false).with_timer(stamp))
        .with(filter)
        .init();
    std::thread::spawn(|| {
        std::thread::sleep(REAL_TIME_LIMIT);
        println!("FAILED: it hangs, or loops without letting time pass");
        std::process::exit(1);
    });
    PLANTED.set(arguments.plant.map(Planted::from));
    simulate(seed, arguments.fault.as_deref());
    // Nothing is dropped, since the nodes would try to stop.
    std::process::exit(0)
}

fn simulate(seed: u64, fault: Option<&str>) {
    fastrand::seed(seed);
    entropy::seed(seed);
    let mut world = World::start(seed);
    for _ in 0..ROUNDS {
        faults::inject(&mut world, fault);
    }
    world.audit();
    let (seconds, messages, digest) = (facts::now() / 1000, facts::confirmed(), world.digest());
    println!("passed seconds={seconds} messages={messages} digest={digest:016x}");
    std::mem::forget(world);
}
