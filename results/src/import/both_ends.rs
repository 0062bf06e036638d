//! Making one run of a test that both its client and its server logged.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::net::IpAddr;

use super::runs::MIN_DURATION_SHARE;
use super::transfer::Tool;
use crate::record::{Document, End, LoggedBy, NoteCode, Role, Run, Source, Status, TestKind};

/// The most runs with one key that a client's run is tried against.
const MAX_CANDIDATES: usize = 16;
/// Two logs of one test agree on its bytes within this share: they are rounded, and a sender's
/// include what was still in its socket.
const BYTES_TOLERANCE: f64 = 0.1;
/// iperf2's two ends round the jitter differently.
const JITTER_TOLERANCE_NS: f64 = 1500.0;

/// Joins each server's run to the client's run of the same test, which keeps its place and system.
pub fn join_ends(document: &mut Document) {
    let runs = &mut document.runs;
    let mut joined = HashSet::new();
    // `--cport` gives every test one port, and NAT gives a test two.
    join_by(runs, &mut joined, |run| port(run).zip(figures(run)), |_, _| true);
    join_by(runs, &mut joined, port, |client, server| {
        (address(client) == address(server) || is_behind_nat(client, server))
            && bytes_agree(client, server)
    });
    join_by(runs, &mut joined, figures, |client, server| {
        let is_port_unknown = port(client).is_none() || port(server).is_none();
        (is_port_unknown || is_behind_nat(client, server)) && jitter_agrees(client, server)
    });
    if joined.is_empty() {
        return;
    }

    let unused: HashSet<usize> = joined.iter().flat_map(|&run| runs[run].systems()).collect();
    let mut indices = 0..;
    runs.retain(|_| indices.next().is_some_and(|index| !joined.contains(&index)));
    let unused = &unused - &runs.iter().flat_map(Run::systems).collect();
    remove_systems(document, &unused);
}

/// Joins the runs with equal keys that `fit`, in order, and adds the servers' to `joined`.
fn join_by<K: Eq + Hash>(
    runs: &mut [Run],
    joined: &mut HashSet<usize>,
    key: impl Fn(&Run) -> Option<K>,
    fit: fn(&Run, &Run) -> bool,
) {
    let key_if = |run: &Run, end: LoggedBy| {
        let source = run.source.as_ref()?;
        // A table that does not show whose it is may still be the client's.
        (source.logged_by.clone().unwrap_or(LoggedBy::Client) == end).then_some(())?;
        Some((source.tool.clone(), run.test.clone(), run.role == Role::Reverse, key(run)?))
    };
    let mut servers: HashMap<_, VecDeque<usize>> = HashMap::new();
    for (index, run) in runs.iter().enumerate().filter(|(index, _)| !joined.contains(index)) {
        if let Some(key) = key_if(run, LoggedBy::Server) {
            servers.entry(key).or_default().push_back(index);
        }
    }
    for client in 0..runs.len() {
        let key = key_if(&runs[client], LoggedBy::Client);
        let Some(queue) = key.and_then(|key| servers.get_mut(&key)) else { continue };
        let mut candidates = queue.iter().take(MAX_CANDIDATES);
        let place = candidates.position(|&server| fit(&runs[client], &runs[server]));
        if let Some(server) = place.and_then(|place| queue.remove(place)) {
            joined.insert(server);
            let server = runs[server].clone();
            join(&mut runs[client], server);
        }
    }
}

fn port(run: &Run) -> Option<u16> {
    run.source.as_ref()?.client_port
}

fn servers_end(run: &Run) -> Option<&End> {
    if run.role == Role::Reverse { run.sender.as_ref() } else { run.receiver.as_ref() }
}

/// The server's figures, which the client's log repeats.
fn figures(run: &Run) -> Option<[Option<u64>; 3]> {
    // An iperf2 client has no figures of a TCP server's, but sent what that received.
    if run.test != TestKind::Udp && run.source.as_ref()?.tool == Tool::Iperf2.to_string() {
        return Some([Some(run.ends().next()?.bytes?), None, None]);
    }
    let end = servers_end(run)?;
    let amount = end.packets.or(end.bytes)?;
    // Up to iperf 3.1, each end prints its own time. UDP's counts and jitter suffice.
    let time = end.seconds.filter(|_| run.test != TestKind::Udp);
    let centiseconds = time.map(|seconds| (seconds * 100.0).round() as u64);
    Some([Some(amount), end.lost.or(end.retransmits), centiseconds])
}

fn jitter_agrees(client: &Run, server: &Run) -> bool {
    let jitter = |run: &Run| servers_end(run)?.jitter_ns;
    jitter(client).zip(jitter(server)).is_none_or(|(a, b)| (a - b).abs() < JITTER_TOLERANCE_NS)
}

fn bytes_agree(client: &Run, server: &Run) -> bool {
    let bytes = |end: Option<&End>| Some(end?.bytes? as f64);
    // TCP loses nothing, so either end's bytes will do.
    let own = client.ends().next();
    let at_client = servers_end(client).or(own.filter(|_| client.test != TestKind::Udp));
    let Some((a, b)) = bytes(at_client).zip(bytes(servers_end(server))) else { return true };
    let is_partial = client.status != Status::Complete || server.status != Status::Complete;
    is_partial
        || client.has_note(NoteCode::LossIncludesOmitted)
        || (a - b).abs() <= BYTES_TOLERANCE * a.max(b)
}

fn address(run: &Run) -> Option<IpAddr> {
    run.source.as_ref()?.client_address.as_ref()?.parse().ok()
}

/// Whether the client has a private address, and the server saw a public one.
fn is_behind_nat(client: &Run, server: &Run) -> bool {
    let is_private = |run: &Run| match address(run)? {
        IpAddr::V4(address) => Some(address.is_private() || address.is_loopback()),
        IpAddr::V6(_) => None,
    };
    is_private(client) == Some(true) && is_private(server) == Some(false)
}

/// The client knows what was asked, and the server knows best what its own end counted.
fn join(client: &mut Run, mut server: Run) {
    let system = client.systems().next().unwrap_or(0);
    for end in server.sender.iter_mut().chain(&mut server.receiver) {
        end.system = system;
    }
    if let Some(Source { logged_by, .. }) = &mut client.source {
        *logged_by = Some(LoggedBy::Both);
    }
    let seconds = servers_end(&server).and_then(|end| end.seconds).unwrap_or(0.0);
    let asked_seconds = client.parameters.seconds.unwrap_or(0.0);
    if server.status != Status::Complete || seconds < MIN_DURATION_SHARE * asked_seconds {
        return;
    }
    let is_reverse = client.role == Role::Reverse;
    if client.status == Status::Complete && is_reverse {
        client.sender = client.sender.take().or(server.sender);
        return;
    }
    if client.status != Status::Complete {
        client.status = Status::Complete;
        client.sender = server.sender;
    } else if counts_agree(client, &server) {
        return;
    }
    client.receiver = server.receiver;
    client.metric = server.metric;
    if client.intervals.is_empty() {
        client.intervals = server.intervals;
    }
    client.notes.retain(|note| note.code == NoteCode::ParametersUnknown);
    let notes = server.notes.into_iter();
    client.notes.extend(notes.filter(|note| note.code != NoteCode::ParametersUnknown));
}

/// Whether the server's log adds nothing to what the client printed of the receiver.
fn counts_agree(client: &Run, server: &Run) -> bool {
    let ends = client.receiver.as_ref().zip(server.receiver.as_ref());
    ends.is_some_and(|(printed, own)| {
        printed.packets == own.packets && printed.lost.is_some() == own.lost.is_some()
    })
}

fn remove_systems(document: &mut Document, unused: &HashSet<usize>) {
    let mut new_indices = Vec::new();
    for (index, system) in std::mem::take(&mut document.systems).into_iter().enumerate() {
        new_indices.push(document.systems.len());
        if !unused.contains(&index) {
            document.systems.push(system);
        }
    }
    for run in &mut document.runs {
        for end in run.sender.iter_mut().chain(&mut run.receiver) {
            end.system = new_indices.get(end.system).copied().unwrap_or(0);
        }
    }
}
