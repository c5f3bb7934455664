use std::time::Duration;

use crate::Subject;

/// Why a message was not sent, answered or understood.
#[derive(Debug, Clone, thiserror::Error)]
pub enum BusError {
    #[error("cannot reach the NATS server: {0}")]
    Connect(String),
    #[error("cannot log in to the NATS server: {0}")]
    Login(String),
    #[error("this NATS user is not allowed that: {0}")]
    Denied(String),
    #[error("the bus refused a message: {0}")]
    Send(String),
    /// Nobody is known to listen. The request was not delivered, but its node may be alive.
    #[error("nobody listens on {0}")]
    NoResponders(Subject),
    /// The request may or may not have been handled.
    #[error("no answer on {0} within {1:?}")]
    Timeout(Subject, Duration),
    #[error("a message of {0} bytes is over the limit of {limit} bytes", limit = crate::MAX_MESSAGE_BYTES)]
    TooLarge(usize),
    #[error(
        "the other side speaks protocol version {0} and this build version {ours}; use one batchctl build throughout",
        ours = crate::PROTOCOL_VERSION
    )]
    Version(u16),
    #[error("malformed message: {0}")]
    Malformed(String),
}

impl BusError {
    /// Whether sending the same message again could succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::NoResponders(_) | Self::Timeout(..) | Self::Send(_))
    }
}
