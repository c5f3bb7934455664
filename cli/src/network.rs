//! Reaching the bus, and giving work a thread of its own.

use std::sync::Arc;

use actix::Arbiter;
use batchctl_bus::{Access, Bus, BusError, Ledger, MemoryTransport, NatsTransport, Shelf};
use batchctl_runtime::{Client, ClientError, DataPlane};

use crate::problem::Problem;

#[derive(Clone)]
pub enum Network {
    Nats(Access),
    InProcess(Arc<MemoryTransport>),
}

impl Network {
    /// A new connection, whose I/O runs on the current thread.
    pub async fn connect(&self, purpose: &str) -> Result<Bus, Problem> {
        let connect = async {
            match self {
                Self::InProcess(transport) => Bus::new(transport.clone()).await,
                Self::Nats(access) => {
                    let name = format!("batchctl {purpose}");
                    Bus::new(Arc::new(NatsTransport::connect(access, &name).await?)).await
                }
            }
        };
        connect.await.map_err(|error| self.unreachable(error))
    }

    /// As [`Network::connect`], for a coordinator.
    pub async fn connect_with_ledger(
        access: Access,
        replicas: usize,
    ) -> Result<(Bus, Ledger), Problem> {
        let unreachable = |error| Self::Nats(access.clone()).unreachable(error);
        let transport =
            NatsTransport::connect(&access, "batchctl coordinator").await.map_err(unreachable)?;
        if replicas > 1 {
            let made = Shelf::create(&transport, replicas).await;
            made.map_err(|error| {
                Problem::failed(format!("cannot keep {replicas} replicas: {error}"))
            })?;
        }
        let (ledger, bus) =
            (Ledger::new(&transport, replicas), Bus::new(Arc::new(transport)).await);
        let bus = bus.map_err(unreachable)?;
        bus.round_trip().await.map_err(unreachable)?;
        Ok((bus, ledger))
    }

    pub fn access(&self) -> Access {
        match self {
            Self::Nats(access) => access.clone(),
            Self::InProcess(_) => Access::default(),
        }
    }

    pub async fn client(&self) -> Result<Client, Problem> {
        Ok(Client::new(self.connect("client").await?))
    }

    /// Blocks never queue in front of a heartbeat: they have their own connection and thread.
    pub async fn data_plane(&self) -> Result<DataPlane, Problem> {
        let network = self.clone();
        on_new_thread(async move || {
            Ok(DataPlane::new(network.connect("data").await?, network.access()))
        })
        .await
    }

    pub fn unreachable(&self, error: impl Into<ClientError>) -> Problem {
        let server = match self {
            Self::Nats(access) => access.to_string(),
            Self::InProcess(_) => "this process".into(),
        };
        Problem::unreachable(match error.into() {
            ClientError::Bus(BusError::Login(cause)) => format!(
                "cannot log in to {server}: {cause}; give credentials as nats://USER:PASSWORD@HOST or nats://TOKEN@HOST, or with --creds, --nkey or the --tls flags"
            ),
            ClientError::Bus(BusError::Connect(cause)) => format!(
                "no cluster at {server}: {cause}; give its --server, start one with `batchctl cluster up`, or use `batchctl run`"
            ),
            ClientError::Bus(BusError::NoResponders(_) | BusError::Timeout(..)) => {
                format!(
                    "no coordinator answers at {server}; check --cluster, or start one with `batchctl coordinator`"
                )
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
