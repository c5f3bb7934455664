//! A whole cluster inside this process: the same actors, on a bus made of channels.

use std::sync::Arc;

use batchctl_runtime::Role;
use batchctl_shuffle_service::ServerOptions;

use crate::network::{Network, on_new_thread};
use crate::nodes::{self, Ended, identity};
use crate::problem::Problem;
use crate::submit::Session;
use crate::terminal::Interrupts;
use crate::{args, job};

pub async fn run(args: args::Run) -> Result<(), Problem> {
    let request = job::request(&args.job.spec()?, None)?;
    let (interrupts, scratch) = (Interrupts::catch()?, nodes::scratch()?);
    let network = Network::InProcess(Arc::default());
    let (dir, capacity) = (scratch.path().to_owned(), args.capacity.of_each(1));
    let cluster = start(network.clone(), dir, capacity).await?;
    let session = Session { client: network.client().await?, network, interrupts };
    tokio::select! {
        ended = session.run(request, &args.job) => ended,
        Ok(Err(problem)) = cluster => Err(problem),
    }
}

/// The nodes get a thread apart from the client's, which is busy while it formats a result.
async fn start(
    network: Network,
    dir: std::path::PathBuf,
    capacity: (u32, u64),
) -> Result<tokio::task::JoinHandle<Ended>, Problem> {
    on_new_thread(async move || {
        let named = |role: Role| identity(role, role.to_string().parse().ok());
        let coordinator = nodes::coordinator(&network, named(Role::Coordinator)).await?;
        let (memory_bytes, disk_bytes) = (capacity.1 / 4, u64::MAX);
        let store = ServerOptions { dir: dir.join("shuffle"), memory_bytes, disk_bytes };
        Ok(actix::spawn(async move {
            tokio::select! {
                ended = coordinator => ended,
                ended = nodes::shuffle(&network, named(Role::Shuffle), store, None) => ended,
                ended = nodes::worker(&network, named(Role::Worker), capacity, &dir) => ended,
            }
        }))
    })
    .await
}
