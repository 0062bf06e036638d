//! Why a test ended early, in iperf3's numbers and words.

use std::{fmt, io};

use crate::sys::CallError;
use results::error::Error;

/// The numbers that follow the state `SERVER_ERROR`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Code(pub i32);

impl Code {
    pub const DURATION: Self = Self(5);
    pub const STREAMS: Self = Self(6);
    pub const BLOCK_SIZE: Self = Self(7);
    pub const OMIT: Self = Self(12);
    pub const UNIMPLEMENTED: Self = Self(13);
    pub const BURST: Self = Self(15);
    pub const UDP_LENGTH: Self = Self(20);
    pub const RATE: Self = Self(27);
    pub const MAX_DURATION: Self = Self(37);
    pub const INITIALIZE: Self = Self(101);
    pub const COOKIE: Self = Self(106);
    pub const STATE: Self = Self(110);
    pub const PARAMETERS: Self = Self(114);
    pub const RESULTS: Self = Self(117);
    pub const CLIENT_TERMINATED: Self = Self(119);
    pub const IDLE: Self = Self(144);
    pub const EXPIRED: Self = Self(160);
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::DURATION => "test duration too long",
            Self::STREAMS => "number of parallel streams too large",
            Self::BLOCK_SIZE => "block size too large",
            Self::OMIT => "bogus value for --omit",
            Self::UNIMPLEMENTED => "an option you are trying to set is not implemented yet",
            Self::BURST => "invalid burst count",
            Self::UDP_LENGTH => "block size invalid (minimum = 16 bytes, maximum = 65507 bytes)",
            Self::RATE => "total required bandwidth is larger than server limit",
            Self::MAX_DURATION => {
                "client's requested duration exceeds the server's maximum permitted limit"
            }
            Self::INITIALIZE => "test initialization failed",
            Self::COOKIE => "unable to receive cookie at server",
            Self::STATE => "received an unknown control message",
            Self::PARAMETERS => "unable to receive parameters from client",
            Self::RESULTS => "unable to receive results",
            Self::CLIENT_TERMINATED => "the client has terminated",
            Self::IDLE => "idle timeout for receiving data",
            Self::EXPIRED => "server test duration expired",
            Self(number) => return write!(f, "iperf3's error number {number}"),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    Busy,
    /// What the server sent: a code and an errno.
    Refused(Code, i32),
    /// This end will not go on, with a reason that the code is too coarse for.
    Refusing(Code, Option<Error>),
    PeerTerminated,
    Closed,
    Silent,
    /// By a signal to this process.
    Interrupted,
    Local(Error),
}

impl Failure {
    /// As iperf3 prints it after its name.
    pub fn line(&self, at_server: bool) -> String {
        let prefix = if *self == Self::Interrupted { "" } else { "error - " };
        format!("{prefix}{}", self.message(at_server))
    }

    /// As iperf3's JSON has it.
    pub fn message(&self, at_server: bool) -> String {
        let (own, other) = if at_server { ("server", "client") } else { ("client", "server") };
        match self {
            Self::Interrupted => format!("interrupt - the {own} has terminated"),
            Self::Busy => "the server is busy running a test. try again later".into(),
            Self::Refused(code, errno @ 1..) => {
                format!("{code}: {}", io::Error::from_raw_os_error(*errno))
            }
            Self::Refused(code, _) | Self::Refusing(code, None) => code.to_string(),
            Self::Refusing(code, Some(why)) => format!("{code}: {why}"),
            Self::PeerTerminated => format!("the {other} has terminated"),
            Self::Closed if at_server => "the client has unexpectedly closed the connection".into(),
            Self::Closed => "control socket has closed unexpectedly".into(),
            Self::Silent => {
                format!("unable to receive control message: the {other} has gone silent")
            }
            Self::Local(error) => error.to_string(),
        }
    }
}

impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self::Refusing(code, None)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self::Local(error.into())
    }
}
