//! Data connections for a TCP test. They come in by the control port, and are kept for their
//! session.

use std::net::{IpAddr, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

use super::channel::Channel;
use super::wire::Reply;
use crate::plan::MAX_CONNECTIONS;
use results::error::{Error, Result};

/// A TCP test has the server to itself, so at most one session expects connections.
#[derive(Default)]
pub struct DataConnections(Mutex<Option<Expected>>);

struct Expected {
    client: IpAddr,
    token: u32,
    streams: Vec<Arc<TcpStream>>,
}

/// Dropping it closes the connections that were not claimed, and refuses later ones.
pub struct Reservation<'a>(&'a DataConnections);

impl DataConnections {
    pub fn reserve(&self, client: IpAddr, token: u32) -> Reservation<'_> {
        *self.0.lock() = Some(Expected { client, token, streams: Vec::new() });
        Reservation(self)
    }

    /// Keeps the connection if it is from the client that holds the reservation.
    pub fn admit(&self, channel: &mut Channel, from: IpAddr, token: u32) -> Result<()> {
        let mut expected = self.0.lock();
        let expected = expected
            .as_mut()
            .filter(|expected| expected.client == from && expected.token == token)
            .ok_or_else(|| Error::new("no test of this address awaits a data connection"))?;
        if expected.streams.len() >= MAX_CONNECTIONS as usize {
            return Err(Error::new(format!("a test has {MAX_CONNECTIONS} connections at most")));
        }
        channel.send(&Reply::Attached)?;
        expected.streams.push(Arc::new(channel.data_stream()?));
        Ok(())
    }
}

impl Reservation<'_> {
    /// Takes the connections, of which there must be `count`.
    pub fn claim(self, count: u32) -> Result<Vec<Arc<TcpStream>>> {
        let streams = self.0.0.lock().take().map(|expected| expected.streams).unwrap_or_default();
        if streams.len() == count as usize {
            return Ok(streams);
        }
        Err(Error::new(format!("{} of {count} data connections are attached", streams.len())))
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}
