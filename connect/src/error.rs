//! What a client raises.

use batchctl_client::{ErrorClass, Failure, JobError};
use batchctl_functions::{Condition, ExceptionClass};
use datafusion::common::DataFusionError;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// The class of Python's exception.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exception {
    Analysis,
    Parse,
    IllegalArgument,
    NoSuchElement,
    Unsupported,
    Python,
    Runtime,
    /// That of an error in the data.
    Of(ExceptionClass),
}

#[derive(Debug, Clone)]
pub(crate) struct Error {
    pub exception: Exception,
    /// Spark's name for it, such as `PATH_NOT_FOUND`.
    pub condition: Option<&'static str>,
    pub message: String,
}

impl Exception {
    pub(crate) fn because(self, message: impl ToString) -> Error {
        Error { exception: self, condition: None, message: message.to_string() }
    }
}

impl Error {
    /// `what` is such as "streaming" or "the option lineSep".
    pub(crate) fn unsupported(what: impl std::fmt::Display) -> Self {
        Exception::Unsupported.because(format!("{what} is not supported"))
    }

    pub(crate) fn cancelled() -> Self {
        Exception::Runtime
            .because("the operation was cancelled")
            .with_condition("OPERATION_CANCELED")
    }

    pub(crate) fn with_condition(self, condition: &'static str) -> Self {
        Self { condition: Some(condition), ..self }
    }
}

/// A field that the protocol says must be there.
pub(crate) fn required<'a, T>(field: &'a Option<T>, name: &str) -> Result<&'a T> {
    field
        .as_ref()
        .ok_or_else(|| Exception::IllegalArgument.because(format!("the request has no {name}")))
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        if let Some(condition) = failure.condition.as_deref().and_then(Condition::from_code) {
            let (class, name) = condition.in_spark();
            let exception = match class {
                ExceptionClass::Analysis => Exception::Analysis,
                _ => Exception::Of(class),
            };
            return exception.because(failure.message).with_condition(name);
        }
        let exception = match failure.class {
            ErrorClass::Invalid => Exception::Analysis,
            ErrorClass::Operator => Exception::Python,
            ErrorClass::Cancelled => {
                let error = Exception::Runtime.because(failure.message);
                return error.with_condition("OPERATION_CANCELED");
            }
            _ => Exception::Runtime,
        };
        exception.because(failure.message)
    }
}

impl From<JobError> for Error {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Failed(failure) => failure.into(),
            other => Exception::Runtime.because(other),
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        batchctl_engine::planning_failure(error).into()
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Exception::Runtime.because(error)
    }
}
