//! The command line: flags in, plans to [`crate::experiment`], and results out.

mod boots;
mod commands;
mod exit;
mod flags;
mod inputs;
mod invocation;
mod measure;
mod output;

use std::process::ExitCode;

use clap::Parser;

use self::commands::{
    compare, doctor, history, iperf3, kernels, limits, loopback, mitigations, report, rfc2544, rtt,
    rx, search, serve, suite, tcp, tx,
};
use self::output::print;

/// Small-packet network benchmark for Linux, on AF_XDP, with counts that can be trusted
#[derive(Parser)]
#[command(name = "xdpbench", version, max_term_width = 100, after_help = EXAMPLES)]
pub enum Command {
    /// Send UDP: one-sided, to a peer that counts it, or through a device to another port
    Tx(tx::Args),
    /// Receive and count, with no control connection
    Rx(rx::Args),
    /// Sender and receiver on this host, every engine in turn, with no set-up
    Loopback(loopback::Args),
    /// What this host and NIC can do, what is in the way, and the command that fixes it
    Doctor(doctor::Args),
    /// The far end for every command that takes --peer
    Serve(serve::Args),
    /// Request and response: transactions per second and latency percentiles
    Rtt(rtt::Args),
    /// The highest rate with no loss, and with at most a given loss
    Search(search::Args),
    /// A device's throughput, latency, loss and back-to-back frames, by RFC 2544
    Rfc2544(rfc2544::Args),
    /// The most packets and bits per second to a peer, and what sets each limit
    Limits(limits::Args),
    /// The kernel's TCP path: bulk, connections per second, HTTP
    Tcp(tcp::Args),
    /// The standard set of all these, into one result
    Suite(suite::Args),
    /// iperf3's flags, protocol and output, as client or server
    Iperf3(iperf3::Args),
    /// Did it change, by how much, and where?
    Compare(compare::Args),
    /// When each figure changed, over many nights
    History(history::Args),
    /// Any number of results as a table, CSV, Markdown or one HTML page
    Report(report::Args),
    /// Boot several kernels or boot flags, in QEMU or on this host, and compare them
    Kernels(kernels::Args),
    /// What each CPU mitigation costs on this machine
    Mitigations(mitigations::Args),
}

const EXAMPLES: &str = "\
Examples:
  sudo xdpbench loopback
  sudo xdpbench tx --iface eth0 -l 16 --pps 5M

Exit status: 0 measured, 1 failed, 2 bad usage, 3 a threshold or a comparison
failed, 128 + the signal that cut a run short.";

pub fn main() -> ExitCode {
    print::fit_to_terminal();
    let command = match Command::try_parse_from(invocation::arguments()) {
        Ok(command) => command,
        Err(error) if error.use_stderr() => {
            let _ = error.print();
            return exit::failure(true);
        }
        Err(help) => help.exit(),
    };
    let outcome = match command {
        Command::Tx(args) => tx::run(&args),
        Command::Rx(args) => rx::run(&args),
        Command::Loopback(args) => loopback::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Serve(args) => serve::run(&args),
        Command::Rtt(args) => rtt::run(&args),
        Command::Search(args) => search::run(&args),
        Command::Rfc2544(args) => rfc2544::run(&args),
        Command::Limits(args) => limits::run(&args),
        Command::Tcp(args) => tcp::run(&args),
        Command::Suite(args) => suite::run(&args),
        Command::Iperf3(args) => iperf3::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::History(args) => history::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Kernels(args) => kernels::run(&args),
        Command::Mitigations(args) => mitigations::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        // A wait that a signal cut short returns an error, which is not worth printing.
        exit::interrupted().unwrap_or_else(|| {
            print::error(&error);
            exit::failure(error.is_usage)
        })
    })
}
