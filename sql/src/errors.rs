//! An error's class must survive DataFusion, or a lost input would fail its job.

use std::error::Error;

pub(crate) use batchctl_job::engine::{invalid, unknown};
use batchctl_runtime::{ErrorClass, Failure};
use datafusion::error::DataFusionError;

const TEXT_ADVICE: &str = "Utf8View is text, as a column of a text file is if it is empty or one value is no number; cast it, or give its type in the source's `schema`, to have that value named";
const SPARK_ADVICE: &str = "For what replaces Spark's SQL, see docs/sql.md";

/// How DataFusion names what holds memory, how we do, and the way out.
const HOLDERS: [(&str, &str, &str); 7] = [
    ("Window", "a window", ", or the window a finer PARTITION BY"),
    (
        "HashJoin",
        "a hash join",
        ", or let it spill: write NOT IN as NOT EXISTS, and cast float or nested keys",
    ),
    ("CrossJoin", "a cross join", ", or give the join a condition"),
    ("Join", "a join", ""),
    ("Agg", "an aggregate", ", or collect fewer values in one group"),
    ("TopK", "ORDER BY with a LIMIT", ", or lower the limit"),
    ("Sort", "a sort", ""),
];

pub(crate) fn wrap(failure: impl Into<Failure>) -> DataFusionError {
    DataFusionError::External(Box::new(failure.into()))
}

/// The failure inside `error`, or else `error` as one of class `otherwise`.
pub(crate) fn unwrap(error: &DataFusionError, otherwise: ErrorClass) -> Failure {
    if let Some(failure) = cause::<Failure>(error) {
        return failure.clone();
    } else if let Some(failure) =
        cause(error).map(Failure::of_storage).filter(|it| it.class == ErrorClass::User)
    {
        return failure;
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(message) => {
            let known = HOLDERS.into_iter().find(|(consumer, ..)| message.contains(consumer));
            let (_, holder, advice) = known.unwrap_or(("", "a task", ""));
            ErrorClass::OutOfMemory.because(format!(
                "{holder} ran out of memory, even alone on its worker; give workers more --memory{advice} ({message})"
            ))
        }
        root if cause::<std::io::Error>(error).is_some()
            || cause::<datafusion::object_store::Error>(error).is_some() =>
        {
            ErrorClass::Transient.because(root.strip_backtrace())
        }
        DataFusionError::Plan(message)
            if message.contains("coerce") && message.contains("Utf8View") =>
        {
            otherwise.because(format!("{message}; {TEXT_ADVICE}"))
        }
        DataFusionError::Plan(message) if message.starts_with("Invalid function") => {
            otherwise.because(format!("{message} {SPARK_ADVICE}"))
        }
        // What follows the node's name is a dump of its syntax tree.
        DataFusionError::NotImplemented(message) if message.starts_with("Unsupported ast node") => {
            let node = message.split(['{', '(']).next().and_then(|it| it.split_whitespace().last());
            let node = node.unwrap_or_default().to_uppercase();
            otherwise.because(format!("{node} is not supported. {SPARK_ADVICE}"))
        }
        DataFusionError::Plan(message) | DataFusionError::Execution(message) => {
            otherwise.because(message)
        }
        DataFusionError::SchemaError(error, _) => otherwise.because(error),
        DataFusionError::ArrowError(error, _) => otherwise.because(error),
        DataFusionError::SQL(error, _) => otherwise.because(error),
        root => otherwise.because(root.strip_backtrace()),
    }
}

pub(crate) fn cause<T: Error + 'static>(error: &DataFusionError) -> Option<&T> {
    let mut chain = std::iter::successors(Some(error as &(dyn Error + 'static)), |e| (*e).source());
    chain.find_map(|error| error.downcast_ref())
}
