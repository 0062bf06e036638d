//! The guests that cases share. A case that unplugs or rewires a NIC comes last on that NIC.

use xdpbench::boot::{Guest, Nic};

use crate::bed::{Case, Linux, guest, run};
use crate::traffic::SMALL_COUNTS;
use crate::{boot, faults, host_care, kernels, live, peers, stacked, two_ports, zero_copy};

const ZERO_COPY: &str = "xdp-zerocopy";
const FIRST_PAIR: &str = "join nic0 nic1";
const SECOND_PAIR: &str = "join nic2 nic3";

fn with(mut guest: Guest<'static>, modules: &[&str], programs: &[&str]) -> Guest<'static> {
    guest.modules.extend(modules.iter().map(|&name| name.into()));
    guest.programs.extend(programs.iter().map(Into::into));
    guest
}

/// What every kernel gets on veth, then `on_veth`, generic XDP on e1000e, and `last`.
fn check_kernel(linux: Linux, on_veth: Vec<Case>, last: Vec<Case>) {
    let nics = [Nic::E1000e, Nic::Vmxnet3];
    let guest = with(guest(linux, &nics[..=last.len()]), &["veth"], &["setpriv", "setcap", "chrt"]);
    let mut cases = vec![kernels::copy_mode(linux).after("join_veth 2"), kernels::loopback(linux)];
    cases.extend(on_veth);
    cases.extend([kernels::dead_link(), kernels::generic_mode().after(FIRST_PAIR)]);
    cases.extend(last.into_iter().map(|case| case.after(SECOND_PAIR)));
    cases.extend((linux != Linux::V7).then(|| two_ports::drop_reasons(linux)));
    run(&guest, cases);
}

#[test]
fn linux_5_10() {
    let on_veth = vec![host_care::capabilities(Linux::V5_10), live::refused_by_an_old_kernel()];
    check_kernel(Linux::V5_10, on_veth, vec![]);
}

#[test]
fn linux_6_1() {
    let on_veth = vec![host_care::capabilities(Linux::V6_1), live::suggested()];
    check_kernel(Linux::V6_1, on_veth, vec![host_care::offloads("generic")]);
}

#[test]
fn linux_6_12() {
    check_kernel(Linux::V6_12, vec![], vec![]);
}

#[test]
fn linux_7() {
    let on_veth = vec![
        kernels::unprivileged(),
        kernels::starved_napi(),
        live::on_veth(),
        live::exact_counts(&SMALL_COUNTS, "xdp-copy"),
        live::suggested(),
    ];
    check_kernel(Linux::V7, on_veth, vec![host_care::offloads("native")]);
}

/// Every attaching and detaching resets its link, which takes a second or two.
#[test]
fn igb() {
    let cases = [
        zero_copy::exact_counts(&[33]).after(FIRST_PAIR),
        live::exact_counts(&[], "xdp-copy"),
        live::flood(),
        faults::pulled_cable(),
        stacked::vlan(),
        faults::unplugged().after("untag"),
    ];
    run(&with(guest(Linux::V7, &[Nic::Igb]), &["8021q"], &[]), cases);
}

#[test]
fn igb_with_a_peer() {
    let cases = [
        peers::link_resets_of_the_suite().after(FIRST_PAIR),
        peers::every_test([ZERO_COPY, "xdp-copy"]),
        peers::flood_of_long_frames(),
    ];
    run(&guest(Linux::V7, &[Nic::Igb]), cases);
}

/// In a guest of its own, as it takes minutes to repeat the trials that a busy host stalls.
#[test]
fn igb_limits() {
    run(&guest(Linux::V7, &[Nic::Igb]), [peers::limits_without_a_cap().after(FIRST_PAIR)]);
}

#[test]
fn igb_on_a_tuned_machine() {
    let mut guest = with(guest(Linux::V7, &[Nic::Igb; 3]), &["sch_netem"], &["tc"]);
    guest.cpus = 2;
    guest.cmdline += " isolcpus=1 numa=fake=2";
    guest.files.push(("/etc/a/greeting".into(), "hello".into()));
    let cases = [
        boot::as_asked_for(),
        host_care::tuned_machine().after("join nic4 nic5"),
        zero_copy::two_workers(),
        two_ports::around_a_router(),
    ];
    run(&guest, cases);
}

#[test]
fn virtio_net() {
    let cases = [
        zero_copy::readme().after(FIRST_PAIR),
        zero_copy::exact_counts(&SMALL_COUNTS),
        zero_copy::full_speed(),
        live::exact_counts(&[33], ZERO_COPY),
        live::flood(),
        faults::pulled_cable(),
        stacked::vlan(),
        faults::unplugged().after("untag"),
        stacked::bond().after(SECOND_PAIR),
    ];
    run(&with(guest(Linux::V7, &[Nic::Virtio; 3]), &["8021q", "bonding"], &[]), cases);
}

#[test]
fn virtio_net_with_a_peer() {
    let cases = [peers::every_test([ZERO_COPY; 2]).after(FIRST_PAIR), peers::fastest()];
    run(&guest(Linux::V7, &[Nic::Virtio]), cases);
}

#[test]
fn virtio_net_in_copy_mode() {
    let cases = [
        peers::jumbo_mtu().after(FIRST_PAIR),
        peers::ordinary_vm().after(SECOND_PAIR),
        host_care::beside_a_full_queue().after("join nic4 nic5"),
    ];
    run(&guest(Linux::V7, &[Nic::Virtio, Nic::PlainVirtio, Nic::SlowVirtio]), cases);
}
