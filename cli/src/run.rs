//! A whole cluster inside this process: the same actors, on a bus made of channels.

use std::sync::Arc;

use batchctl_bus::Shelf;
use batchctl_runtime::{Departure, Role, start_coordinator};
use batchctl_shuffle_service::ServerOptions;

use crate::args;
use crate::network::{Network, on_new_thread};
use crate::nodes::{self, identity};
use crate::problem::Problem;
use crate::submit::Session;
use crate::terminal::Interrupts;

pub async fn run(args: args::Run) -> Result<(), Problem> {
    let spec = args.job.spec()?;
    // The one worker stands for every kind.
    let labels = spec.operators().flat_map(|step| step.requires.clone()).collect();
    let (request, offer) = (spec.request(None)?, (labels, Some(Shelf::InProcess(spec.bundles()))));
    let (interrupts, scratch) = (Interrupts::catch()?, nodes::scratch()?);
    let network = Network::InProcess(Arc::default());
    let (dir, capacity) = (scratch.path().to_owned(), args.capacity.of_each(1));
    let cluster = start(network.clone(), dir, capacity, offer).await?;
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
    offer: (Vec<String>, Option<Shelf>),
) -> Result<tokio::task::JoinHandle<Result<(), Problem>>, Problem> {
    on_new_thread(async move || {
        let named = |role: Role| identity(role, role.to_string().parse().ok());
        let (bus, options) = (network.connect("coordinator").await?, nodes::coordinator_options(named(Role::Coordinator)));
        let coordinator = start_coordinator(bus, options).await.map_err(Problem::failed)?;
        let (memory_bytes, disk_bytes) = (capacity.1 / 4, u64::MAX);
        let store = ServerOptions { dir: dir.join("shuffle"), memory_bytes, disk_bytes };
        Ok(actix::spawn(async move {
            tokio::select! {
                () = coordinator => Err(Problem::failed("the coordinator has stopped")),
                ended = nodes::shuffle(&network, named(Role::Shuffle), store, None, Departure::default()) => ended,
                ended = nodes::worker(&network, named(Role::Worker), capacity, offer, &dir, Departure::default()) => ended,
            }
        }))
    })
    .await
}
