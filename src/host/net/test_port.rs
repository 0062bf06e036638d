//! One port of a two-port test, as the device under test sees it. It finds its gateway and answers
//! for its addresses by itself, so the host needs no address, route or sysctl.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::path::{NEIGHBOUR_TIMEOUT, silent_neighbour};
use crate::cancel::Cancel;
use crate::host::machine::privileges;
use crate::host::nic::device::Device;
use crate::packet::mac::Mac;
use crate::packet::neighbour::{self, Message, Station};
use crate::packet::range::AddressRange;
use crate::sys::packet_socket::{Frames, PacketSocket};
use results::error::{Context, Error, Result};

const RECEIVE_TIMEOUT: Duration = Duration::from_millis(250);
/// Well within the time for which a switch remembers an address, which is 300 s by default.
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(10);

pub struct TestPort {
    socket: PacketSocket,
    device: u32,
    name: String,
    pub mac: Mac,
    vlan: Option<u16>,
    learning_frames: AtomicUsize,
}

/// What a port does by itself during a test.
pub enum Presence {
    /// For a router: answers requests for these addresses.
    Answer(Vec<AddressRange>),
    /// For a switch: sends this frame now and then, so that it does not have to flood.
    Announce(Option<Vec<u8>>),
}

impl TestPort {
    pub fn open(device: &Device, vlan: Option<u16>) -> Result<Self> {
        let name = device.name().to_owned();
        let mac = device.link.mac.ok_or_else(|| {
            Error::new(format!("{name} is not an Ethernet device")).remedy("name two that are")
        })?;
        let socket = PacketSocket::open(device.link.index, Frames::ArpAndIcmp, RECEIVE_TIMEOUT)
            .map_err(|error| {
                Error::new(format!("a test between two ports needs raw sockets ({error})"))
                    .remedy(privileges::how_to_gain())
            })?;
        Ok(Self { socket, device: device.link.index, name, mac, vlan, learning_frames: 0.into() })
    }

    /// A frame that a link in reset refuses is lost, as one on the wire may be.
    pub fn send(&self, frame: Option<Vec<u8>>) {
        if let Some(frame) = frame {
            let _ = self.socket.send(&neighbour::tagged_and_padded(frame, self.vlan));
        }
    }

    /// Asks for the MAC address of `gateway`, from the address `own`.
    pub fn resolve(&self, own: IpAddr, gateway: IpAddr, cancel: &Cancel) -> Result<Mac> {
        let mut asked: Option<Instant> = None;
        let found = cancel.wait_for(NEIGHBOUR_TIMEOUT, || {
            if asked.is_none_or(|at| at.elapsed() >= NEIGHBOUR_TIMEOUT / 4) {
                self.send(neighbour::request(Station { mac: self.mac, ip: own }, gateway));
                asked = Some(Instant::now());
            }
            Ok::<_, Error>(match self.receive() {
                Some(Message::Reply(Station { mac, ip })) if ip == gateway => Some(mac),
                _ => None,
            })
        });
        found?.ok_or_else(|| silent_neighbour("gateway", gateway, &self.name))
    }

    /// Starts a thread, which ends soon after the last reference to the port is dropped.
    pub fn keep_up(self, presence: Presence) -> Result<Arc<Self>> {
        match &presence {
            Presence::Answer(own) if own.iter().all(|range| range.first.is_ipv4()) => {}
            Presence::Answer(_) => self.socket.take_all_multicast(self.device)?,
            Presence::Announce(frame) => self.send(frame.clone()),
        }
        let port = Arc::new(self);
        let weak = Arc::downgrade(&port);
        let mut announced = Instant::now();
        let serve = move || {
            while let Some(port) = weak.upgrade() {
                port.handle_next(&presence);
                if let Presence::Announce(frame) = &presence
                    && announced.elapsed() >= ANNOUNCE_INTERVAL
                {
                    port.send(frame.clone());
                    announced = Instant::now();
                }
            }
        };
        thread::Builder::new()
            .name("neighbours".into())
            .spawn(serve)
            .context("starting a thread")?;
        Ok(port)
    }

    /// How many have arrived.
    pub fn learning_frames(&self) -> usize {
        self.learning_frames.load(Ordering::Relaxed)
    }

    fn handle_next(&self, presence: &Presence) {
        match (self.receive(), presence) {
            (Some(Message::Learning), _) => {
                self.learning_frames.fetch_add(1, Ordering::Relaxed);
            }
            // A station that probes or announces its own address must not be told that it is taken.
            (Some(Message::Request { from, target }), Presence::Answer(own))
                if own.iter().any(|range| range.contains(target))
                    && from.ip != target
                    && !from.ip.is_unspecified() =>
            {
                self.send(neighbour::reply(Station { mac: self.mac, ip: target }, from));
            }
            _ => {}
        }
    }

    /// The socket also gets the frames that this host sends.
    fn receive(&self) -> Option<Message> {
        let frame = self.socket.receive().filter(|frame| frame.get(6..12) != Some(&self.mac.0))?;
        neighbour::parse(&frame)
    }
}
