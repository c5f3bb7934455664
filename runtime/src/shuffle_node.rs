//! A shuffle node's place in the cluster.

use std::time::Duration;

use actix::Addr;
use batchctl_bus::{AttemptId, Bus, JobId, NodeId, Subject};
use batchctl_shuffle_service::protocol::Control;
use batchctl_shuffle_service::{ShuffleServer, Usage, UsageQuery};

use crate::Identity;
use crate::heartbeat::{Member, beat};
use crate::protocol::Holding;

/// The server may be busy writing a segment, which must not hold up a heartbeat.
const USAGE_TIMEOUT: Duration = Duration::from_millis(200);

/// Keeps `server`, which runs on another arbiter, in the cluster. Returns why it must exit.
pub async fn run_shuffle_node(
    control: Bus,
    identity: Identity,
    server: Addr<ShuffleServer>,
    data_server: Option<String>,
) -> String {
    let node = ShuffleNode {
        control: control.clone(),
        id: identity.node.clone(),
        server,
        data_server,
        usage: Usage::default(),
    };
    beat(&control, identity, node).await
}

struct ShuffleNode {
    control: Bus,
    id: NodeId,
    server: Addr<ShuffleServer>,
    data_server: Option<String>,
    usage: Usage,
}

impl Member for ShuffleNode {
    async fn holding(&mut self) -> Result<Holding, String> {
        if let Ok(answer) = tokio::time::timeout(USAGE_TIMEOUT, self.server.send(UsageQuery)).await
        {
            self.usage = answer.map_err(|_| "the shuffle server has stopped")?;
        }
        Ok(Holding::Shuffle { data_server: self.data_server.clone(), usage: self.usage.clone() })
    }

    async fn welcomed(&mut self, _: Holding, _: Vec<AttemptId>, forget: Vec<JobId>) {
        for job in forget {
            // If this is lost, the next heartbeat lists the job again.
            self.control
                .publish(&Subject::shuffle_control(&self.id), &Control::DropJob(job))
                .await
                .ok();
        }
    }
}
