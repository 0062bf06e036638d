//! The command line that this process was given.

use std::env;
use std::ffi::OsString;
use std::path::Path;

/// Called by the name `iperf3`, the program is `xdpbench iperf3`.
pub fn arguments() -> Vec<OsString> {
    let mut arguments = Vec::from_iter(env::args_os());
    if arguments.first().is_some_and(|program| Path::new(program).ends_with("iperf3")) {
        arguments.splice(..1, ["xdpbench", "iperf3"].map(OsString::from));
    }
    arguments
}
