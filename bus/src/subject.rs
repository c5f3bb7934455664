//! Every subject in use. Only generated ids become tokens, never users' text.

use std::fmt;

use uuid::Uuid;

use crate::NodeId;

/// The second token is the cluster's name.
const PREFIX: &str = "batchctl.default";

/// An address on the bus.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Subject(pub(crate) String);

impl Subject {
    /// Where clients submit and watch jobs.
    pub fn clients() -> Self {
        Self(format!("{PREFIX}.coordinator.clients"))
    }

    /// Where nodes send heartbeats and reports.
    pub fn nodes() -> Self {
        Self(format!("{PREFIX}.coordinator.nodes"))
    }

    /// Where a worker takes orders, and a shuffle node the order to hand over what it holds.
    pub fn worker(node: &NodeId) -> Self {
        Self(format!("{PREFIX}.worker.{}", node.incarnation.simple()))
    }

    /// Where a shuffle node takes orders: open, seal and drop.
    pub fn shuffle_control(node: &NodeId) -> Self {
        Self(format!("{PREFIX}.shuffle.{}.control", node.incarnation.simple()))
    }

    /// Where a shuffle node takes pushes and fetches.
    pub fn shuffle_data(node: &NodeId) -> Self {
        Self(format!("{PREFIX}.shuffle.{}.data", node.incarnation.simple()))
    }

    /// One reply's address in a client's inbox, or with `*` all of them.
    pub(crate) fn inbox(client: Uuid, last: impl fmt::Display) -> Self {
        Self(format!("{PREFIX}.inbox.{}.{last}", client.simple()))
    }

    /// Everything before the last token, and the last token.
    pub(crate) fn split_last(&self) -> (&str, &str) {
        self.0.rsplit_once('.').unwrap_or(("", &self.0))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
