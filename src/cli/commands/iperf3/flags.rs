//! iperf3's command line: the flags of both ends, and the server's.

use std::ffi::CString;
use std::path::PathBuf;
use std::time::Duration;

use socket2::TcpKeepalive;

use super::client_flags::ClientFlags;
use super::notation;
use super::unsupported::Unsupported;
use crate::cli::flags::peer::GuardFlags;
use crate::cli::flags::tags::Tags;
use crate::cli::flags::values::{self, EngineChoice};
use crate::iperf3::guard::BitrateLimit;
use crate::iperf3::text::RateUnit;

#[derive(Debug, clap::Args)]
#[command(
    args_override_self = true,
    infer_long_args = true,
    override_usage = "xdpbench iperf3 <-s|-c HOST> [OPTIONS]",
    after_help = "\
The flags mean what iperf3's do, and long ones may be shortened. --engine, -o and the guard's are \
xdpbench's own. SCTP, MPTCP, authentication and -F are not implemented.

Examples:
  sudo xdpbench iperf3 -c 10.0.0.2 -u -l 16 -b 20M
  xdpbench iperf3 -c 10.0.0.2 -P 8
  sudo xdpbench iperf3 -s"
)]
pub struct Args {
    /// Run as a server
    #[arg(short, long, conflicts_with_all = ["client", "ClientFlags"])]
    pub(super) server: bool,
    /// Run as a client of this server
    #[arg(short, long, value_name = "HOST[%DEV]", conflicts_with_all = ["ServerFlags", "GuardFlags"])]
    pub(super) client: Option<String>,
    /// The server's TCP and UDP port
    #[arg(short, long, default_value_t = 5201, value_parser = notation::positive::<u16>)]
    pub(super) port: u16,
    /// Seconds between reports, or 0 for one report
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = notation::interval)]
    pub(super) interval: Duration,
    /// The unit of rates: k, m, g or t for bits, and K, M, G or T for bytes
    #[arg(short, long, value_name = "UNIT", default_value = "a", hide_default_value = true, value_parser = notation::unit)]
    pub(super) format: RateUnit,
    /// Use this local address
    #[arg(short = 'B', long, value_name = "HOST[%DEV]")]
    pub(super) bind: Option<String>,
    /// Use only this interface
    #[arg(long, value_name = "DEV")]
    pub(super) bind_dev: Option<String>,
    /// This end's CPU and, from a client, the server's
    #[arg(short = 'A', long, value_name = "N[,M]", value_parser = notation::affinity)]
    pub(super) affinity: Option<(u32, Option<u32>)>,
    /// Only IPv4
    #[arg(short = '4', long, overrides_with = "version6")]
    pub(super) version4: bool,
    /// Only IPv6
    #[arg(short = '6', long)]
    pub(super) version6: bool,
    /// Print iperf3's JSON
    #[arg(short = 'J', long)]
    pub(super) json: bool,
    /// Append the output to this file
    #[arg(long, value_name = "FILE")]
    pub(super) logfile: Option<PathBuf>,
    /// Print each part of the JSON as it happens, on a line of its own
    #[arg(long)]
    pub(super) json_stream: bool,
    /// After --json-stream's lines, print the whole document too
    #[arg(long)]
    pub(super) json_stream_full_output: bool,
    /// Also print the parameters, CPU use and congestion control
    #[arg(short = 'V', long)]
    pub(super) verbose: bool,
    /// Print the control connection's states on standard error and, from level 3, its messages
    #[arg(short, long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "4", value_parser = notation::whole::<u8>)]
    pub(super) debug: Option<u8>,
    /// Start each line of text with the time, in a format of strftime(3)
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, require_equals = true, default_missing_value = "%c ", value_parser = |format: &str| CString::new(format))]
    pub(super) timestamps: Option<CString>,
    /// Write each line out at once, which is always done
    #[arg(long)]
    pub(super) forceflush: bool,
    /// Keep the process ID in this file
    #[arg(short = 'I', long, value_name = "FILE")]
    pub(super) pidfile: Option<PathBuf>,
    /// End a test that receives nothing for this many milliseconds
    #[arg(long, value_name = "MS", value_parser = notation::receive_timeout)]
    pub(super) rcv_timeout: Option<Duration>,
    /// End a test whose TCP data stays unacknowledged for this many milliseconds
    #[arg(long, value_name = "MS", value_parser = notation::milliseconds)]
    pub(super) snd_timeout: Option<Duration>,
    /// Send TCP keepalives on the control connection
    #[arg(long, value_name = "IDLE/INTERVAL/COUNT", num_args = 0..=1, require_equals = true, default_missing_value = "0", value_parser = notation::keepalive)]
    pub(super) cntl_ka: Option<TcpKeepalive>,
    /// How to send and receive UDP
    #[arg(long, value_parser = values::two_way_engine(), default_value = "auto")]
    pub(super) engine: EngineChoice,
    /// Also save xdpbench's own result
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,
    #[command(flatten)]
    pub(super) tags: Tags,
    /// Print the version
    #[arg(short = 'v', long)]
    pub(super) version: bool,
    #[command(flatten)]
    pub(super) client_flags: ClientFlags,
    #[command(flatten)]
    pub(super) server_flags: ServerFlags,
    #[command(flatten)]
    pub(super) limits: GuardFlags,
    #[command(flatten)]
    pub(super) unsupported: Unsupported,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// Serve one test, then exit
    #[arg(short = '1', long)]
    pub(super) one_off: bool,
    /// Go to the background once the port is open
    #[arg(short = 'D', long)]
    pub(super) daemon: bool,
    /// After this long with no client, open the port anew or, with -1, exit
    #[arg(long, value_name = "SECONDS", value_parser = notation::idle_timeout)]
    pub(super) idle_timeout: Option<Duration>,
    /// Refuse or stop tests of more bits per second, averaged over 5 s or the time given
    #[arg(long, value_name = "N[KMG][/SECONDS]", value_parser = notation::bitrate_limit)]
    pub(super) server_bitrate_limit: Option<BitrateLimit>,
    /// Refuse longer tests, and those with no -t
    #[arg(long, value_name = "SECONDS", value_parser = notation::seconds)]
    pub(super) server_max_duration: Option<Duration>,
}

impl Args {
    pub fn is_text(&self) -> bool {
        !self.json && !self.json_stream
    }

    /// One for each flag that the other flags leave without effect, as they do in iperf3.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.client_flags.warnings();
        let of_text = [
            ("--format", self.format.0 != 'a'),
            ("--verbose", self.verbose),
            ("--timestamps", self.timestamps.is_some()),
        ];
        for (flag, _) in of_text.into_iter().filter(|&(_, is_given)| is_given && !self.is_text()) {
            warnings.push(format!("{flag} is for text, and has no effect on JSON"));
        }
        if self.json_stream_full_output && !self.json_stream {
            warnings.push("--json-stream-full-output has no effect without --json-stream".into());
        }
        warnings
    }
}
