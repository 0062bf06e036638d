//! What a server's clients share: its seats, and its listeners.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::host::attachments::KeepAttached;
use crate::host::device::Device;
use crate::host::network::Network;
use crate::record::NoteCode;
use crate::trial::ends::{Outcome, Participant, Progress};
use crate::trial::listener::{ListenPlan, Listener};
use crate::trial::plan::{Load, Workers};
use crate::trial::receiving::Counter;

/// A test that has just ended may still be tidying up.
const WAIT_FOR_SEAT: Duration = Duration::from_secs(2);
/// How long XDP programs stay attached for a client that has announced another test.
const LINGER: Duration = Duration::from_secs(10);
/// What the kernel and the workers count for the port as a whole.
const SHARED_KEYS: [&str; 4] = ["cost", "counters", "dropped", "foreign"];

#[derive(Default)]
pub struct Room {
    seats: Mutex<Seats>,
    seat_freed: Condvar,
    posts: Mutex<Vec<Weak<Post>>>,
    lingering: Mutex<Option<(KeepAttached, Instant)>>,
}

#[derive(Default)]
struct Seats {
    taken: usize,
    is_private: bool,
}

pub struct Seat<'a>(&'a Room);

/// A listener, and what tells whether two counts on it overlapped.
struct Post {
    listener: Arc<Listener>,
    device: u32,
    workers: Workers,
    started: AtomicU64,
    finished: AtomicU64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Room {
    pub fn enter(&self, alone: bool, most: usize) -> Result<Seat<'_>> {
        let is_blocked = |seats: &mut Seats| {
            seats.taken >= most || (seats.taken > 0 && (alone || seats.is_private))
        };
        let waited =
            self.seat_freed.wait_timeout_while(lock(&self.seats), WAIT_FOR_SEAT, is_blocked);
        let (mut seats, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            let why = if seats.taken >= most {
                format!("its limit of {most} clients is reached")
            } else {
                "a test other than plain tx needs it alone".into()
            };
            return Err(Error::new(format!("the server is busy: {why}"))
                .remedy("try again later, or start another on another --port"));
        }
        *seats = Seats { taken: seats.taken + 1, is_private: alone };
        Ok(Seat(self))
    }

    /// A count of its own, on the listener that other clients use if there is one.
    pub fn counter(
        &self,
        network: &Arc<Network>,
        device: &Device,
        plan: &ListenPlan,
        streams: u32,
        client: IpAddr,
    ) -> Result<SharedCounter> {
        let mut posts = lock(&self.posts);
        posts.retain(|post| post.strong_count() > 0);
        let serves =
            |post: &Arc<Post>| post.device == device.link.index || post.listener.engine.is_socket();
        let open: Vec<_> = posts.iter().filter_map(Weak::upgrade).collect();
        let post = match open.iter().find(|post| serves(post)) {
            Some(post) => post.check_suits(plan).map(|()| post.clone())?,
            None => match (Listener::open(network, Some(device), plan), open.first()) {
                (Ok(listener), _) => {
                    let post = Arc::new(Post {
                        listener: Arc::new(listener),
                        device: device.link.index,
                        workers: plan.means.workers.clone(),
                        started: 0.into(),
                        finished: 0.into(),
                    });
                    posts.push(Arc::downgrade(&post));
                    post
                }
                // The listener on another interface holds the port, and its socket gets these too.
                (Err(_), Some(other)) => other.check_suits(plan).map(|()| other.clone())?,
                (Err(error), None) => return Err(error),
            },
        };
        Ok(SharedCounter {
            counter: Counter::new(post.listener.clone(), Some(streams)).with_sender(client),
            post,
            alone_as: None,
            is_running: false,
        })
    }

    /// Keeps the programs attached for a while, or with `None` leaves that to the sessions.
    pub fn linger(&self, keep: Option<KeepAttached>) {
        *lock(&self.lingering) = keep.map(|keep| (keep, Instant::now() + LINGER));
    }

    pub fn end_overdue_lingering(&self) {
        lock(&self.lingering).take_if(|(_, deadline)| Instant::now() >= *deadline);
    }

    /// Drops a client's ends. Nobody opens a listener meanwhile, as it would find the port or the
    /// interface still taken.
    pub fn clear<T>(&self, ends: T) {
        let _posts = lock(&self.posts);
        drop(ends);
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        lock(&self.0.seats).taken -= 1;
        self.0.seat_freed.notify_all();
    }
}

impl Post {
    fn check_suits(&self, plan: &ListenPlan) -> Result<()> {
        let (engine, means) = (self.listener.engine, &plan.means);
        if means.engine.is_none_or(|wish| wish == engine)
            && [&Workers::Default, &self.workers].contains(&&means.workers)
        {
            return Ok(());
        }
        Err(Error::new(format!(
            "the server is busy counting another test with {engine} and its workers"
        ))
        .remedy("leave the far end's engine and workers to it, or try again later"))
    }
}

pub struct SharedCounter {
    counter: Counter,
    post: Arc<Post>,
    /// The number of counts started, this one included, if no other was running then.
    alone_as: Option<u64>,
    is_running: bool,
}

impl SharedCounter {
    pub fn listener(&self) -> Arc<Listener> {
        self.post.listener.clone()
    }

    fn leave(&mut self) {
        self.post.finished.fetch_add(std::mem::take(&mut self.is_running).into(), Ordering::SeqCst);
    }
}

impl Participant for SharedCounter {
    fn opened(&self) -> &Outcome {
        self.counter.opened()
    }

    fn start(&mut self, load: &Load) -> Result<()> {
        let earlier = self.post.started.fetch_add(1, Ordering::SeqCst);
        self.alone_as =
            (earlier == self.post.finished.load(Ordering::SeqCst)).then_some(earlier + 1);
        self.is_running = true;
        self.counter.start(load)
    }

    fn progress(&mut self) -> Result<Progress> {
        self.counter.progress()
    }

    fn expect(&mut self, packets: u64) {
        self.counter.expect(packets);
    }

    fn finish(&mut self) -> Result<Outcome> {
        let mut outcome = self.counter.finish()?;
        if self.alone_as != Some(self.post.started.load(Ordering::SeqCst)) {
            outcome.end.shared = SHARED_KEYS.map(String::from).into();
            outcome.note(NoteCode::SharedReceiver, "other tests used it at the same time: packets and loss are this test's alone, but its drops, counters and cost are of all");
        }
        self.leave();
        Ok(outcome)
    }
}

impl Drop for SharedCounter {
    fn drop(&mut self) {
        self.leave();
    }
}
