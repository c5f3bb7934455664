//! A coordinator's life: standing by, leading for a term, and standing by again.

use std::time::Duration;

use actix::Arbiter;
use batchctl_bus::{Bus, Ledger, Subject};
use futures::StreamExt;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::journal::{Journal, OpenError};
use super::lease::Lease;
use super::{Coordinator, CoordinatorOptions, Term, unix_time};
use crate::heartbeat::HEARTBEAT_INTERVAL;
use crate::metrics;
use crate::protocol::{FromClient, FromNode};
use crate::scheduler::Event;
use crate::threads::compute_arbiter;

/// For the journal's last records and the lease's release, when the server may be gone.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// A standby that cannot hear itself for this long is not ready.
const ECHO_TIMEOUT: Duration = Duration::from_secs(2);

fn planning_arbiter() -> Result<Arbiter, String> {
    compute_arbiter("planner", 2).map_err(|error| error.to_string())
}

/// Starts the only coordinator of a cluster inside one process, which keeps no journal.
/// The future that it gives ends if the coordinator does.
pub async fn start_coordinator(
    bus: Bus,
    options: CoordinatorOptions,
) -> Result<impl Future<Output = ()>, String> {
    let term = Term {
        epoch: unix_time().as_micros() as u64,
        records: Vec::new(),
        journal: None,
        valid_until: None,
    };
    let mut running = Coordinator::begin(bus, options, planning_arbiter()?.handle(), term).await?;
    Ok(async move { running.stopped().await })
}

/// Runs a coordinator on the current arbiter, which leads whenever it can, until `stop`.
pub async fn run_coordinator(
    bus: Bus,
    ledger: Ledger,
    options: CoordinatorOptions,
    stop: CancellationToken,
) -> Result<(), String> {
    metrics::start_counting();
    metrics::set_load(None);
    let hint = |error| format!("{error}; a coordinator needs nats-server to run with --jetstream");
    // Two coordinators that start together may trip over each other's request.
    if ledger.create().await.is_err() {
        sleep(HEARTBEAT_INTERVAL).await;
        ledger.create().await.map_err(hint)?;
    }
    let candidate = Candidate { bus, ledger, options, planning: planning_arbiter()?, stop };
    while !candidate.stop.is_cancelled() {
        candidate.serve_one_term().await?;
        // Gives a standby its chance, in case this one cannot lead.
        candidate.stop.run_until_cancelled(sleep(HEARTBEAT_INTERVAL)).await;
    }
    Ok(())
}

struct Candidate {
    bus: Bus,
    ledger: Ledger,
    options: CoordinatorOptions,
    planning: Arbiter,
    stop: CancellationToken,
}

impl Candidate {
    async fn serve_one_term(&self) -> Result<(), String> {
        let (node, mut standing_by) = (&self.options.identity.node, None);
        let acquire = async {
            if let Some(lease) = Lease::acquire(&self.ledger, node, false).await {
                return Some(lease);
            }
            standing_by = Some(self.stand_by());
            Lease::acquire(&self.ledger, node, true).await
        };
        let Some(mut lease) = self.stop.run_until_cancelled(acquire).await.flatten() else {
            return Ok(());
        };
        let (epoch, valid_until) = (lease.epoch(), Some(lease.valid_until.clone()));
        let lead = async {
            let (journal, records) = loop {
                match self.stop.run_until_cancelled(Journal::open(&self.ledger, epoch)).await {
                    Some(Ok(opened)) => break opened,
                    Some(Err(OpenError::Unreadable(cause))) => return Err(cause),
                    Some(Err(OpenError::Busy(cause))) => {
                        tracing::warn!(cause, "cannot open the journal yet")
                    }
                    Some(Err(OpenError::Replaced)) | None => return Ok(()),
                }
                sleep(HEARTBEAT_INTERVAL).await;
            };
            let (writes, written) = unbounded_channel();
            let term = Term { epoch, records, journal: Some(writes), valid_until };
            let (bus, options) = (self.bus.clone(), self.options.clone());
            let begun = Coordinator::begin(bus, options, self.planning.handle(), term).await;
            let Ok(mut running) = begun.inspect_err(|cause| tracing::warn!(cause, "cannot lead"))
            else {
                return Ok(());
            };
            drop(standing_by.take());
            tracing::info!(epoch, "leading");
            let address = running.address.clone();
            let mut writing = std::pin::pin!(
                journal.write(written, |count| address.do_send(Event::Recorded(count)))
            );
            tokio::select! {
                biased;
                () = running.stopped() => return Err("the coordinator has stopped".to_owned()),
                () = &mut writing => return Ok(()),
                () = self.stop.cancelled() => drop(running),
            }
            timeout(FAREWELL_TIMEOUT, writing).await.ok();
            Ok(())
        };
        let ended = tokio::select! { ended = lead => ended, () = lease.keep() => Ok(()) };
        tracing::info!(epoch, "no longer leading");
        timeout(FAREWELL_TIMEOUT, lease.release()).await.ok();
        ended
    }

    /// Tells the leader of this standby. Also listens where clients ask, without answering:
    /// with no listener at all, they would give up before the takeover.
    fn stand_by(&self) -> AbortOnDropHandle<()> {
        tracing::info!("standing by");
        let (bus, identity) = (self.bus.clone(), self.options.identity.clone());
        AbortOnDropHandle::new(actix::spawn(async move {
            let mut beats = tokio::time::interval(HEARTBEAT_INTERVAL);
            let mut questions = loop {
                match bus.subscribe::<FromClient>(&Subject::clients()).await {
                    Ok(questions) => break questions,
                    Err(_) => beats.tick().await,
                };
            };
            loop {
                tokio::select! {
                    Some(_) = questions.next() => {}
                    _ = beats.tick() => {
                        bus.publish(&Subject::nodes(), &FromNode::StandingBy(identity.clone())).await.ok();
                        metrics::set_ready(timeout(ECHO_TIMEOUT, bus.round_trip()).await.is_ok_and(|it| it.is_ok()));
                    }
                }
            }
        }))
    }
}
