//! iperf3's UDP streams, on our engines, with one worker a direction.

mod receiving;
mod sending;

use std::sync::Arc;

use socket2::Socket;

use self::receiving::Receiving;
use self::sending::Sending;
use super::{Local, Mover};
use crate::engine::EngineInfo;
use crate::engine::agreed::Agreed;
use crate::error::{Error, Result};
use crate::host::path::{Path, PathOptions};
use crate::packet::frame::Ports;
use crate::packet::iperf3::Counter;
use crate::record::Worker;
use crate::record::iperf3::{Direction, Settings};
use crate::sys::socket;

/// What both directions share.
struct Opener<'a> {
    local: &'a Local,
    settings: &'a Settings,
    path: Path,
    counter: Counter,
}

pub(super) fn open(
    local: &Local,
    settings: &Settings,
    mut parts: Vec<(&mut Direction, &[Arc<Socket>])>,
) -> Result<Vec<Box<dyn Mover>>> {
    let first = parts
        .iter()
        .flat_map(|(_, sockets)| *sockets)
        .next()
        .ok_or_else(|| Error::new("a test needs a stream"))?;
    let [own, other] = socket::addresses(first)?;
    // Whatever its address, the other end has agreed to this test over the control connection.
    let options = PathOptions {
        source: Some(own.ip()),
        dscp: Some(settings.tos >> 2),
        allow_any_destination: true,
        ..PathOptions::default()
    };
    let path =
        Path::to(&local.network, other, &options)?.with_ingress(&local.network, local.ingress)?;
    let counter = if settings.wide_counters { Counter::Wide } else { Counter::Narrow };
    let opener = Opener { local, settings, path, counter };

    // The receiver comes first, as it opens both halves of each queue.
    let received = parts.iter_mut().enumerate().find(|(_, (direction, _))| !direction.is_sent);
    let receiver = received
        .map(|(index, (direction, sockets))| {
            Receiving::open(&opener, sockets, direction).map(|it| (index, it))
        })
        .transpose()?;
    let mut movers = Vec::<Box<dyn Mover>>::new();
    for (direction, sockets) in parts.iter_mut().filter(|(direction, _)| direction.is_sent) {
        let spare = receiver.as_ref().map(|(_, receiver)| &receiver.spare);
        movers.push(Box::new(Sending::open(&opener, sockets, spare, direction)?));
    }
    if let Some((index, receiver)) = receiver {
        movers.insert(index, Box::new(receiver));
    }
    Ok(movers)
}

fn outgoing_ports(sockets: &[Arc<Socket>]) -> Result<Vec<Ports>> {
    let ports = |socket: &Arc<Socket>| {
        let [source, destination] = socket::addresses(socket)?.map(|address| address.port());
        Ok(Ports { source, destination })
    };
    sockets.iter().map(ports).collect()
}

fn describe(EngineInfo { engine, setup, notes }: EngineInfo, cpu: u32, direction: &mut Direction) {
    let end = &mut direction.end;
    (end.engine, end.setup) = (Some(engine.to_string()), Some(setup));
    end.workers = vec![Worker { cpu: cpu as usize, ..Worker::default() }];
    direction.notes = notes;
}

impl Opener<'_> {
    fn agreed<'a>(&self, sockets: &'a [Arc<Socket>], is_sent: bool) -> Agreed<'a> {
        let Settings { length, tos, gso, .. } = *self.settings;
        let reasons = [
            (
                self.path.check_length(length as usize).is_err(),
                "datagrams longer than the MTU travel in fragments",
            ),
            (length < 16, "the XDP program takes no payload below 16 bytes"),
            (is_sent && tos & 3 != 0, "only a socket sets the ECN bits"),
            (!is_sent && gso, "the client's batches may arrive uncut"),
        ];
        let needs_stack = reasons.into_iter().find_map(|(holds, why)| holds.then_some(why));
        Agreed { wish: self.local.engine, sockets, needs_stack }
    }

    fn cpu(&self, is_sent: bool) -> Result<u32> {
        Ok(self.local.cpus(self.path.device.numa_node, is_sent, 1)?[0])
    }
}
