//! Errors, classified by what should be done about them.

use batchctl_bus::{AttemptId, NodeId, StageId};
use batchctl_shuffle_service::{OverQuota, ShuffleError};
use rkyv::{Archive, Deserialize, Serialize};

/// What the scheduler does about an error.
#[derive(Archive, Serialize, Deserialize, Debug, Clone, PartialEq, Eq)]
pub enum ErrorClass {
    /// The job itself is wrong: its SQL, a name or a path. Fails at once.
    Invalid,
    /// The job met data that it cannot handle. Fails at once.
    User,
    /// Might not happen again. Retried a few times.
    Transient,
    /// A user's operator failed. Retried as often, but its worker is not blamed.
    Operator,
    /// These outputs are recomputed, and the task runs again without using up a retry.
    LostInput {
        stage: StageId,
        home: NodeId,
        attempts: Vec<AttemptId>,
    },
    /// A worker, a home or a message to one of them is gone. Does not use up a retry.
    LostNode,
    /// The attempt moves to another home, or runs again once space is freed.
    HomeFull,
    /// The task runs again, with a plan that needs less memory or with more memory.
    OutOfMemory,
    /// The attempt made no progress. Retried a few times, on other workers where there are any.
    Stalled,
    Cancelled,
    /// The job has passed its timeout or its budget.
    OverLimit,
}

impl ErrorClass {
    /// The name in JSON.
    fn name(&self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::User => "user",
            Self::Transient => "transient",
            Self::Operator => "operator",
            Self::LostInput { .. } => "lost_input",
            Self::LostNode => "lost_node",
            Self::HomeFull => "shuffle_full",
            Self::OutOfMemory => "out_of_memory",
            Self::Stalled => "stalled",
            Self::Cancelled => "cancelled",
            Self::OverLimit => "over_limit",
        }
    }

    pub fn because(self, message: impl ToString) -> Failure {
        Failure { class: self, message: message.to_string(), condition: None }
    }
}

impl serde::Serialize for ErrorClass {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Only the errors that ended jobs are stored, and which input was lost no longer matters.
impl<'de> serde::Deserialize<'de> for ErrorClass {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = <String as serde::Deserialize>::deserialize(deserializer)?;
        let plain = [
            Self::Invalid,
            Self::User,
            Self::Transient,
            Self::Operator,
            Self::HomeFull,
            Self::OutOfMemory,
            Self::Stalled,
            Self::Cancelled,
            Self::OverLimit,
        ];
        Ok(plain.into_iter().find(|class| class.name() == name).unwrap_or(Self::LostNode))
    }
}

/// An error that keeps its class across the bus.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[derive(serde::Deserialize, Archive, Serialize, Deserialize, serde::Serialize)]
#[error("{message}")]
pub struct Failure {
    pub class: ErrorClass,
    pub message: String,
    /// The engine's code for this kind of error, from which a PySpark program's exception is chosen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<Box<str>>,
}

impl Failure {
    /// An error may quote a value of any size, and is kept in its job's status.
    const MAX_MESSAGE_BYTES: usize = 8 << 10;

    /// An I/O error is retried, unless it is a spill quota that would be exceeded again.
    pub fn of_storage(error: &std::io::Error) -> Self {
        let is_over_quota = error.get_ref().is_some_and(|cause| cause.is::<OverQuota>());
        if is_over_quota { ErrorClass::User } else { ErrorClass::Transient }.because(error)
    }

    /// Prefixes the message with where the error happened.
    pub fn context(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub fn with_condition(self, code: &str) -> Self {
        Self { condition: Some(code.into()), ..self }
    }

    /// Truncates a message that is too long to keep.
    pub fn shortened(mut self) -> Self {
        if self.message.len() > Self::MAX_MESSAGE_BYTES {
            self.message.truncate(self.message.floor_char_boundary(Self::MAX_MESSAGE_BYTES));
            self.message.push('…');
        }
        self
    }
}

impl From<ShuffleError> for Failure {
    fn from(error: ShuffleError) -> Self {
        let class = match &error {
            ShuffleError::LostInput { stage, home, attempts, cause } => {
                let (stage, home, attempts) = (*stage, home.clone(), attempts.clone());
                return ErrorClass::LostInput { stage, home, attempts }.because(cause);
            }
            ShuffleError::HomeLost { .. } => ErrorClass::LostNode,
            ShuffleError::HomeFull { .. } => ErrorClass::HomeFull,
            ShuffleError::Spill(error) => {
                return Self::of_storage(error).context("cannot use a spill file");
            }
            ShuffleError::RowTooLarge(_) | ShuffleError::Arrow(_) => ErrorClass::User,
        };
        class.because(error)
    }
}
