//! The one error type: what went wrong, and what to do about it.

use std::fmt;

/// The exit status for an error that [`Error::is_usage`].
pub const BAD_USAGE: u8 = 2;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub cause: String,
    pub remedy: Option<String>,
    /// The command line alone is at fault, whatever the machine.
    pub is_usage: bool,
}

impl Error {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: None, is_usage: false }
    }

    pub fn usage(cause: impl Into<String>) -> Self {
        Self { is_usage: true, ..Self::new(cause) }
    }

    #[must_use]
    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedy {
            Some(remedy) => write!(f, "{}; {remedy}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for Error {}

/// Names the step that failed, in front of the lower layer's own words.
pub trait Context<T> {
    fn context(self, step: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn context(self, step: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Error::new(format!("{step}: {error}")))
    }
}
