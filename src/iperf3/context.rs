//! What one end, client or server, brings to each of its tests and sets on their sockets.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::control::Trace;
use super::test::{Iperf3Test, ServerOutput, TestSettings};
use crate::engine::Engine;
use crate::host::net::network::Network;
use crate::plan::Tuning;
use crate::sys::{Call, socket};
use crate::workload::tcp::tuning;
use results::error::{Context, Result};

const UDP_BUFFER_BYTES: i32 = 8 << 20;

#[derive(Clone)]
pub struct Iperf3Context<'a> {
    pub network: Arc<Network>,
    /// `None` is `auto`.
    pub engine: Option<Engine>,
    pub cpu: Option<u32>,
    /// `None` makes the whole test one interval.
    pub interval: Option<Duration>,
    /// The only interface to use.
    pub device: Option<String>,
    /// How long TCP data may stay unacknowledged.
    pub send_timeout: Option<Duration>,
    /// For the control connection.
    pub keepalive: Option<TcpKeepalive>,
    /// How long this end's receivers may get nothing.
    pub receive_timeout: Option<Duration>,
    pub trace: Trace,
    pub printer: &'a dyn Printer,
}

/// Prints a test as it happens.
pub trait Printer: Sync {
    /// The control connection has been made or accepted.
    fn connecting(&self, test: &Iperf3Test);
    fn started(&self, test: &Iperf3Test);
    /// Each direction has one more interval.
    fn interval(&self, test: &Iperf3Test);
    /// Also called after an error.
    fn finished(&self, test: &Iperf3Test);
    /// All that is printed of `test`, for a client that asks for it.
    fn transcript(&self, test: &Iperf3Test) -> ServerOutput;
    /// A line about a connection that never became a test.
    fn log(&self, line: &str);
    /// Whether some output could not be written, so that a further test would be lost.
    fn is_broken(&self) -> bool;
}

impl Iperf3Context<'_> {
    /// A socket for `ip`'s IP version, on this end's interface.
    pub fn open_socket(&self, ip: IpAddr, kind: Type) -> Result<Socket> {
        let domain = Domain::for_address(SocketAddr::new(ip, 0));
        let socket = Socket::new(domain, kind, None).call("socket")?;
        if let Some(name) = &self.device {
            socket.bind_device(Some(name.as_bytes())).context(format!("binding to {name}"))?;
        }
        Ok(socket)
    }

    /// Sets the options of the control connection, and returns its MSS.
    pub fn tune_control(&self, socket: &TcpStream) -> Result<u32> {
        let socket = SockRef::from(socket);
        socket.set_tcp_nodelay(true).call("TCP_NODELAY")?;
        socket.set_tcp_user_timeout(self.send_timeout).call("TCP_USER_TIMEOUT")?;
        if let Some(keepalive) = &self.keepalive {
            socket.set_tcp_keepalive(keepalive).call("SO_KEEPALIVE")?;
        }
        Ok(socket.tcp_mss().call("TCP_MAXSEG")?)
    }

    /// Sets the options of a data socket. A client has to do it before the socket connects.
    pub fn tune_stream(
        &self,
        socket: &Socket,
        is_ipv4: bool,
        settings: &TestSettings,
    ) -> Result<()> {
        if settings.tos != 0 {
            socket::set_tos(socket, is_ipv4, settings.tos)?;
        }
        if settings.fq_rate > 0 {
            socket::set_max_pacing_rate(socket, settings.fq_rate.div_ceil(8))?;
        }
        let mut options = Tuning {
            window_bytes: Some(settings.window).filter(|&bytes| bytes > 0),
            ..Tuning::default()
        };
        if settings.is_udp {
            if settings.window == 0 {
                socket::grow_receive_buffer(socket, UDP_BUFFER_BYTES)?;
            }
            if settings.dont_fragment && is_ipv4 {
                sockopt::set_ip_mtu_discover(socket, Ipv4PathMtuDiscovery::DO)
                    .call("IP_MTU_DISCOVER")?;
            }
        } else {
            socket.set_tcp_user_timeout(self.send_timeout).call("TCP_USER_TIMEOUT")?;
            options.mss = Some(settings.mss).filter(|&bytes| bytes > 0);
            options.nodelay = settings.no_delay;
            options.congestion.clone_from(&settings.congestion);
        }
        tuning::apply(&options, socket)
    }
}
