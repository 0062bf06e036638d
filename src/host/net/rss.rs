//! Whether a NIC spreads our streams over its receive queues. They differ only in source port.

use super::network::Network;
use crate::host::nic::device::Device;
use results::error::Error;

/// A warning if all of one sender's streams would land on one of the device's several queues.
pub fn single_queue(network: &Network, device: &Device, is_ipv4: bool) -> Option<Error> {
    check(device, network.ethtool.hashes_udp_ports(device.name(), is_ipv4), is_ipv4)
}

/// `reported` is the driver's answer to `ethtool -n`, if it gives one.
fn check(device: &Device, reported: Option<bool>, is_ipv4: bool) -> Option<Error> {
    let hashes_ports = reported.or(device.driver().hashes_udp_ports.value)?;
    if hashes_ports || device.rx_queues() < 2 {
        return None;
    }
    let name = device.name();
    let flow = if is_ipv4 { "udp4" } else { "udp6" };
    let error = Error::new(format!(
        "{name} leaves UDP ports out of its RSS hash, so one queue takes all of a sender's streams"
    ));
    Some(match reported {
        Some(_) => error.remedy(format!("run: ethtool -N {name} rx-flow-hash {flow} sdfn")),
        None => error.remedy("its driver has no setting for that, so send from several hosts"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::described;

    #[test]
    fn the_drivers_answer_comes_before_its_default() {
        let remedy = |driver, reported| check(&described::device(driver), reported, true)?.remedy;
        assert_eq!(
            remedy("ixgbe", Some(false)).unwrap(),
            "run: ethtool -N eth0 rx-flow-hash udp4 sdfn"
        );
        assert_eq!(remedy("ixgbe", Some(true)), None);
        assert!(remedy("ixgbevf", None).unwrap().contains("no setting"));
        assert_eq!(remedy("gve", None), None);
    }
}
