//! Engines for streams that another protocol has set up, each on a connected socket.
//!
//! The socket engines use those very sockets. The others pass them by, and they only hold the ports.

use std::sync::Arc;

use socket2::Socket;

use super::receiving::{ReceiveSpec, Receivers};
use super::sending::{SendSpec, Senders};
use super::{Engine, EngineInfo, socket, xdp};
use crate::error::{Error, Result};
use crate::sys::xsk::Mode;

pub struct Agreed<'a> {
    pub wish: Option<Engine>,
    pub sockets: &'a [Arc<Socket>],
    /// Why only the socket engines will do.
    pub needs_stack: Option<&'static str>,
}

impl Agreed<'_> {
    /// `spec` has one lane, with a stream for each socket.
    pub fn open_senders(&self, spec: &SendSpec<'_>) -> Result<(Senders, EngineInfo)> {
        let (senders, mut obtained) =
            super::select(spec.network, self.wish, |obtained| {
                match self.mode(obtained.engine)? {
                    None => socket::adopt_senders(spec, self.sockets, obtained),
                    Some(mode) => xdp::open_senders(spec, mode, obtained),
                }
            })?;
        senders.describe(spec.path, &mut obtained.setup);
        Ok((senders, obtained))
    }

    pub fn open_receivers(&self, spec: &ReceiveSpec<'_>) -> Result<(Receivers, EngineInfo)> {
        let (receivers, mut obtained) =
            super::select(spec.network, self.wish, |obtained| {
                match self.mode(obtained.engine)? {
                    None => socket::adopt_receivers(spec, self.sockets.to_vec(), obtained),
                    Some(mode) => xdp::open_adopted_receivers(spec, mode, self.sockets, obtained),
                }
            })?;
        obtained.setup.iface = spec.device.map(|device| device.name().to_owned());
        Ok((receivers, obtained))
    }

    /// `None` for a socket engine.
    fn mode(&self, engine: Engine) -> Result<Option<Mode>> {
        match (engine, self.needs_stack) {
            (Engine::Send | Engine::Mmsg | Engine::Gso, _) => Ok(None),
            (_, Some(why)) => Err(Error::new(why)),
            (Engine::XdpCopy, None) => Ok(Some(Mode::Copy)),
            (Engine::XdpZerocopy, None) => Ok(Some(Mode::ZeroCopy)),
            (Engine::XdpLive, None) => Err(Error::usage("it serves only our own protocol")),
        }
    }
}
