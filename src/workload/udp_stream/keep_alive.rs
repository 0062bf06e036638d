//! Sends on each flow now and then, as some trackers forget one that is silent in one direction.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use results::error::{Context, Result};

/// Linux forgets an idle UDP flow after 30 s, and so does AWS at the soonest.
const INTERVAL: Duration = Duration::from_secs(10);
/// The pace, unless a round would then take over half of the interval.
const USUAL_PPS: f64 = 1000.0;

/// It sends until it is dropped.
pub struct KeepAlive(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl KeepAlive {
    pub fn start<F: Send + 'static>(
        flows: Vec<F>,
        most_pps: Option<f64>,
        send: impl Fn(&F) + Send + 'static,
    ) -> Result<Self> {
        let (stop, stopped) = mpsc::channel::<()>();
        let needed_pps = 2.0 * flows.len() as f64 / INTERVAL.as_secs_f64();
        let pps = USUAL_PPS.max(needed_pps).min(most_pps.unwrap_or(f64::MAX));
        let work = move || {
            let is_stopped_by = |due: Instant| {
                stopped.recv_timeout(due.saturating_duration_since(Instant::now()))
                    != Err(mpsc::RecvTimeoutError::Timeout)
            };
            let mut round = Instant::now();
            while !flows.is_empty() {
                round = Instant::now().max(round + INTERVAL);
                for (index, flow) in flows.iter().enumerate() {
                    if is_stopped_by(round + Duration::from_secs_f64(index as f64 / pps)) {
                        return;
                    }
                    send(flow);
                }
            }
        };
        let thread = thread::Builder::new().name("keep-alive".into()).spawn(work);
        Ok(Self(Some((stop, thread.context("starting a thread")?))))
    }
}

impl Drop for KeepAlive {
    /// The thread has a socket, whose port must be free once this returns.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
