//! iperf3's flags for what xdpbench does not implement. They are parsed so as to be refused by
//! name.

use std::ffi::OsString;

use results::error::{Error, Result};

#[derive(Debug, clap::Args)]
pub struct Unsupported {
    #[arg(long, hide = true)]
    sctp: bool,
    #[arg(short = 'X', long, hide = true)]
    xbind: Option<OsString>,
    #[arg(long, hide = true)]
    nstreams: Option<OsString>,
    // iperf3 has no --max-pps or --max-time, so there --m is short for this flag.
    #[arg(short, long, alias = "m", hide = true)]
    mptcp: bool,
    #[arg(short = 'F', long, hide = true)]
    file: Option<OsString>,
    #[arg(long, hide = true)]
    username: Option<OsString>,
    #[arg(long, hide = true)]
    rsa_public_key_path: Option<OsString>,
    #[arg(long, hide = true)]
    rsa_private_key_path: Option<OsString>,
    #[arg(long, hide = true)]
    authorized_users_path: Option<OsString>,
    #[arg(long, hide = true)]
    time_skew_threshold: Option<OsString>,
    #[arg(long, hide = true)]
    use_pkcs1_padding: bool,
}

/// What is missing, and what to do instead.
type Feature = (&'static str, &'static str);

const SCTP: Feature = ("SCTP", "test TCP or UDP, or use stock iperf3");
const MPTCP: Feature = ("MPTCP", "leave it out to test plain TCP, or use stock iperf3");
const FILE: Feature = (
    "sending or saving a file",
    "give its size with -n to test the network alone, or use stock iperf3",
);
const AUTHENTICATION: Feature =
    ("iperf3's authentication", "limit a server's clients with --allow, or use stock iperf3");

impl Unsupported {
    pub fn refuse(&self) -> Result<()> {
        let flags = [
            ("--sctp", self.sctp, SCTP),
            ("--xbind (-X)", self.xbind.is_some(), SCTP),
            ("--nstreams", self.nstreams.is_some(), SCTP),
            ("--mptcp (-m)", self.mptcp, MPTCP),
            ("--file (-F)", self.file.is_some(), FILE),
            ("--username", self.username.is_some(), AUTHENTICATION),
            ("--rsa-public-key-path", self.rsa_public_key_path.is_some(), AUTHENTICATION),
            ("--rsa-private-key-path", self.rsa_private_key_path.is_some(), AUTHENTICATION),
            ("--authorized-users-path", self.authorized_users_path.is_some(), AUTHENTICATION),
            ("--time-skew-threshold", self.time_skew_threshold.is_some(), AUTHENTICATION),
            ("--use-pkcs1-padding", self.use_pkcs1_padding, AUTHENTICATION),
        ];
        let given = flags.into_iter().find(|(_, is_given, _)| *is_given);
        let Some((flag, _, (feature, remedy))) = given else { return Ok(()) };
        Err(Error::usage(format!("{flag} is for {feature}, which is not implemented"))
            .remedy(remedy))
    }
}
