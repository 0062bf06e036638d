//! Whom a server admits, and how much it will do for them.

use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use parking_lot::Mutex;

use super::secret::Secret;
use crate::host::net::destination::is_global;
use results::error::{Error, Result};
use results::units::si;

/// A burst may hold as many packets as the rate limit allows in this time.
const MAX_BURST_SECONDS: f64 = 0.1;

pub struct AccessPolicy {
    /// If any, only these are admitted.
    pub allowed: Vec<IpNet>,
    pub secret: Option<Secret>,
    pub max_pps: Option<f64>,
    pub max_time: Duration,
    pub max_clients: usize,
    /// When the rate limit has allowed for the first burst of the last stage that was started.
    pub next_start: Mutex<Option<Instant>>,
}

impl AccessPolicy {
    /// Without a list, any address that is not globally routable. With a secret, which the peer
    /// must go on to prove, any at all.
    pub fn admit(&self, peer: IpAddr) -> Result<()> {
        let peer = peer.to_canonical();
        match self.allowed.as_slice() {
            [] if self.secret.is_some() || !is_global(peer) => Ok(()),
            [] => Err(Error::new(format!(
                "{peer} is globally routable, and such peers are not admitted by default"
            ))
            .remedy(format!("start the server with --allow {peer}, or with a shared secret"))),
            allowed if allowed.iter().any(|range| range.contains(&peer)) => Ok(()),
            _ => Err(Error::new(format!("{peer} is not admitted"))
                .remedy(format!("start the server with --allow {peer}"))),
        }
    }

    /// `None` is unlimited.
    pub fn check_rate(&self, pps: Option<f64>) -> Result<()> {
        let exceeded = self.max_pps.filter(|&most| pps.is_none_or(|pps| pps > most));
        let Some(most) = exceeded else { return Ok(()) };
        Err(Error::new(format!("the server's rate limit is {}", si(most, "pps")))
            .remedy("ask for no more than that, or raise the server's --max-pps"))
    }

    /// For a stage in which the server sends. Its first burst leaves at once, whatever the rate, so
    /// this limits the burst, and waits until the burst of the stage before has been allowed for.
    pub fn admit_burst(&self, burst: u32) -> Result<()> {
        let Some(max_pps) = self.max_pps else { return Ok(()) };
        let most = (max_pps * MAX_BURST_SECONDS).floor().max(1.0);
        if f64::from(burst) > most {
            let cause = format!("the server's rate limit allows bursts of {most} packets");
            let remedy = "ask for a smaller burst, or raise the server's --max-pps";
            return Err(Error::new(cause).remedy(remedy));
        }
        let mut next_start = self.next_start.lock();
        if let Some(next_start) = *next_start {
            thread::sleep(next_start.saturating_duration_since(Instant::now()));
        }
        let pause = (f64::from(burst) / max_pps).min(1.0);
        *next_start = Some(Instant::now() + Duration::from_secs_f64(pause));
        Ok(())
    }

    /// The time that a test may take: what it asked for, or all that is allowed.
    pub fn check_time(&self, time: Option<Duration>) -> Result<Duration> {
        if time > Some(self.max_time) {
            let most = self.max_time.as_secs_f64();
            return Err(Error::new(format!("the server's limit on a test's duration is {most} s"))
                .remedy("ask for a shorter time, or raise the server's --max-time"));
        }
        Ok(time.unwrap_or(self.max_time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_are_bounded_in_size_and_in_how_often_they_start() {
        let policy = AccessPolicy {
            allowed: Vec::new(),
            secret: None,
            max_pps: Some(1000.0),
            max_time: Duration::MAX,
            max_clients: 1,
            next_start: Mutex::default(),
        };
        assert!(policy.admit_burst(101).is_err());
        let started = Instant::now();
        assert_eq!([100, 100, 1].map(|burst| policy.admit_burst(burst)), [Ok(()), Ok(()), Ok(())]);
        assert!(started.elapsed() >= Duration::from_millis(200));
    }

    #[test]
    fn a_list_replaces_the_default_and_a_secret_widens_it() {
        let admitted = |allowed: &[&str], secret: Option<&str>| {
            let policy = AccessPolicy {
                allowed: allowed.iter().map(|range| range.parse().unwrap()).collect(),
                secret: secret.map(|text| Secret::new(text.as_bytes(), "a test").unwrap()),
                max_pps: None,
                max_time: Duration::MAX,
                max_clients: 1,
                next_start: Mutex::default(),
            };
            ["10.0.0.1", "::ffff:10.0.0.1", "172.32.0.1", "2001:db9::1"]
                .map(|ip| policy.admit(ip.parse().unwrap()).is_ok())
        };
        assert_eq!(admitted(&[], None), [true, true, false, false]);
        assert_eq!(admitted(&[], Some("x")), [true; 4]);
        assert_eq!(admitted(&["172.32.0.0/16"], None), [false, false, true, false]);
        assert_eq!(admitted(&["10.0.0.0/8"], Some("x")), [true, true, false, false]);
    }
}
