//! xdpbench beside its peers. docs/performance.md has the method and the current figures.
#![expect(clippy::print_stdout, clippy::print_stderr, reason = "it is run by hand, to be read")]

mod bare;
mod bed;
mod checksums;
mod devices;
mod guests;
mod limits;
mod overhead;
mod paths;
mod qualities;
mod rounds;
mod sending;
mod soak;
mod steps;
mod turns;
mod verdicts;

use std::{panic, thread};

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    /// Each engine against a loop that makes only its system calls
    Overhead,
    /// `xdp-count` against a program that only drops
    Counting,
    /// One sending core, against every generator
    Sending,
    /// A rate that takes several cores
    Scaling,
    /// Sender and receiver on a core each
    Delivering,
    /// What verifying checksums costs, in instructions and on veth
    Checksums,
    /// Requests and replies over UDP
    Requests,
    /// The TCP workloads
    Tcp,
    /// Rate accuracy and smoothness
    Pacing,
    /// Memory, start-up time and many streams
    Footprint,
    /// The rate search behind a known limit
    Search,
    /// `limits` behind known policers and shapers, and behind none
    Limits,
    /// `search`, `rfc2544` and `limits` beside two programs that take the cores in spells. Only when named
    BusyLimits,
    /// A million flows against one
    Flows,
    /// `rfc2544 --quick` behind a known limit, and the latency of a direct link
    Devices,
    /// Instructions per packet in our own steps, by callgrind
    Steps,
    /// The rate of our own steps, with a simulated NIC on the other core
    Rings,
    /// Instructions per packet of zero-copy and live frames, in a guest
    Guests,
    /// Each sending engine against that of the build in --against. Only when named
    Builds,
    /// The intervals of `--setup`, on known answers. Only when named
    Setups,
    /// The verdicts of `compare` between results from different times. Only when named
    Invocations,
    /// Ten minutes of tests against one server. Only when named
    Soak,
}

#[derive(Parser)]
struct Args {
    /// What to measure [default: all]
    groups: Vec<Group>,
    /// Alternating rounds. With 6 or more, each median gets a 95% interval
    #[arg(long, default_value_t = 15)]
    rounds: usize,
    /// Run `setups` and `invocations` beside two programs that take the cores in spells
    #[arg(long)]
    busy: bool,
    /// Another xdpbench, for the group `builds`
    #[arg(long, default_value = "target/dist/xdpbench")]
    against: String,
    /// Be one of the programs that are measured
    #[arg(long, hide = true)]
    be: Option<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(name) = args.be {
        let be = move || match name.as_str() {
            "bare-xdp" => bare::xdp(),
            "bare-gso" => bare::gso(),
            "bare-send" => bare::send(),
            "bare-recv" => bare::receive(false),
            "bare-recvmmsg" => bare::receive(true),
            step => steps::exercise(step),
        };
        return thread::spawn(be).join().unwrap_or_else(|panic| panic::resume_unwind(panic));
    }
    let usual: Vec<_> = Group::value_variants()
        .iter()
        .copied()
        .filter(|group| {
            !matches!(
                group,
                Group::Builds
                    | Group::BusyLimits
                    | Group::Setups
                    | Group::Invocations
                    | Group::Soak
            )
        })
        .collect();
    for group in if args.groups.is_empty() { usual } else { args.groups } {
        println!("\n## {group:?}\n");
        match group {
            Group::Overhead => overhead::measure(args.rounds),
            Group::Counting => overhead::counting(args.rounds),
            Group::Sending => sending::compare(args.rounds),
            Group::Scaling => sending::scaling(args.rounds),
            Group::Rings => steps::rates(args.rounds),
            Group::Delivering => paths::delivering(args.rounds),
            Group::Checksums => checksums::measure(args.rounds),
            Group::Builds => sending::builds(args.rounds, &args.against),
            Group::Requests => paths::requests(args.rounds),
            Group::Tcp => paths::tcp(args.rounds),
            Group::Pacing => qualities::pacing(),
            Group::Footprint => qualities::footprint(args.rounds),
            Group::Search => qualities::search(),
            Group::Limits => limits::find(),
            Group::BusyLimits => limits::on_a_busy_host(args.rounds),
            Group::Flows => sending::flows(args.rounds),
            Group::Devices => devices::measure(),
            Group::Steps => steps::count(),
            Group::Guests => guests::compare(),
            Group::Setups => verdicts::of_setups(args.rounds, args.busy),
            Group::Invocations => verdicts::of_invocations(args.rounds, args.busy),
            Group::Soak => soak::run(),
        }?;
    }
    Ok(())
}
