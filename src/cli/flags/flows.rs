//! The flags for many flows, and for where packets were dropped.

use super::values::EngineChoice;
use crate::host::net::destination;
use crate::packet::flows::{FlowRanges, MAX_FLOWS};
use crate::packet::range::{AddressRange, PortRange, Range};
use crate::plan::TestPlan;
use crate::workload::drop_reasons;
use results::error::{Error, Result};
use results::units::{self, grouped};

/// Where `--flows` asks for more than the other ranges have, it takes source ports from these.
const SPARE_PORTS: PortRange = Range { first: 1024, last: u16::MAX };

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Flows (one after another with each packet; AF_XDP only)")]
#[command(group = clap::ArgGroup::new("ranges").multiple(true))]
pub struct FlowFlags {
    /// Source addresses, as A-B or a prefix. None may be globally routable
    #[arg(long, value_name = "RANGE", value_parser = private_range, group = "ranges")]
    src_range: Option<AddressRange>,
    /// Destination addresses, likewise
    #[arg(long, value_name = "RANGE", value_parser = private_range, group = "ranges")]
    dst_range: Option<AddressRange>,
    /// UDP source ports
    #[arg(long, value_name = "A-B", group = "ranges")]
    src_ports: Option<PortRange>,
    /// UDP destination ports
    #[arg(long, value_name = "A-B", group = "ranges")]
    dst_ports: Option<PortRange>,
    /// This many flows, up to 16,777,216 [default: every combination of the ranges]
    #[arg(long, value_name = "N", value_parser = flow_count, group = "ranges")]
    flows: Option<u32>,
    /// Send the same flows in the shuffled order of this seed
    #[arg(long, value_name = "N", requires = "ranges")]
    seed: Option<u64>,
}

fn private_range(text: &str) -> Result<AddressRange, String> {
    Some(text.parse()?).filter(|&range| destination::is_private(range)).ok_or_else(|| {
        "it has globally routable, multicast or broadcast addresses, which no flag allows in a \
         range; use one such as 198.18.0.0/15, 10.0.0.0/8 or fd00::/8"
            .into()
    })
}

fn flow_count(text: &str) -> Result<u32, String> {
    let count = units::parse_count(text).ok().filter(|&count| count <= MAX_FLOWS.into());
    let limit = || format!("write a whole number from 1 to {}", grouped(MAX_FLOWS.into()));
    count.map(|count| count as u32).ok_or_else(limit)
}

impl FlowFlags {
    /// `None` if no flag is given.
    pub fn ranges(&self) -> Result<Option<FlowRanges>> {
        let mut ranges = FlowRanges {
            sources: self.src_range,
            destinations: self.dst_range,
            source_ports: self.src_ports,
            destination_ports: self.dst_ports,
            count: 0,
            seed: self.seed,
        };
        if ranges == FlowRanges::default() && self.flows.is_none() {
            return Ok(None);
        }
        let count = self.flows.map_or(ranges.combinations(), u128::from);
        if count > MAX_FLOWS.into() {
            let most = grouped(MAX_FLOWS.into());
            return Err(Error::usage(format!("the ranges make more than {most} flows"))
                .remedy("narrow them, or say how many to use with --flows"));
        }
        if count > ranges.combinations() && ranges.source_ports.is_none() {
            let ports = count.div_ceil(ranges.combinations()).min(SPARE_PORTS.count());
            let last = SPARE_PORTS.first + (ports - 1) as u16;
            ranges.source_ports = Some(Range { last, ..SPARE_PORTS });
        }
        if count > ranges.combinations() {
            let [asked, most] = [count, ranges.combinations()].map(|flows| grouped(flows as u64));
            return Err(Error::usage(format!(
                "--flows is {asked}, and the addresses and ports make only {most}"
            ))
            .remedy("add or widen a range, such as --src-range 198.18.0.0/16"));
        }
        Ok(Some(FlowRanges { count: count as u32, ..ranges }))
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct DropReasons {
    /// Count this test's packets that the kernel drops, by the kernel's own reasons
    #[arg(long)]
    pub drop_reasons: bool,
}

impl DropReasons {
    pub fn apply(&self, plan: TestPlan, rx_engine: EngineChoice) -> Result<TestPlan> {
        if self.drop_reasons && rx_engine.named().is_some_and(|engine| !engine.can_send()) {
            return Err(drop_reasons::counted_like_dropped()
                .remedy("with --drop-reasons, give another --rx-engine"));
        }
        Ok(TestPlan { traces_drops: self.drop_reasons, ..plan.with_rx_engine(rx_engine) })
    }
}
