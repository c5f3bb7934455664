//! How a worker or a shuffle node joins a cluster and stays in it.

use std::time::Duration;

use batchctl_bus::{AttemptId, Bus, BusError, JobId, NodeId, Subject};

use crate::protocol::{FromNode, Heartbeat, Holding, ToNode};

pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// A node that has not joined yet asks often, so that a cluster is ready quickly.
const JOIN_INTERVAL: Duration = Duration::from_millis(50);

/// Which process a node is.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize, Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub node: NodeId,
    /// Workers push to a shuffle node of their own host if there is one.
    pub host: String,
    pub pid: u32,
}

/// A node's side of a heartbeat.
pub(crate) trait Member {
    async fn holding(&mut self) -> Result<Holding, String>;

    /// The coordinator has taken in `sent`.
    async fn welcomed(&mut self, sent: Holding, stop: Vec<AttemptId>, forget: Vec<JobId>);
}

/// Beats until the node must exit, and gives the reason. A missing coordinator is waited for.
pub(crate) async fn beat(bus: &Bus, identity: Identity, mut member: impl Member) -> String {
    let mut joined = false;
    loop {
        let holding = match member.holding().await {
            Ok(holding) => holding,
            Err(reason) => return reason,
        };
        let heartbeat =
            FromNode::Heartbeat(Heartbeat { identity: identity.clone(), holding: holding.clone() });
        match bus.request(&Subject::nodes(), &heartbeat, ANSWER_TIMEOUT).await {
            Ok(ToNode::Welcome { stop, forget }) => {
                if !std::mem::replace(&mut joined, true) {
                    tracing::info!(node = %identity.node, "joined the cluster");
                }
                member.welcomed(holding, stop, forget).await;
            }
            Ok(ToNode::Rejected(reason)) => {
                return format!("the coordinator refused this node: {reason}");
            }
            Err(error @ BusError::Version(_)) => return error.to_string(),
            silence => {
                if std::mem::take(&mut joined) {
                    tracing::warn!(answer = ?silence, "the coordinator does not answer; still trying");
                }
            }
        }
        tokio::time::sleep(if joined { HEARTBEAT_INTERVAL } else { JOIN_INTERVAL }).await;
    }
}
