//! The control connection: states of one byte, and JSON behind its length. No wait is endless.

use std::fmt;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::failure::{Code, Failure};
use crate::cancel::Cancel;
use crate::sys::Call;
use crate::sys::socket::is_readable;

/// 36 opaque bytes and a NUL.
pub type Cookie = [u8; 37];

/// How long the peer may take for each step of the protocol.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a wait looks for a signal.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(i8)]
pub enum ControlState {
    TestStart = 1,
    TestRunning = 2,
    TestEnd = 4,
    ParamExchange = 9,
    CreateStreams = 10,
    ServerTerminate = 11,
    ClientTerminate = 12,
    ExchangeResults = 13,
    DisplayResults = 14,
    Done = 16,
    AccessDenied = -1,
    ServerError = -2,
}

/// `--debug`: prints what passes on the control connection.
#[derive(Clone, Copy)]
pub struct Trace {
    /// From 1 the states are printed, and from [`Self::MESSAGES`] the JSON too.
    pub level: u8,
    pub print: fn(&str),
}

impl Trace {
    const STATES: u8 = 1;
    const MESSAGES: u8 = 3;

    fn line(self, level: u8, line: fmt::Arguments<'_>) {
        if self.level >= level {
            (self.print)(&format!("debug: {line}"));
        }
    }
}

pub struct ControlSocket {
    pub stream: TcpStream,
    cancel: Cancel,
    trace: Trace,
}

impl ControlSocket {
    pub fn new(stream: TcpStream, trace: Trace, cancel: &Cancel) -> Result<Self, Failure> {
        stream.set_write_timeout(Some(STEP_TIMEOUT)).call("SO_SNDTIMEO")?;
        Ok(Self { stream, cancel: cancel.clone(), trace })
    }

    pub fn write(&self, bytes: &[u8]) -> Result<(), Failure> {
        (&self.stream).write_all(bytes).map_err(|_| Failure::Closed)
    }

    pub fn send(&self, state: ControlState) -> Result<(), Failure> {
        self.trace.line(Trace::STATES, format_args!("sent the state {state:?}"));
        self.write(&[state as u8])
    }

    pub fn send_json(&self, message: &Value) -> Result<(), Failure> {
        let text = message.to_string();
        self.trace.line(Trace::MESSAGES, format_args!("sent {text}"));
        self.write(&[&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat())
    }

    fn fill(&self, mut unfilled: &mut [u8]) -> Result<(), Failure> {
        let started = Instant::now();
        while !unfilled.is_empty() {
            if self.cancel.is_requested() {
                return Err(Failure::Interrupted);
            } else if started.elapsed() > STEP_TIMEOUT {
                return Err(Failure::Silent);
            } else if is_readable(&self.stream, POLL_INTERVAL) {
                match (&self.stream).read(unfilled) {
                    Ok(count @ 1..) => unfilled = &mut unfilled[count..],
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    _ => return Err(Failure::Closed),
                }
            }
        }
        Ok(())
    }

    pub fn read<const N: usize>(&self) -> Result<[u8; N], Failure> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    /// A message of more than `most` bytes is refused with `code`.
    pub fn read_json(&self, most: u32, code: Code) -> Result<Vec<u8>, Failure> {
        let length =
            Some(u32::from_be_bytes(self.read()?)).filter(|&length| length <= most).ok_or(code)?;
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes)?;
        self.trace
            .line(Trace::MESSAGES, format_args!("received {}", String::from_utf8_lossy(&bytes)));
        Ok(bytes)
    }

    pub fn expect(&self, state: ControlState) -> Result<(), Failure> {
        let [found] = self.read()?;
        if found != state as u8 {
            return Err(self.unexpected(found));
        }
        self.trace.line(Trace::STATES, format_args!("received the state {state:?}"));
        Ok(())
    }

    /// Whether the peer has spoken or closed, or a signal has come.
    pub fn needs_attention(&self) -> bool {
        is_readable(&self.stream, Duration::ZERO) || self.cancel.is_requested()
    }

    /// For a time in which the peer has nothing to say unless it gives up.
    pub fn expect_nothing(&self) -> Result<(), Failure> {
        if self.needs_attention() {
            let [found] = self.read()?;
            return Err(self.unexpected(found));
        }
        Ok(())
    }

    /// The next byte, if one has arrived. It stays unread.
    pub fn peek(&self) -> Option<u8> {
        let mut next = [0];
        let has_one = is_readable(&self.stream, Duration::ZERO)
            && matches!(self.stream.peek(&mut next), Ok(1));
        has_one.then_some(next[0])
    }

    /// Whether `state` has come within `time`. It stays unread, and anything else is a failure.
    pub fn has_said(&self, state: ControlState, time: Duration) -> Result<bool, Failure> {
        let has_spoken = is_readable(&self.stream, time);
        if has_spoken && self.peek() == Some(state as u8) {
            return Ok(true);
        } else if has_spoken || self.cancel.is_requested() {
            self.expect_nothing()?;
        }
        Ok(false)
    }

    /// Asks the client for its streams, and calls `accept`, with those so far, until it has yielded
    /// `count` of them.
    pub fn gather_streams<T>(
        &self,
        count: u32,
        mut accept: impl FnMut(&[T]) -> Result<Option<T>, Failure>,
    ) -> Result<Vec<T>, Failure> {
        self.send(ControlState::CreateStreams)?;
        let started = Instant::now();
        let mut streams = Vec::new();
        while streams.len() < count as usize {
            self.expect_nothing()?;
            if started.elapsed() > STEP_TIMEOUT {
                return Err(Failure::Silent);
            }
            streams.extend(accept(&streams)?);
        }
        Ok(streams)
    }

    /// The failure that a state other than the expected one stands for.
    fn unexpected(&self, found: u8) -> Failure {
        self.trace.line(Trace::STATES, format_args!("received the state {}", found as i8));
        let word = || self.read().map(i32::from_be_bytes);
        let refusal = || Ok(Failure::Refused(word()?, word()?));
        match ControlState::from_repr(found as i8) {
            Some(ControlState::AccessDenied) => Failure::Busy,
            Some(ControlState::ServerTerminate | ControlState::ClientTerminate) => {
                Failure::PeerTerminated
            }
            Some(ControlState::ServerError) => refusal().unwrap_or_else(|failure| failure),
            _ => Code::State.into(),
        }
    }

    /// Tells the peer why this end gives up, as far as the protocol can.
    pub fn abort(&self, failure: &Failure, at_server: bool) {
        let error = |code: Code| {
            [&[ControlState::ServerError as u8][..], &(code as i32).to_be_bytes(), &[0; 4]].concat()
        };
        let _ = match (at_server, failure) {
            (_, Failure::Closed | Failure::PeerTerminated | Failure::Refused(..))
            | (false, Failure::Busy) => Ok(()),
            (false, _) => self.send(ControlState::ClientTerminate),
            (true, Failure::Busy) => self.send(ControlState::AccessDenied),
            (true, Failure::Refusing(code, _)) => self.write(&error(*code)),
            (true, _) => self.send(ControlState::ServerTerminate),
        };
        let _ = self.stream.shutdown(Shutdown::Write);
        // To close with bytes unread would reset the connection, perhaps before the peer has read
        // ours.
        if is_readable(&self.stream, POLL_INTERVAL) {
            let _ = (&self.stream).read(&mut [0; 8192]);
        }
    }
}
