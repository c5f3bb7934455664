//! What can go wrong with a job.

use batchctl_client::{ErrorClass, Failure, JobError};

/// Why a job was not built, not submitted or did not succeed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job itself is wrong: a key, a name, a path or its SQL.
    #[error("{0}")]
    Invalid(String),
    /// The cluster could not be reached, and nothing was submitted.
    #[error("{0}")]
    Unreachable(String),
    /// The job failed, or was cancelled.
    #[error("{0}")]
    Failed(String),
    /// The job was submitted, and may yet succeed.
    #[error("{0}")]
    UnknownOutcome(String),
}

impl From<Failure> for Error {
    fn from(Failure { class, message, .. }: Failure) -> Self {
        if class == ErrorClass::Invalid { Self::Invalid(message) } else { Self::Failed(message) }
    }
}

impl From<JobError> for Error {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Upload(_) => Self::Unreachable(error.to_string()),
            JobError::Refused(reason) => Self::Invalid(reason),
            JobError::UnknownOutcome { .. } => Self::UnknownOutcome(error.to_string()),
            JobError::Failed(failure) => failure.into(),
        }
    }
}

pub fn invalid(message: impl ToString) -> Failure {
    ErrorClass::Invalid.because(message)
}

/// Says that `name` is none of `known`, and which was probably meant.
pub fn unknown(what: &str, name: &str, known: &[impl AsRef<str>]) -> String {
    let known: Vec<_> = known.iter().map(AsRef::as_ref).collect();
    let likeness = |other: &&str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        Some(nearest) if likeness(nearest) > 0.8 => {
            format!("unknown {what} `{name}`; did you mean `{nearest}`?")
        }
        Some(_) => format!("unknown {what} `{name}`; the choices are {}", known.join(", ")),
        None => format!("unknown {what} `{name}`; there is none"),
    }
}
