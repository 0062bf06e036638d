//! Checks the eBPF object with libbpf, a loader that shares no code with the one we ship.
//!
//! Nothing is attached, bound or sent: plain BPF_PROG_RUN only returns a program's verdict.

mod frames;

use std::io::{self, Write};
use std::mem::offset_of;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use libbpf_rs::{Map, MapCore, MapFlags, Object, ObjectBuilder, ProgramInput};
use rustix::net::{AddressFamily, SocketType, sockopt};

use crate::frames::Fate;
use abi::{Filter, MAX_CHECKED_LEN, Verdicts};

const OBJECT: &[u8] = include_bytes!("../../../../src/sys/bpf/xdpbench.bpf.o");
const RECEIVERS: [&str; 2] = ["xdpbench_rx", "xdpbench_rx_mb"];
const PROGRAMS: [&str; 10] = [
    "xdpbench_count",
    "xdpbench_count_mb",
    "xdpbench_denied",
    "xdpbench_dropped",
    "xdpbench_forward",
    "xdpbench_live",
    "xdpbench_live_mb",
    "xdpbench_rx",
    "xdpbench_rx_mb",
    "xdpbench_sent",
];
const XDP_DROP: u32 = 1;
const XDP_PASS: u32 = 2;
const XDP_REDIRECT: u32 = 4;
/// The only entry of an array, and the queue that test frames arrive on.
const FIRST: [u8; 4] = [0; 4];

fn main() -> Result<()> {
    let mut object = ObjectBuilder::default().open_memory(OBJECT)?.load().context("loading")?;
    let mut names: Vec<_> = object.progs().map(|program| program.name().to_owned()).collect();
    names.sort();
    ensure!(names == PROGRAMS, "the object has the programs {names:?}");

    let frame = frames::stamped();
    check(&mut object, "a frame with no filter", &frame, Fate::Ignored)?;
    for live in ["xdpbench_live", "xdpbench_live_mb"] {
        ensure!(action(&mut object, live, &frame)? == XDP_DROP, "{live} sent unasked");
    }

    let mut filter = Filter { verifies_checksums: 1, ..Filter::new(frames::MAX_FRAME as u32) };
    frames::PORTS.into_iter().for_each(|port| filter.add_port(port));
    set_filter(&object, &filter)?;
    check(&mut object, "a queue with no socket", &frame, Fate::Unserved)?;

    let socket = rustix::net::socket(AddressFamily::XDP, SocketType::RAW, None)?;
    sockopt::set_xdp_rx_ring_size(&socket, 64)?;
    map(&object, "SOCKETS")?.update(&FIRST, &socket.as_raw_fd().to_ne_bytes(), MapFlags::ANY)?;
    let mut table = frames::checksum_table();
    table.extend(frames::table().into_iter().map(|(name, frame, fate)| (name.into(), frame, fate)));
    for (name, frame, fate) in &table {
        check(&mut object, name, frame, *fate)?;
    }
    // The counting programs drop what the others redirect, at any length, and pass the rest.
    for (name, frame, fate) in &table {
        let expected =
            if matches!(fate, Fate::Redirected | Fate::Oversize) { XDP_DROP } else { XDP_PASS };
        for program in ["xdpbench_count", "xdpbench_count_mb"] {
            ensure!(action(&mut object, program, frame)? == expected, "{program}, {name}");
        }
    }
    let corrupt =
        &table.iter().find(|(.., fate)| *fate == Fate::Corrupt).context("no corrupt frame")?.1;
    set_filter(&object, &Filter { verifies_checksums: 0, ..filter })?;
    check(&mut object, "a corrupt frame, unchecked", corrupt, Fate::Redirected)?;
    set_filter(&object, &Filter { drops_bad_checksums: 1, ..filter })?;
    ensure!(action(&mut object, "xdpbench_rx", corrupt)? == XDP_DROP, "a corrupt frame was kept");

    // BPF_PROG_RUN puts what does not fit a page into fragments.
    let damaged = |frame: &[u8]| [&frame[..frame.len() - 1], &[1]].concat();
    let long = frames::of_length(3700);
    for (name, takes_fragments, frame, fate) in [
        ("fragments, for a socket that takes none", 0, &long, Fate::Oversize),
        ("fragments", 1, &long, Fate::Redirected),
        ("a damaged fragment", 1, &damaged(&long), Fate::Corrupt),
    ] {
        set_filter(&object, &Filter { max_frame: 3840, takes_fragments, ..filter })?;
        check_program(&mut object, "xdpbench_rx_mb", name, frame, fate)?;
    }
    let longest = frames::of_length(MAX_CHECKED_LEN);
    for (name, frame, expected) in [
        ("the longest that is checked", &longest, XDP_DROP),
        ("the same, damaged", &damaged(&longest), XDP_PASS),
        ("too long to check", &frames::of_length(MAX_CHECKED_LEN + 1), XDP_PASS),
    ] {
        ensure!(action(&mut object, "xdpbench_count_mb", frame)? == expected, "{name}");
    }
    set_filter(&object, &Filter { takes_fragments: 1, ..filter })?;
    check_split(&mut object, &table)?;

    set_filter(&object, &Filter { takes_unmarked: 1, ..filter })?;
    let unmarked = frames::unmarked_table();
    for (name, frame, fate) in &unmarked {
        check(&mut object, name, frame, *fate)?;
    }
    let (programs, frames) = (names.len(), table.len() + unmarked.len() + 10);
    Ok(writeln!(io::stdout(), "libbpf loaded {programs} programs; {frames} frames met their fate")?)
}

/// Frames that have only their Ethernet header in the first buffer, much as mlx5 gives them, or only
/// their headers, as idpf does. BPF_PROG_RUN makes them from Linux 6.18.
fn check_split(object: &mut Object, table: &[(String, Vec<u8>, Fate)]) -> Result<()> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let version = Vec::from_iter(release.split('.').map_while(|part| part.parse::<u32>().ok()));
    if version < vec![6, 18] {
        ensure!(std::env::var_os("CI").is_none(), "split frames need Linux 6.18");
        return Ok(writeln!(io::stdout(), "split frames were not tried: they need Linux 6.18")?);
    }
    for first_len in [14, 42] {
        for (name, frame, fate) in table.iter().filter(|(_, frame, _)| frame.len() > first_len) {
            let is_taken = *fate == Fate::Redirected;
            let is_counted = is_taken || *fate == Fate::Oversize;
            for (program, expected) in [
                ("xdpbench_rx_mb", if is_taken { XDP_REDIRECT } else { XDP_PASS }),
                ("xdpbench_count_mb", if is_counted { XDP_DROP } else { XDP_PASS }),
            ] {
                let found = split_action(object, program, frame, Some(first_len as u32))?;
                ensure!(found == expected, "{program}, {name}, split after {first_len} bytes");
            }
        }
    }
    Ok(())
}

fn set_filter(object: &Object, filter: &Filter) -> Result<()> {
    Ok(map(object, "FILTER")?.update(&FIRST, bytemuck::bytes_of(filter), MapFlags::ANY)?)
}

fn check(object: &mut Object, name: &str, frame: &[u8], fate: Fate) -> Result<()> {
    RECEIVERS.iter().try_for_each(|program| check_program(object, program, name, frame, fate))
}

/// The program returns the action of `fate`, and raises that counter alone.
fn check_program(
    object: &mut Object,
    program: &str,
    name: &str,
    frame: &[u8],
    fate: Fate,
) -> Result<()> {
    let mut counters = verdicts(object)?;
    match fate {
        Fate::Redirected => counters.taken += 1,
        Fate::Foreign => counters.foreign += 1,
        Fate::Unserved => counters.unserved += 1,
        Fate::Oversize => counters.oversize += 1,
        Fate::Corrupt => counters.bad_checksums += 1,
        Fate::Ignored => {}
    }
    let expected = (if fate == Fate::Redirected { XDP_REDIRECT } else { XDP_PASS }, counters);
    let found = (action(object, program, frame).context(name.to_owned())?, verdicts(object)?);
    ensure!(found == expected, "{program}, {name}: expected {expected:?}, found {found:?}");
    Ok(())
}

fn action(object: &mut Object, name: &str, frame: &[u8]) -> Result<u32> {
    split_action(object, name, frame, None)
}

fn split_action(
    object: &mut Object,
    name: &str,
    frame: &[u8],
    first_len: Option<u32>,
) -> Result<u32> {
    let program =
        object.progs_mut().find(|program| program.name() == name).context(name.to_owned())?;
    // The start of `struct xdp_md`: data, and data_end.
    let mut context = first_len.map(|len| [0, len].map(u32::to_ne_bytes).concat());
    let input = ProgramInput {
        data_in: Some(frame),
        context_in: context.as_deref_mut(),
        ..ProgramInput::default()
    };
    Ok(program.test_run(input)?.return_value)
}

fn map<'a>(object: &'a Object, name: &str) -> Result<Map<'a>> {
    object.maps().find(|map| map.name() == name).with_context(|| format!("no map {name}"))
}

fn verdicts(object: &Object) -> Result<Verdicts> {
    let cpus = map(object, "VERDICTS")?.lookup_percpu(&FIRST, MapFlags::ANY)?;
    let cpus = cpus.context("VERDICTS is empty")?;
    let sum = |offset: usize| {
        let counters = cpus.iter().filter_map(|bytes| bytes[offset..].first_chunk());
        counters.copied().map(u64::from_ne_bytes).sum()
    };
    Ok(Verdicts {
        taken: sum(offset_of!(Verdicts, taken)),
        foreign: sum(offset_of!(Verdicts, foreign)),
        unserved: sum(offset_of!(Verdicts, unserved)),
        oversize: sum(offset_of!(Verdicts, oversize)),
        bad_checksums: sum(offset_of!(Verdicts, bad_checksums)),
    })
}
