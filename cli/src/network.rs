//! Reaching the bus, and giving work a thread of its own.

use std::sync::Arc;

use actix::Arbiter;
use batchctl_bus::{Bus, BusError, Ledger, MemoryTransport, NatsTransport};
use batchctl_runtime::{Client, ClientError, DataPlane};

use crate::problem::Problem;

#[derive(Clone)]
pub enum Network {
    Nats(String),
    InProcess(Arc<MemoryTransport>),
}

impl Network {
    /// A new connection, whose I/O runs on the current thread.
    pub async fn connect(&self, purpose: &str) -> Result<Bus, Problem> {
        let connect = async {
            match self {
                Self::InProcess(transport) => Bus::new(transport.clone()).await,
                Self::Nats(url) => {
                    let name = format!("batchctl {purpose}");
                    Bus::new(Arc::new(NatsTransport::connect(url, &name).await?)).await
                }
            }
        };
        connect.await.map_err(|error| self.unreachable(error))
    }

    /// As [`Network::connect`], for a coordinator.
    pub async fn connect_with_ledger(url: String) -> Result<(Bus, Ledger), Problem> {
        let connect = async {
            let transport = NatsTransport::connect(&url, "batchctl coordinator").await?;
            let ledger = Ledger::new(&transport);
            Ok::<_, BusError>((Bus::new(Arc::new(transport)).await?, ledger))
        };
        connect.await.map_err(|error| Self::Nats(url).unreachable(error))
    }

    pub async fn client(&self) -> Result<Client, Problem> {
        Ok(Client::new(self.connect("client").await?))
    }

    /// Blocks never queue in front of a heartbeat: they have their own connection and thread.
    pub async fn data_plane(&self) -> Result<DataPlane, Problem> {
        let network = self.clone();
        on_new_thread(async move || Ok(DataPlane::new(network.connect("data").await?))).await
    }

    pub fn unreachable(&self, error: impl Into<ClientError>) -> Problem {
        let server = match self {
            // What comes before an `@` is a password.
            Self::Nats(url) => url.rsplit('@').next().unwrap_or_default(),
            Self::InProcess(_) => "this process",
        };
        Problem::unreachable(match error.into() {
            ClientError::Bus(BusError::Connect(cause)) if cause.contains("authorization") => {
                format!("{server} wants other credentials; give them as nats://USER:PASSWORD@HOST")
            }
            ClientError::Bus(BusError::Connect(cause)) => format!(
                "no cluster at {server}: {cause}; give its --server, start one with `batchctl cluster up`, or use `batchctl run`"
            ),
            ClientError::Bus(BusError::NoResponders(_) | BusError::Timeout(..)) => {
                format!("no coordinator answers at {server}; start one with `batchctl coordinator`")
            }
            other => format!("cannot talk to the coordinator at {server}: {other}"),
        })
    }
}

/// Runs `start` on a new arbiter, which lives on with whatever `start` left running there.
pub async fn on_new_thread<T: Send + 'static>(
    start: impl AsyncFnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let (sender, started) = tokio::sync::oneshot::channel();
    Arbiter::new().spawn_fn(|| {
        actix::spawn(async move { sender.send(start().await).ok() });
    });
    started.await.map_err(|_| Problem::failed("a thread has stopped"))?
}
