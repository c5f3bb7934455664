//! Why a command did not succeed, and the exit code that says so.

use std::io::{self, Write};
use std::process::ExitCode;

use batchctl_client::{ErrorClass, Failure, JobError};

#[derive(Debug)]
pub struct CommandError {
    code: u8,
    pub message: String,
}

impl CommandError {
    const CANCELLED: u8 = 130;

    fn new(code: u8, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn failed(message: impl ToString) -> Self {
        Self::new(1, message)
    }

    pub fn usage(message: impl ToString) -> Self {
        Self::new(2, message)
    }

    /// Nothing was submitted.
    pub fn unreachable(message: impl ToString) -> Self {
        Self::new(3, message)
    }

    /// Something was submitted, and may yet succeed.
    pub fn unknown_outcome(message: impl ToString) -> Self {
        Self::new(4, message)
    }

    pub fn cancelled(message: impl ToString) -> Self {
        Self::new(Self::CANCELLED, message)
    }

    /// For a program that has already said why it failed.
    pub fn exited(code: u8) -> Self {
        Self::new(code, "")
    }

    pub fn is_cancellation(&self) -> bool {
        self.code == Self::CANCELLED
    }

    pub fn with_line(self, line: impl std::fmt::Display) -> Self {
        Self::new(self.code, format!("{}\n{line}", self.message))
    }

    pub fn report(self) -> ExitCode {
        let prefix = if self.code == Self::CANCELLED { "" } else { "error: " };
        if !self.message.is_empty() {
            writeln!(io::stderr(), "{prefix}{}", self.message).ok();
        }
        ExitCode::from(self.code)
    }
}

impl From<Failure> for CommandError {
    fn from(failure: Failure) -> Self {
        match failure.class {
            ErrorClass::Invalid => Self::usage(failure),
            ErrorClass::Cancelled => Self::cancelled(failure),
            _ => Self::failed(failure),
        }
    }
}

impl From<JobError> for CommandError {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Upload(_) => Self::unreachable(error),
            JobError::Refused(reason) => Self::usage(reason),
            JobError::UnknownOutcome { .. } => Self::unknown_outcome(error),
            JobError::Failed(failure) => failure.into(),
        }
    }
}
