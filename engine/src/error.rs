//! An error's class must survive DataFusion, or a lost input would fail its job.

use std::error::Error;

use batchctl_functions::Raised;
pub(crate) use batchctl_job::engine::{invalid, unknown};
use batchctl_runtime::{ErrorClass, Failure};
use datafusion::error::DataFusionError;

pub(crate) fn to_datafusion(failure: impl Into<Failure>) -> DataFusionError {
    DataFusionError::External(Box::new(failure.into()))
}

/// The failure inside `error`, or else `error` as one of class `otherwise`.
pub fn to_failure(error: &DataFusionError, otherwise: ErrorClass) -> Failure {
    if let Some(failure) = cause::<Failure>(error) {
        return failure.clone();
    } else if let Some(raised) = Raised::within(error) {
        return otherwise.because(raised).with_condition(raised.condition.code());
    } else if let Some(failure) =
        cause(error).map(Failure::of_storage).filter(|it| it.class == ErrorClass::User)
    {
        return failure;
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(message) => ErrorClass::OutOfMemory.because(message),
        root if cause::<std::io::Error>(error).is_some()
            || cause::<datafusion::object_store::Error>(error).is_some() =>
        {
            ErrorClass::Transient.because(root.strip_backtrace())
        }
        DataFusionError::Plan(message) | DataFusionError::Execution(message) => {
            otherwise.because(message)
        }
        DataFusionError::SchemaError(error, _) => otherwise.because(error),
        DataFusionError::ArrowError(error, _) => otherwise.because(error),
        root => otherwise.because(root.strip_backtrace()),
    }
}

/// An error that arises while a job is planned is the job's own, unless it says otherwise.
pub fn planning_failure(error: DataFusionError) -> Failure {
    to_failure(&error, ErrorClass::Invalid)
}

pub(crate) fn cause<T: Error + 'static>(error: &DataFusionError) -> Option<&T> {
    let mut chain = std::iter::successors(Some(error as &(dyn Error + 'static)), |e| (*e).source());
    chain.find_map(|error| error.downcast_ref())
}
