//! An error as gRPC carries it, from which a client picks its exception.

use std::collections::HashMap;

use batchctl_functions::{Condition, ExceptionClass as Class};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::error::{Error, Exception};
use crate::proto::fetch_error_details_response::Error as Details;

/// Clients take 8 KiB of headers. The message is there twice, and once it is percent-encoded.
pub(super) const MAX_MESSAGE_BYTES: usize = 1500;

/// Each is for the conditions that start so.
const SQL_STATES: &[(&str, &str)] = &[
    ("ARTIFACT_ALREADY_EXISTS", "42713"),
    ("COLUMN_ALREADY_EXISTS", "42711"),
    ("INVALID_CONF_VALUE", "22022"),
    ("INVALID_HANDLE", "HY000"),
    ("OPERATION_CANCELED", "HY008"),
    ("PARSE_SYNTAX_ERROR", "42601"),
    ("PATH_ALREADY_EXISTS", "42K04"),
    ("PATH_NOT_FOUND", "42K03"),
    ("SQL_CONF_NOT_FOUND", "42K0I"),
    ("TABLE_OR_VIEW_NOT_FOUND", "42P01"),
    ("TEMP_TABLE_OR_VIEW_ALREADY_EXISTS", "42P07"),
    ("UNABLE_TO_INFER_SCHEMA", "42KD9"),
    ("UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE", "0A000"),
];

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        status(&error, None)
    }
}

/// With an `id`, a client asks for the whole message.
pub(super) fn status(error: &Error, id: Option<String>) -> Status {
    let classes = classes(error.exception);
    let mut metadata = HashMap::from([("classes".into(), serde_json::json!(classes).to_string())]);
    metadata.extend(id.map(|id| ("errorId".into(), id)));
    if let Some(condition) = error.condition {
        metadata.insert("errorClass".into(), condition.into());
        let state = SQL_STATES.iter().find(|(start, _)| condition.starts_with(start));
        let state = state.map(|(_, state)| *state).or_else(|| Condition::sql_state_of(condition));
        metadata.extend(state.map(|state| ("sqlState".into(), state.into())));
    }
    let details = ErrorDetails::with_error_info(classes[0], "org.apache.spark", metadata);
    // A client would send the request again after some other codes.
    Status::with_error_details(Code::Internal, shortened(message(error)), details)
}

/// The answer to a client that asks for the whole message.
pub(super) fn details(error: &Error) -> Details {
    let error_type_hierarchy = classes(error.exception).iter().map(|&it| it.into()).collect();
    Details { error_type_hierarchy, message: message(error), ..Details::default() }
}

pub(super) fn message(Error { condition, message, .. }: &Error) -> String {
    condition.map_or_else(|| message.clone(), |condition| format!("[{condition}] {message}"))
}

/// The JVM's class, and then those that it extends.
fn classes(exception: Exception) -> &'static [&'static str] {
    const ANALYSIS: &str = "org.apache.spark.sql.AnalysisException";
    const ILLEGAL_ARGUMENT: &str = "java.lang.IllegalArgumentException";
    match exception {
        Exception::Analysis | Exception::Of(Class::Analysis) => &[ANALYSIS],
        Exception::Parse => &["org.apache.spark.sql.catalyst.parser.ParseException", ANALYSIS],
        Exception::IllegalArgument | Exception::Of(Class::IllegalArgument) => &[ILLEGAL_ARGUMENT],
        Exception::NoSuchElement => &["org.apache.spark.SparkNoSuchElementException"],
        Exception::Unsupported => &["java.lang.UnsupportedOperationException"],
        Exception::Python => &["org.apache.spark.api.python.PythonException"],
        Exception::Runtime | Exception::Of(Class::Spark) => &["org.apache.spark.SparkException"],
        Exception::Of(Class::Arithmetic) => &["java.lang.ArithmeticException"],
        Exception::Of(Class::ArrayIndex) => &["java.lang.ArrayIndexOutOfBoundsException"],
        Exception::Of(Class::DateTime) => &["java.time.DateTimeException"],
        Exception::Of(Class::NumberFormat) => {
            &["java.lang.NumberFormatException", ILLEGAL_ARGUMENT]
        }
        Exception::Of(Class::Runtime) => &["org.apache.spark.SparkRuntimeException"],
    }
}

/// It leaves out the middle, since a traceback ends with what matters most.
fn shortened(message: String) -> String {
    if message.len() <= MAX_MESSAGE_BYTES {
        return message;
    }
    let head = message.floor_char_boundary(MAX_MESSAGE_BYTES / 3);
    let tail = message.ceil_char_boundary(message.len() - MAX_MESSAGE_BYTES / 3 * 2);
    format!("{}\n...\n{}", &message[..head], &message[tail..])
}
