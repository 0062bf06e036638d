//! The flags of a campaign that reboots this host.

use std::time::Duration;

use results::units;

const DEFAULT_SETTLE: Duration = Duration::from_secs(10);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(next_help_heading = "Booting")]
pub struct RebootFlags {
    /// Measure on this host, which restarts by kexec for each boot. Needs root and systemd
    #[arg(long, group = "mode")]
    pub reboot: bool,
    /// Show the progress of --reboot, and then its result
    #[arg(long, group = "mode")]
    pub status: bool,
    /// End --reboot early, and return to the original kernel and flags
    #[arg(long, group = "mode")]
    pub abort: bool,
    /// Do not ask first
    #[arg(long)]
    pub yes: bool,
    /// Let this host go quiet for this long after each boot [default: 10]
    #[arg(long, value_name = "TIME", value_parser = units::parse_time, requires = "reboot")]
    settle: Option<Duration>,
    /// A boot that takes longer has hung [default: 5m, and what --time adds]
    #[arg(long, value_name = "TIME", value_parser = units::parse_positive_time)]
    timeout: Option<Duration>,
}

impl RebootFlags {
    pub fn settle(&self) -> Duration {
        self.settle.unwrap_or(DEFAULT_SETTLE)
    }

    /// Of one boot.
    pub fn deadline(&self, measuring_time: Duration) -> Duration {
        let waiting = self.settle.unwrap_or_default().saturating_add(measuring_time);
        self.timeout.unwrap_or(DEFAULT_TIMEOUT.saturating_add(waiting))
    }
}
