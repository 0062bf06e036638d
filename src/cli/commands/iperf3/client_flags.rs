//! The flags that only a client takes.

use std::num::NonZeroU32;
use std::time::Duration;

use super::notation;
use crate::iperf3::message;
use crate::iperf3::test::TestSettings;
use results::error::{Error, Result};
use results::import::iperf3_defaults::{DEFAULT_SECONDS, DEFAULT_TCP_LENGTH, DEFAULT_UDP_BITRATE};

const DEFAULT_PACING_TIMER: u32 = 1000;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Client")]
pub struct ClientFlags {
    /// UDP in place of TCP
    #[arg(short, long)]
    udp: bool,
    /// Bytes per datagram or write [default: the MSS for UDP, 128K for TCP]
    #[arg(short, long, value_name = "N[KMG]", value_parser = notation::size::<u32>)]
    length: Option<u32>,
    /// Bits per second of each stream, or 0 for no limit [default: 1M for UDP, 0 for TCP]
    #[arg(short, long, alias = "bandwidth", value_name = "N[KMG][/BURST]", value_parser = notation::bitrate)]
    bitrate: Option<(u64, u32)>,
    /// Seconds to send for, or 0 for no limit [default: 10]
    #[arg(short, long, value_name = "SECONDS", value_parser = notation::time, conflicts_with_all = ["bytes", "blockcount"])]
    time: Option<u32>,
    /// Bytes to send
    #[arg(short = 'n', long, value_name = "N[KMG]", value_parser = notation::size::<u64>, conflicts_with = "blockcount")]
    bytes: Option<u64>,
    /// Datagrams or writes to send
    #[arg(short = 'k', long, value_name = "N[KMG]", value_parser = notation::size::<u64>)]
    blockcount: Option<u64>,
    /// The number of streams [default: 1]
    #[arg(short = 'P', long, value_name = "N", value_parser = notation::positive::<u32>)]
    parallel: Option<u32>,
    /// The server sends
    #[arg(short = 'R', long, conflicts_with = "bidir")]
    reverse: bool,
    /// Both ends send
    #[arg(long)]
    bidir: bool,
    /// Seconds to send for first, which the totals leave out
    #[arg(short = 'O', long, value_name = "SECONDS", value_parser = notation::whole::<u32>)]
    omit: Option<u32>,
    /// The size of the socket buffers
    #[arg(short, long, value_name = "N[KMG]", value_parser = notation::size::<u32>)]
    window: Option<u32>,
    /// Turn Nagle's algorithm off
    #[arg(short = 'N', long)]
    no_delay: bool,
    /// TCP's maximum segment size
    #[arg(short = 'M', long, value_name = "N", value_parser = notation::whole::<u16>)]
    set_mss: Option<u16>,
    /// TCP's congestion control
    #[arg(short = 'C', long, alias = "linux-congestion", value_name = "NAME")]
    congestion: Option<String>,
    /// The IP type of service, such as 184, 0xb8 or 0270
    #[arg(short = 'S', long, value_name = "N", value_parser = notation::tos)]
    tos: Option<u8>,
    /// The IP DSCP, from 0 to 63 or a name such as ef, af11 or cs1
    #[arg(long, value_name = "DSCP", value_parser = notation::dscp_as_tos, overrides_with = "tos")]
    dscp: Option<u8>,
    /// The IPv6 flow label of what the client sends
    #[arg(short = 'L', long, value_name = "N", value_parser = notation::flow_label)]
    pub flowlabel: Option<NonZeroU32>,
    /// The first stream's local port. Further streams take the next ones
    #[arg(long, value_name = "PORT", value_parser = notation::positive::<u16>)]
    pub cport: Option<u16>,
    /// Milliseconds to wait for the control connection [default: 30000]
    #[arg(long, value_name = "MS", value_parser = notation::milliseconds)]
    pub connect_timeout: Option<Duration>,
    /// Bits per second to which the kernel paces each stream
    #[arg(long, value_name = "N[KMG]", value_parser = notation::rate)]
    fq_rate: Option<u64>,
    /// The same as --fq-rate 0
    #[arg(long, overrides_with = "fq_rate")]
    no_fq_socket_pacing: bool,
    /// Microseconds between the bursts of an older stock server [default: 1000]
    #[arg(long, value_name = "N[KMG]", value_parser = notation::size::<u32>)]
    pacing_timer: Option<u32>,
    /// Send TCP's data with sendfile, which does not copy it
    #[arg(short = 'Z', long)]
    zerocopy: bool,
    /// Have the kernel discard received TCP data without copying it
    #[arg(long)]
    skip_rx_copy: bool,
    /// Send TCP's data as the digits 0 to 9, in place of random bytes
    #[arg(long)]
    repeating_payload: bool,
    /// Send and receive UDP in batches at both ends, with GSO and GRO
    #[arg(long)]
    gsro: bool,
    /// Set Don't Fragment on UDP over IPv4
    #[arg(long)]
    dont_fragment: bool,
    /// Start each line of text with this
    #[arg(short = 'T', long, value_name = "TEXT", allow_hyphen_values = true)]
    pub title: Option<String>,
    /// Add this to both ends' JSON
    // iperf3 has no --engine, so there --e is short for this flag.
    #[arg(long, alias = "e", value_name = "TEXT", allow_hyphen_values = true)]
    extra_data: Option<String>,
    /// Count datagrams in 64 bits
    #[arg(long = "udp-counters-64bit")]
    udp_counters_64bit: bool,
    /// Also print what the server does
    #[arg(long)]
    get_server_output: bool,
}

impl ClientFlags {
    pub fn settings(&self, server_cpu: Option<u32>) -> Result<TestSettings> {
        let (bitrate, burst) =
            self.bitrate.unwrap_or((if self.udp { DEFAULT_UDP_BITRATE.into() } else { 0 }, 0));
        let bytes = self.bytes.unwrap_or(0);
        let blocks = self.blockcount.unwrap_or(0);
        let default_length = if self.udp { 0 } else { DEFAULT_TCP_LENGTH };
        let settings = TestSettings {
            is_udp: self.udp,
            reverse: self.reverse,
            bidirectional: self.bidir,
            parallel: self.parallel.unwrap_or(1),
            length: self.length.filter(|&length| length > 0).unwrap_or(default_length),
            bitrate,
            burst,
            seconds: self.time.unwrap_or(if bytes + blocks > 0 { 0 } else { DEFAULT_SECONDS }),
            omit_seconds: self.omit.unwrap_or(0),
            bytes,
            blocks,
            window: self.window.unwrap_or(0),
            mss: self.set_mss.unwrap_or(0).into(),
            tos: self.tos.or(self.dscp).unwrap_or(0),
            no_delay: self.no_delay,
            congestion: self.congestion.clone(),
            wide_counters: self.udp_counters_64bit,
            gso: self.gsro && self.udp,
            gro: self.gsro && self.udp,
            fq_rate: self.fq_rate.unwrap_or(0),
            pacing_timer: self.pacing_timer.unwrap_or(DEFAULT_PACING_TIMER),
            flow_label: self.flowlabel,
            dont_fragment: self.dont_fragment,
            zero_copy: self.zerocopy && !self.udp,
            skip_rx_copy: self.skip_rx_copy,
            repeating_payload: self.repeating_payload,
            title: self.title.clone(),
            extra_data: self.extra_data.clone(),
            server_cpu,
            wants_server_output: self.get_server_output,
        };
        // Any MSS will do for a length that is left to it.
        let length = if settings.length == 0 { 536 } else { settings.length };
        message::check(&TestSettings { length, ..settings.clone() }, false)
            .map_err(|code| Error::usage(code.to_string()))?;
        if self.cport.is_some_and(|first| u32::from(first) + settings.streams() > 1 << 16) {
            return Err(Error::usage("--cport leaves too few ports for the streams")
                .remedy("give a lower one"));
        }
        Ok(settings)
    }

    /// One for each flag of the protocol that the test does not use. iperf3 runs such a test too.
    pub fn warnings(&self) -> Vec<String> {
        let of_tcp = [
            ("--no-delay", self.no_delay),
            ("--set-mss", self.set_mss.is_some()),
            ("--congestion", self.congestion.is_some()),
            ("--zerocopy", self.zerocopy),
        ];
        let of_udp = [
            ("--gsro", self.gsro),
            ("--dont-fragment", self.dont_fragment),
            ("--udp-counters-64bit", self.udp_counters_64bit),
        ];
        let (flags, protocol) = if self.udp { (&of_tcp[..], "TCP") } else { (&of_udp[..], "UDP") };
        let given = flags.iter().filter(|(_, is_given)| *is_given);
        given
            .map(|(flag, _)| format!("{flag} is for {protocol}, and has no effect on this test"))
            .collect()
    }
}
