//! The project's own commands: `cargo xtask COMMAND`.

mod bench;
mod build_ebpf;
mod casebook;
mod digest;
mod dist;
mod image;
mod scenarios;
mod shell;
mod test;
mod verify_ebpf;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  test         Install what is missing, then run verify-ebpf and every test
  scenarios    [COUNT [SEED]]: check 2,000 drawn scenarios against nftables and the clock
  bench        Install the peers, and measure xdpbench beside them (--help for more)
  casebook     [CASE...]: boot Debian's kernels, and find known changes with `kernels --standard`
  dist         [--all]: make a static binary and a .deb in target/dist; also arm64's, and an image
  build-ebpf   Rebuild the committed eBPF object from ebpf/
  verify-ebpf  Load that object with libbpf, and run a table of frames through it";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test"] => test::run(),
        ["bench", ref arguments @ ..] => bench::run(arguments),
        ["scenarios", ref arguments @ ..] if arguments.len() <= 2 => scenarios::run(arguments),
        ["casebook", ref cases @ ..] => casebook::run(cases),
        ["dist"] => dist::run(false),
        ["dist", "--all"] => dist::run(true),
        ["build-ebpf"] => build_ebpf::run(),
        ["verify-ebpf"] => verify_ebpf::run(),
        _ => return complain(USAGE, 2),
    };
    outcome.map_or_else(|error| complain(&format!("error: {error:#}"), 1), |()| ExitCode::SUCCESS)
}

fn complain(message: &str, status: u8) -> ExitCode {
    let _ = writeln!(io::stderr(), "{message}");
    status.into()
}
