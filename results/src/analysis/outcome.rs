//! How a workload fares in a regression check.

use super::comparison::Verdict;
use crate::record::Status;

/// From the worst to the best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Slower,
    /// The last result is far worse than every earlier one, and the next will tell.
    Suspect,
    /// The base has it, and the new side has no complete run of it.
    Missing,
    Failed,
    /// `auto` got a slower engine than in the base.
    #[strum(to_string = "fell back")]
    FellBack,
    Inconclusive,
    Faster,
    Unchanged,
    /// There is nothing to compare it with.
    New,
    /// It is missing, and the user said that it may be.
    Removed,
}

impl Outcome {
    pub fn is_in_doubt(self) -> bool {
        matches!(
            self,
            Self::Suspect | Self::Missing | Self::Failed | Self::FellBack | Self::Inconclusive
        )
    }

    pub fn is_regression(self) -> bool {
        matches!(self, Self::Slower | Self::Suspect | Self::Missing | Self::Failed | Self::FellBack)
    }

    /// Of a run that has no figure. `None` if it could not run on this system at all.
    pub fn without_figure(status: &Status) -> Option<Self> {
        match status {
            Status::Unavailable => None,
            Status::Complete => Some(Self::Inconclusive),
            _ => Some(Self::Failed),
        }
    }

    /// Of a workload whose request ran with other engines or workers.
    pub fn of_substitution(is_fallback: bool) -> Self {
        if is_fallback { Self::FellBack } else { Self::Inconclusive }
    }
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Slower => Self::Slower,
            Verdict::Faster => Self::Faster,
            Verdict::Unchanged => Self::Unchanged,
            Verdict::Inconclusive => Self::Inconclusive,
        }
    }
}
