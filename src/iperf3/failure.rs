//! Why a test ended early, in iperf3's numbers and words.

use std::io;

use crate::sys::CallError;
use results::error::Error;

/// The numbers that follow the state `SERVER_ERROR`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[repr(i32)]
pub enum Code {
    #[strum(to_string = "test duration too long")]
    Duration = 5,
    #[strum(to_string = "number of parallel streams too large")]
    Streams = 6,
    #[strum(to_string = "block size too large")]
    BlockSize = 7,
    #[strum(to_string = "bogus value for --omit")]
    Omit = 12,
    #[strum(to_string = "an option you are trying to set is not implemented yet")]
    Unimplemented = 13,
    #[strum(to_string = "invalid burst count")]
    Burst = 15,
    #[strum(to_string = "block size invalid (minimum = 16 bytes, maximum = 65507 bytes)")]
    UdpLength = 20,
    #[strum(to_string = "total required bandwidth is larger than server limit")]
    Rate = 27,
    #[strum(to_string = "client's requested duration exceeds the server's maximum permitted limit")]
    MaxDuration = 37,
    #[strum(to_string = "test initialization failed")]
    Initialize = 101,
    #[strum(to_string = "unable to receive cookie at server")]
    Cookie = 106,
    #[strum(to_string = "received an unknown control message")]
    State = 110,
    #[strum(to_string = "unable to receive parameters from client")]
    Parameters = 114,
    #[strum(to_string = "unable to receive results")]
    Results = 117,
    #[strum(to_string = "the client has terminated")]
    ClientTerminated = 119,
    #[strum(to_string = "idle timeout for receiving data")]
    Idle = 144,
    #[strum(to_string = "server test duration expired")]
    Expired = 160,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    Busy,
    /// What the server sent: a [`Code`]'s number and an errno.
    Refused(i32, i32),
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
        let words = |&number: &i32| match Code::from_repr(number) {
            Some(code) => code.to_string(),
            None => format!("iperf3's error number {number}"),
        };
        match self {
            Self::Interrupted => format!("interrupt - the {own} has terminated"),
            Self::Busy => "the server is busy running a test. try again later".into(),
            Self::Refused(code, errno @ 1..) => {
                format!("{}: {}", words(code), io::Error::from_raw_os_error(*errno))
            }
            Self::Refused(code, _) => words(code),
            Self::Refusing(code, None) => code.to_string(),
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
