//! `xdpbench doctor`

use std::fmt::Write;
use std::process::ExitCode;

use crate::cli::output::print;
use crate::host::checkup::{self, Check, Health};
use crate::host::net::network::Network;
use crate::host::system;
use crate::sys::signal::CANCEL;
use results::error::Result;
use results::text::printable;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It sends nothing and changes nothing. Its findings are its result, so it exits with 0 whatever they are.

Examples:
  sudo xdpbench doctor
  sudo xdpbench doctor --iface eth0 --json")]
pub struct Args {
    /// The interface to check [default: every Ethernet interface that is up]
    #[arg(long)]
    iface: Option<String>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let network = Network::current(&CANCEL)?;
    let devices = match &args.iface {
        Some(name) => vec![network.device_named(name)?],
        None => {
            let mut links = network.netlink.links()?;
            links.retain(|link| link.is_up && link.mac.is_some() && link.master.is_none());
            links.iter().map(|link| network.device(link.index)).collect::<Result<_>>()?
        }
    };
    let mut checks = checkup::of_host();
    for device in &devices {
        checks.extend(checkup::of_interface(&network, device)?);
    }
    let system = system::describe(None, devices.first().filter(|_| args.iface.is_some()));
    if args.json {
        print::json(&serde_json::json!({ "system": system, "checks": checks }))?;
    } else {
        print::text(&render(&format!("Linux {}", system.label), &checks))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn render(host: &str, checks: &[Check]) -> String {
    let mut text = String::new();
    for group in checks.chunk_by(|a, b| a.iface == b.iface) {
        let _ = writeln!(text, "{}", printable(group[0].iface.as_deref().unwrap_or(host)));
        for check in group {
            let status = match check.status {
                Health::Ok => "ok",
                Health::Limited => "limited",
                Health::Problem => "PROBLEM",
            };
            let _ = writeln!(text, "  {status:<9}{:<18}{}", check.name, printable(&check.finding));
            if let Some(remedy) = &check.remedy {
                let _ = writeln!(text, "{:29}{}", "", printable(remedy));
            }
        }
    }
    text
}
