//! The host's other traffic, other programs, and kernels that refuse things.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::bed::{self, FAR, FAR_V6, Pair, UNPRIVILEGED};
use crate::process::Json;

#[test]
fn all_else_passes_while_the_receiver_is_stalled() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    let mut rx = far.listen("--engine xdp-copy");
    rx.pause();
    near.tx(&format!("--to {FAR} --pps max --count 20000"));

    near.ok("ip neighbour flush dev eth0 nud all");
    near.ok(&format!("ping -c 1 -w 20 {FAR}"));
    near.ok(&format!("ping -c 1 -w 20 {FAR_V6}"));

    let timeout = Duration::from_secs(20);
    let mut message = [0; 5];
    let listener = far.enter(|| TcpListener::bind((FAR, bed::PORT))).unwrap();
    let address = listener.local_addr().unwrap();
    near.enter(|| TcpStream::connect_timeout(&address, timeout)?.write_all(b"hello")).unwrap();
    let (mut stream, _) = listener.accept().unwrap();
    stream.set_read_timeout(Some(timeout)).unwrap();
    stream.read_exact(&mut message).unwrap();
    assert_eq!(&message, b"hello");

    let other_port = far.enter(|| UdpSocket::bind((FAR, 5302))).unwrap();
    other_port.set_read_timeout(Some(timeout)).unwrap();
    near.tx(&format!("--to {FAR}:5302 --pps max --count 1"));
    assert_eq!(other_port.recv(&mut [0; 64]).unwrap(), 16);
}

#[test]
fn another_xdp_program_is_never_replaced() {
    let Pair { near, far } = Pair::new();
    let owner = far.listen("--engine xdp-copy --port 5302");
    let program = far.link().count("/xdp/prog/id");

    far.run("xdpbench rx --iface eth0 --engine xdp-copy -t 1").exits(1).says("never replaced");
    assert!(far.ok("xdpbench doctor --iface eth0").stdout.contains(&format!("(id {program})")));
    let rx = far.listen("");
    near.tx(&format!("--to {FAR} --pps 10k --count 10"));
    near.tx(&format!("--to {FAR} --port 5302 --pps 10k --count 20"));
    let run = rx.drain().exits(0).only_run();
    assert_eq!(run["receiver"]["engine"], "mmsg");
    assert_eq!(run.count("/receiver/packets"), 10);

    assert_eq!(far.link().count("/xdp/prog/id"), program);
    assert_eq!(owner.drain().only_run().count("/receiver/packets"), 20);
}

#[test]
fn the_program_is_native_where_it_can_be_and_else_generic() {
    // veth takes no native program while it has fewer RX queues than its peer has TX queues.
    for (mtu, queues, mode, kernel_mode) in
        [(1500, 2, "native", 1), (9000, 2, "native", 1), (1500, 1, "generic", 2)]
    {
        let Pair { near, far } = Pair::with_queues(2);
        near.ok(&format!("ip link set eth0 mtu {mtu}"));
        far.ok(&format!("ethtool -L eth0 rx {queues}"));
        let rx = far.listen("--engine xdp-copy");
        assert_eq!(far.link().count("/xdp/mode"), kernel_mode);
        near.tx(&format!("--to {FAR} --workers 2 --pps 20k --count 1000"));
        let run = rx.drain().exits(0).only_run();
        assert_eq!(run["receiver"]["setup"]["attach_mode"], mode);
        assert_eq!(run.count("/receiver/packets"), 1000);
    }
}

/// From now on, this thread and its children get `errno` from bpf() and from socket(AF_XDP).
fn refuse_bpf_and_af_xdp(errno: i32) {
    let family = libc::AF_XDP as u64;
    let is_xdp = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, family);
    let socket_rule = SeccompRule::new(vec![is_xdp.unwrap()]).unwrap();
    let filter = SeccompFilter::new(
        [(libc::SYS_bpf, vec![]), (libc::SYS_socket, vec![socket_rule])].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
fn without_bpf_and_af_xdp_auto_runs_on_mmsg_and_says_why() {
    for (errno, why) in [(libc::EPERM, "policy forbids"), (libc::ENOSYS, "does not support")] {
        let Pair { near, far } = Pair::new();
        near.enter(|| {
            refuse_bpf_and_af_xdp(errno);
            let rx = far.listen("");
            let sent = near.tx(&format!("--to {FAR} --pps 10k --count 100"));
            for (run, end) in [(sent, "sender"), (rx.drain().exits(0).only_run(), "receiver")] {
                assert_eq!(run[end]["engine"], "mmsg");
                assert_eq!(run[end]["packets"], 100);
                assert_eq!(run[end]["setup"]["refused"][1]["engine"], "xdp-copy");
                assert!(run.note("engine-fallback").contains(why), "{run}");
            }
            // With no destination a socket would flood the gateway.
            near.run("xdpbench tx --iface eth0 --pps 1k -t 1").exits(1).says("--to");
        });
        assert_eq!(far.frames_in(), 100);
    }
}

#[test]
fn the_socket_engines_need_no_privilege_even_for_a_cold_neighbour() {
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    near.ok("ip neighbour flush dev eth0 nud all");
    let flags = format!("--to {FAR} --engine auto,send,gso --pps max --count 100 --json");
    let runs = near.ok(&format!("{UNPRIVILEGED} xdpbench tx {flags}")).runs();
    assert!(runs[0].note("engine-fallback").contains("CAP_NET_RAW"));
    assert_eq!(far.filtered(), 300);
}
