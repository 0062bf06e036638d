//! A proxy on the router. It relays one client to the server, delays its datagrams, and records
//! the control connection.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::bed::{FAR, PORT, Routed};
use crate::process::eventually;

/// Runs `client`, which must connect to [`FAR`] once. Its datagrams are delayed by `delay`.
/// Also returns all that was sent on the control connection.
pub fn through<T>(bed: &Routed, delay: Duration, client: impl FnOnce() -> T) -> (T, String) {
    let bind = || {
        let udp = |port| UdpSocket::bind(("0.0.0.0", port)).ok();
        Some((TcpListener::bind((FAR, PORT)).ok()?, udp(PORT)?, udp(0)?))
    };
    // Another test's child may hold copies of the last relay's sockets until it calls exec.
    let (listener, client_side, server_side) =
        bed.router.enter(|| eventually(bind)).expect("the port is free");
    let is_over = AtomicBool::new(false);
    let client_address = OnceLock::new();
    let each_datagram = |socket: &UdpSocket, pass: &dyn Fn(&[u8], _)| {
        socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        let mut payload = [0; 2048];
        while !is_over.load(Ordering::Relaxed) {
            if let Ok((len, from)) = socket.recv_from(&mut payload) {
                pass(&payload[..len], from);
            }
        }
    };
    let (hold, held) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|scope| {
        scope.spawn(|| {
            let hold = hold;
            each_datagram(&client_side, &|payload, from| {
                client_address.get_or_init(|| from);
                hold.send((Instant::now() + delay, payload.to_vec())).unwrap();
            });
        });
        scope.spawn(|| {
            for (due, payload) in held {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                server_side.send_to(&payload, (Routed::FAR, PORT)).unwrap();
            }
        });
        scope.spawn(|| {
            each_datagram(&server_side, &|payload, _| {
                let _ = client_side.send_to(payload, client_address.wait());
            });
        });
        let control = scope.spawn(|| relay_control(bed, &listener));
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(client));
        is_over.store(true, Ordering::Relaxed);
        (result.unwrap(), control.join().unwrap())
    })
}

fn relay_control(bed: &Routed, listener: &TcpListener) -> String {
    listener.set_nonblocking(true).unwrap();
    let (client, _) = eventually(|| listener.accept().ok()).expect("the client connects");
    let server = bed.router.enter(|| TcpStream::connect((Routed::FAR, PORT))).unwrap();
    thread::scope(|scope| {
        let replies = scope.spawn(|| copy(&server, &client));
        copy(&client, &server) + &replies.join().unwrap()
    })
}

fn copy(mut from: &TcpStream, mut to: &TcpStream) -> String {
    let mut recorded = Vec::new();
    let mut chunk = [0; 65_536];
    while let Ok(len @ 1..) = from.read(&mut chunk) {
        recorded.extend(&chunk[..len]);
        let _ = to.write_all(&chunk[..len]);
    }
    let _ = to.shutdown(Shutdown::Write);
    String::from_utf8(recorded).unwrap()
}
