//! What nodes say to the coordinator, and the coordinator to workers.

use std::time::Duration;

use batchctl_bus::{AttemptId, JobId, NodeId, NodeName, ShuffleId, StageId, message};
pub(crate) use batchctl_client::JobRequest;
pub(crate) use batchctl_client::protocol::{FromClient, JobResult, ToClient};
use batchctl_shuffle_service::Usage;
use batchctl_shuffle_service::protocol::{Accepted, Home, Location};
use bytes::Bytes;
use rkyv::{Archive, Deserialize, Serialize};

use crate::{Capabilities, Failure, Identity, MemoryRetryMode, StageOutput, TaskOutput};

/// The most slots that one worker may have.
pub const MAX_SLOTS: u32 = 1024;

#[derive(Archive, Serialize, Deserialize, Debug)]
pub(crate) enum FromNode {
    Heartbeat(Heartbeat),
    Report(Report),
    Describe(Lookup),
    /// The node is exiting. Not answered.
    Left(NodeId),
    /// From a coordinator that does not lead. Not answered.
    StandingBy(Identity),
    /// The leader of this epoch sends this to itself, to check that the bus works.
    Echo(u64),
    /// From `batchctl drain`. It uses the nodes' subject so that users who may only submit jobs
    /// cannot send it.
    Drain(NodeName),
}
message!(20: FromNode => ToNode);

/// Something that an attempt needs, and that is too large for its assignment.
#[derive(Archive, Serialize, Deserialize, Debug)]
pub(crate) enum Lookup {
    /// The stage's plan and inputs.
    Stage(StageVersion),
    Payload(AttemptId),
}

#[derive(Archive, Serialize, Deserialize, Debug, PartialEq)]
pub(crate) enum ToNode {
    HeartbeatReply(HeartbeatReply),
    /// The node cannot be part of this cluster, and should exit.
    Rejected(String),
    /// `None` if the job or one of those inputs is gone.
    Stage(Option<StageDescription>),
    /// `None` if the attempt is no longer wanted.
    Payload(Option<Bytes>),
    /// The coordinator has received the report.
    Noted,
    Draining,
}
message!(21: ToNode);

#[derive(Archive, Serialize, Deserialize, Debug, Clone, PartialEq)]
pub(crate) struct HeartbeatReply {
    pub epoch: u64,
    /// The attempts and jobs that the node listed and the coordinator no longer needs.
    pub stop: Vec<AttemptId>,
    pub forget: Vec<JobId>,
    /// Someone has asked for the node to be drained.
    pub drain: bool,
    /// It has drained, and may exit.
    pub may_exit: bool,
}

/// Lists everything that a node holds, so that the next heartbeat makes up for any lost message. It
/// has only ids, so its size is bounded by the numbers of slots and of unfinished jobs.
#[derive(Archive, Serialize, Deserialize, Debug, Clone)]
pub(crate) struct Heartbeat {
    pub identity: Identity,
    pub inventory: NodeInventory,
    pub draining: bool,
}

#[derive(Archive, Serialize, Deserialize, Debug, Clone)]
pub(crate) enum NodeInventory {
    Worker {
        slots: u32,
        task_memory: u64,
        capabilities: Capabilities,
        fingerprint: String,
        running: Vec<AttemptId>,
        /// These have ended, and their reports are on their way.
        reporting: Vec<AttemptId>,
        jobs: Vec<JobId>,
    },
    Shuffle {
        data_server: Option<String>,
        usage: Usage,
    },
}

impl NodeInventory {
    /// Whether the node could exit without any work being lost.
    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Worker { running, .. } => running.is_empty(),
            Self::Shuffle { usage, .. } => usage.jobs.is_empty(),
        }
    }
}

#[derive(Archive, Serialize, Deserialize, Debug, Clone)]
pub(crate) struct Report {
    pub attempt: AttemptId,
    pub outcome: Result<TaskOutput, Failure>,
    pub log: Vec<String>,
}

/// A stage, and the seal of each of its inputs.
#[derive(Archive, Serialize, Deserialize, Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct StageVersion {
    /// Each leader numbers its seals from the start again.
    pub epoch: u64,
    pub job: JobId,
    pub stage: StageId,
    pub seals: Vec<u64>,
}

#[derive(Archive, Serialize, Deserialize, Debug, Clone, PartialEq)]
pub(crate) struct StageDescription {
    pub plan: Bytes,
    pub inputs: Vec<std::sync::Arc<Location>>,
    pub output: StageOutput,
}

/// Not answered, because a worker's heartbeats show whether it received the order.
#[derive(Archive, Serialize, Deserialize, Debug, Clone, PartialEq)]
pub(crate) enum Order {
    Run(Assignment),
    Stop(AttemptId),
    /// As `Run`, with what the worker would otherwise have to look up.
    RunFirst(Assignment, StageDescription),
}
message!(22: Order);

#[derive(Archive, Serialize, Deserialize, Debug, Clone, PartialEq)]
pub(crate) struct Assignment {
    pub attempt: AttemptId,
    pub stage: StageVersion,
    pub task: u32,
    pub memory_mode: MemoryRetryMode,
    pub stall_timeout: Duration,
    /// `None` if it is so large that the worker must fetch it. An order must fit in one message.
    pub payload: Option<Bytes>,
    /// `None` for a stage that writes no shuffle.
    pub home: Option<Home>,
}

/// Tells a draining shuffle node to copy these outputs to another.
#[derive(Archive, Serialize, Deserialize, Debug, Clone, PartialEq)]
pub(crate) struct HandOver {
    pub epoch: u64,
    pub shuffle: ShuffleId,
    pub partitions: u32,
    pub accepted: Vec<Accepted>,
    pub to: Home,
}
message!(25: HandOver => HandedOver);

/// The attempts whose outputs were copied completely.
#[derive(Archive, Serialize, Deserialize, Debug)]
pub(crate) struct HandedOver(pub Vec<AttemptId>);
message!(26: HandedOver);
