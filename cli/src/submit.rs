//! Submitting a job and following it to its end.

use std::time::Duration;

use batchctl_bus::{BusError, JobId, Shelf};
use batchctl_runtime::{Client, ClientError, Failure, JobRequest, JobResult, JobStatus, persist};

use crate::args::{self, Format};
use crate::network::Network;
use crate::problem::Problem;
use crate::progress::{Progress, summary};
use crate::result::Spool;
use crate::terminal::{Interrupts, count, print, print_json, tell};

/// Well within the time after which the coordinator takes a client for gone.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A submit that takes longer than this can be interrupted. A quicker one is then cancelled.
const UNINTERRUPTED: Duration = Duration::from_secs(2);

pub async fn submit(args: args::Submit) -> Result<(), Problem> {
    let spec = args.job.spec()?;
    let request = spec.request(args.id)?;
    if request.destinations.is_empty() && (args.detach || request.key.is_some()) {
        return Err(Problem::usage(
            "--detach and --id need an --output, as no one may be there to print",
        ));
    }
    let network = Network::Nats(args.server.url.clone());
    let client = network.client().await?;
    // If this fails, it is certain that nothing was submitted.
    client.nodes().await.map_err(|error| network.unreachable(error))?;
    match Shelf::stock(&args.server.url, &spec.bundles()).await {
        Ok(0) => {}
        Ok(uploaded) => tell(format_args!("uploaded {}", count(uploaded as u64, "bundle"))),
        Err(error) => return Err(Problem::unreachable(format!("cannot upload a bundle: {error}"))),
    }
    let mut session = Session { network, client, interrupts: Interrupts::catch()? };
    match (args.detach, args.job.json) {
        (false, _) => session.run(request, &args.job).await,
        (true, false) => print(session.send(request).await?.id),
        (true, true) => print_json(&session.send(request).await?),
    }
}

async fn ask<T>(
    job: JobId,
    patience: Duration,
    ask: impl AsyncFn() -> Result<T, ClientError>,
) -> Result<T, Problem> {
    persist(patience, || ask()).await.map_err(|error| match error {
        ClientError::Refused(_) | ClientError::Bus(BusError::TooLarge(_)) => Problem::usage(error),
        _ => Problem::unknown_outcome(job, error),
    })
}

pub struct Session {
    pub network: Network,
    pub client: Client,
    pub interrupts: Interrupts,
}

impl Session {
    async fn send(&mut self, request: JobRequest) -> Result<JobStatus, Problem> {
        let Self { client, interrupts, .. } = self;
        let submit = async || client.submit(request.clone()).await;
        let interrupted = async {
            tokio::time::sleep(UNINTERRUPTED).await;
            interrupts.next().await;
        };
        tokio::select! {
            sent = ask(request.id, request.node_wait, submit) => sent,
            () = interrupted => Err(Problem::unknown_outcome(request.id, "interrupted")),
        }
    }

    pub async fn run(mut self, request: JobRequest, args: &args::Job) -> Result<(), Problem> {
        let (own_id, patience) = (request.id, request.node_wait);
        let prints = request.destinations.is_empty();
        let job = self.send(request).await?.id;
        let Self { network, client, mut interrupts } = self;
        if job != own_id {
            tell(format_args!("attached to job {job}"));
        }
        let watch =
            Watch { network: &network, client: &client, job, patience, format: args.format() };
        let mut progress = Progress::new(job);
        let (status, spool) = tokio::select! {
            ended = watch.follow(&mut progress) => ended?,
            () = interrupts.next() => tokio::select! {
                ended = watch.cancel(&mut progress) => ended?,
                () = interrupts.next() => return Err(Problem::unknown_outcome(job, "interrupted twice")),
            },
        };
        drop(progress);
        if args.json && !prints {
            print_json(&status)?;
        }
        if let Some(failure) = status.error {
            return Err(failure.into());
        }
        match spool {
            Some(spool) => tokio::select! {
                printed = spool.print() => printed?,
                () = interrupts.next() => return Err(Problem::cancelled("printing was cut short")),
            },
            None if prints => return Err(Problem::cancelled("the result was not printed")),
            None => {}
        }
        tell(summary(&status));
        Ok(())
    }
}

struct Watch<'a> {
    network: &'a Network,
    client: &'a Client,
    job: JobId,
    /// How long the coordinator may be silent.
    patience: Duration,
    format: Format,
}

impl Watch<'_> {
    async fn follow(&self, progress: &mut Progress) -> Result<(JobStatus, Option<Spool>), Problem> {
        let mut spool = None;
        loop {
            let (status, result) =
                ask(self.job, self.patience, async || self.client.watch(self.job).await).await?;
            progress.show(&status);
            if status.state.has_ended() {
                return Ok((status, spool));
            }
            if let Some(result) = result {
                let read = self.read(&result).await?;
                let outcome = read.as_ref().map(drop).map_err(Clone::clone);
                let delivered = async || self.client.delivered(self.job, outcome.clone()).await;
                ask(self.job, self.patience, delivered).await?;
                spool = read.ok();
            }
        }
    }

    async fn read(&self, result: &JobResult) -> Result<Result<Spool, Failure>, Problem> {
        let data = self.network.data_plane().await;
        let data = data
            .map_err(|_| Problem::unknown_outcome(self.job, "cannot connect to read its result"))?;
        let stay_known = async {
            loop {
                tokio::time::sleep(KEEP_ALIVE).await;
                self.client.watch(self.job).await.ok();
            }
        };
        tokio::select! {
            spool = Spool::fill(&data, result, self.format) => Ok(spool),
            never = stay_known => never,
        }
    }

    async fn cancel(&self, progress: &mut Progress) -> Result<(JobStatus, Option<Spool>), Problem> {
        match self.client.cancel(self.job).await {
            Ok(_) => progress.say(&format!("cancelling job {}", self.job)),
            Err(ClientError::Refused(reason)) => {
                progress.say(&format!("too late to cancel: {reason}"))
            }
            Err(error) => {
                return Err(Problem::unknown_outcome(
                    self.job,
                    format!("cannot cancel it: {error}"),
                ));
            }
        }
        // The leader may die before it has stored the cancel.
        let repeat = async {
            loop {
                tokio::time::sleep(RETRY_PAUSE).await;
                self.client.cancel(self.job).await.ok();
            }
        };
        tokio::select! {
            ended = self.follow(progress) => ended,
            never = repeat => never,
        }
    }
}
