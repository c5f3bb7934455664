//! One task's exchange with an operator. Rows go both ways at once, so neither side can block
//! the other by writing.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use batchctl_bus::Progress;
use batchctl_operators::Error;
use batchctl_operators::engine::{
    Frame, FromBundle, Header, Kind, ToBundle, VERSION, check_output, conform,
};
use batchctl_runtime::{ErrorClass, Failure};
use datafusion::common::Result;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::{Instant, sleep};

use super::peer::Peer;
use super::{Call, Surroundings};
use crate::errors::{unknown, unwrap, wrap};
use crate::stage::Parcel;

/// They travel in reports and stay in the journal.
const MAX_SPLITS_BYTES: usize = 4 << 20;
const MAX_COUNTERS: usize = 100;
const MAX_COUNTER_NAME_BYTES: usize = 200;

pub(super) type Feed = BoxStream<'static, Result<Frame<ToBundle>>>;

/// What an operator says of itself before the job starts.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Description {
    pub kind: Kind,
    schema: Vec<u8>,
    pub splits: Vec<Value>,
}

impl Description {
    pub(crate) fn schema(&self) -> Result<SchemaRef> {
        Ok(Parcel::<()>::decode(&self.schema[..])?.schema)
    }
}

pub(super) async fn check(
    call: Arc<Call>,
    surroundings: Arc<Surroundings>,
    feed: Feed,
) -> Result<Description, Failure> {
    let describe = async {
        let (mut talk, kind, schema) = Conversation::open(call, surroundings, None, feed).await?;
        let Frame::Message(FromBundle::Done { splits, .. }) = talk.hear().await? else {
            return Err(talk.out_of_turn());
        };
        if splits.iter().map(|split| split.to_string().len() + 1).sum::<usize>() > MAX_SPLITS_BYTES
        {
            return Err(talk.fault("its splits are over the limit of 4 MiB as JSON"));
        }
        talk.finish().await?;
        Ok(Description { kind, schema: Parcel::new((), schema).encode()?.into(), splits })
    };
    describe.await.map_err(|error| unwrap(&error, ErrorClass::Invalid))
}

/// The operator's rows. Dropping them early ends its process.
pub(super) async fn run(
    call: Arc<Call>,
    surroundings: Arc<Surroundings>,
    feed: Feed,
    schema: SchemaRef,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let partition = Some(surroundings.partition);
    let (talk, _, opened) = Conversation::open(call, surroundings, partition, feed).await?;
    check_output(&schema, &opened).map_err(|error| talk.fault(error))?;
    let next = async |(mut talk, schema): (Conversation, SchemaRef)| match talk.hear().await? {
        Frame::Rows(batch) => {
            check_output(&schema, batch.schema_ref()).map_err(|error| talk.fault(error))?;
            Ok(Some((conform(&batch, &schema).map_err(|error| talk.fault(error))?, (talk, schema))))
        }
        Frame::Message(FromBundle::Done { counters, .. }) => {
            talk.count(counters)?;
            talk.finish().await.map(|()| None)
        }
        Frame::Message(_) => Err(talk.out_of_turn()),
    };
    Ok(stream::try_unfold((talk, schema), next).boxed())
}

struct Conversation {
    call: Arc<Call>,
    surroundings: Arc<Surroundings>,
    partition: Option<u32>,
    peer: Option<Peer>,
    reader: OwnedReadHalf,
    feeding: Fuse<BoxFuture<'static, Result<()>>>,
    /// When the operator was last sent something. `None` while it is its input that is slow.
    sent: Arc<Mutex<Option<Instant>>>,
}

impl Conversation {
    async fn open(
        call: Arc<Call>,
        surroundings: Arc<Surroundings>,
        partition: Option<u32>,
        feed: Feed,
    ) -> Result<(Self, Kind, SchemaRef)> {
        // An operator that hangs is found by its own timeout, which names it.
        Progress::allow_silence(call.timeout);
        let peer = match (&call.step.bundle, &surroundings.bundles) {
            (None, _) => Peer::built_in().map_err(|error| ErrorClass::Transient.because(error)),
            (Some(bundle), Some(bundles)) => bundles.peer(surroundings.job, bundle).await,
            (Some(_), None) => Err(ErrorClass::Invalid.because("this worker refuses bundles")),
        };
        let peer = peer.map_err(|failure| wrap(failure.context(format!("step {}", call.name))))?;
        let (reader, writer) = peer.socket()?.into_split();
        let (feeding, sent) = (Fuse::terminated(), Arc::new(Mutex::new(Some(Instant::now()))));
        let mut talk =
            Self { call, surroundings, partition, peer: Some(peer), reader, feeding, sent };
        let (kind, open) = (talk.kind().await?, talk.call.opening(partition));
        let feed = stream::iter([Ok(Frame::Message(ToBundle::Open(open)))]).chain(feed).boxed();
        talk.feeding = send(feed, writer, talk.sent.clone()).boxed().fuse();
        match talk.hear().await? {
            Frame::Rows(none) if none.num_rows() == 0 => Ok((talk, kind, none.schema())),
            _ => Err(talk.out_of_turn()),
        }
    }

    /// A new peer says hello first.
    async fn kind(&mut self) -> Result<Kind> {
        let operators = match self.peer.as_ref().and_then(|peer| peer.operators.clone()) {
            Some(known) => known,
            None => match self.hear().await? {
                Frame::Message(FromBundle::Hello { protocol: VERSION, operators }) => operators,
                Frame::Message(FromBundle::Hello { protocol, .. }) => {
                    return Err(self.fault(format!(
                        "{} speaks protocol version {protocol}, and this batchctl version {VERSION}",
                        self.origin()
                    )));
                }
                _ => return Err(self.out_of_turn()),
            },
        };
        let (name, known) = (&self.call.step.operator, operators.keys().collect::<Vec<_>>());
        let missing =
            || self.fault(format!("in {}: {}", self.origin(), unknown("operator", name, &known)));
        let kind = *operators.get(name).ok_or_else(missing)?;
        self.call.suits(kind).map_err(|cause| self.fault(cause))?;
        self.peer.iter_mut().for_each(|peer| peer.operators = Some(operators.clone()));
        Ok(kind)
    }

    /// The next rows, hello or end. Sends what it can meanwhile.
    async fn hear(&mut self) -> Result<Frame<FromBundle>> {
        loop {
            let heard = self.receive().await?;
            Progress::note();
            self.collect_printed(false);
            match heard {
                Ok(Frame::Message(FromBundle::Log { line })) => self.log(&line),
                Ok(Frame::Message(FromBundle::Error { message, in_combiner })) => {
                    let combiner = self.call.combiner.as_deref().filter(|_| in_combiner);
                    return Err(wrap(
                        combiner.unwrap_or(&self.call).blame(self.partition, message),
                    ));
                }
                Ok(frame) => return Ok(frame),
                Err(error) => return Err(self.breakdown(error).await),
            }
        }
    }

    async fn receive(&mut self) -> Result<Result<Frame<FromBundle>, Error>> {
        let (timeout, start) = (self.call.timeout, Instant::now());
        let silence =
            |sent: Option<Instant>| sent.map(|sent| sent.max(start).elapsed()).unwrap_or_default();
        {
            let mut frame = std::pin::pin!(read(&mut self.reader));
            loop {
                let left = timeout.saturating_sub(silence(*self.sent.lock()));
                tokio::select! {
                    biased;
                    frame = &mut frame => return Ok(frame),
                    fed = &mut self.feeding => fed?,
                    () = sleep(left) => if silence(*self.sent.lock()) >= timeout { break },
                }
            }
        }
        let timeout = humantime::format_duration(timeout);
        let or = self.or_combiner();
        Err(self.fault(format!(
            "it hangs{or}: it took and gave nothing for {timeout} (operator.timeout)"
        )))
    }

    /// A process that says nothing cannot say which of the two was running.
    fn or_combiner(&self) -> String {
        self.call.combiner.iter().map(|it| format!(", here or in step {}", it.name)).collect()
    }

    /// Says why no frame came.
    async fn breakdown(&mut self, error: Error) -> datafusion::error::DataFusionError {
        let (Some(peer), true) = (&mut self.peer, error.is::<std::io::Error>()) else {
            return self.fault(format!("{} broke the protocol: {error}", self.origin()));
        };
        let has_spoken = peer.operators.is_some();
        let (status, printed) = (peer.exit_status().await, self.collect_printed(true));
        let status = status.map_or("it hung up".into(), |status| status.to_string());
        let what =
            if has_spoken { "has died" } else { "ended before it said hello, so may be no bundle" };
        let last: Vec<_> = printed.lines().rev().take(5).collect();
        let last: String = last.iter().rev().map(|line| format!("\n  {line}")).collect();
        self.fault(format!("{} {what} ({status}){}{last}", self.origin(), self.or_combiner()))
    }

    fn count(&self, counters: BTreeMap<String, u64>) -> Result<()> {
        if counters.len() > MAX_COUNTERS
            || counters.keys().any(|it| it.len() > MAX_COUNTER_NAME_BYTES)
        {
            return Err(self.fault(format!(
                "it may have {MAX_COUNTERS} counters, with names of up to {MAX_COUNTER_NAME_BYTES} bytes"
            )));
        }
        let mut totals = self.surroundings.counters.lock();
        for (name, count) in counters {
            let total = totals.entry(format!("{}.{name}", self.call.name)).or_default();
            *total = total.saturating_add(count);
        }
        Ok(())
    }

    /// Keeps the process for the next task.
    async fn finish(mut self) -> Result<()> {
        if !self.feeding.is_terminated() {
            return Err(self.fault("it said that it was done before it had all of its input"));
        }
        self.collect_printed(true);
        if let (Some(bundle), Some(bundles), Some(peer)) =
            (&self.call.step.bundle, &self.surroundings.bundles, self.peer.take())
        {
            bundles.keep(self.surroundings.job, bundle, peer);
        }
        Ok(())
    }

    fn collect_printed(&self, is_quiet: bool) -> String {
        let printed =
            self.peer.as_ref().map(|peer| peer.take_printed(is_quiet)).unwrap_or_default();
        self.log(&printed);
        printed
    }

    fn log(&self, text: &str) {
        text.lines()
            .for_each(|line| self.surroundings.log.write(&format!("{}: {line}", self.call.name)));
    }

    fn origin(&self) -> String {
        let bundle = self.call.step.bundle.as_ref();
        bundle.map_or("batchctl's own operators".into(), |bundle| format!("bundle {}", bundle.name))
    }

    fn out_of_turn(&self) -> datafusion::error::DataFusionError {
        self.fault(format!("{} sent a frame out of turn", self.origin()))
    }

    fn fault(&self, cause: impl ToString) -> datafusion::error::DataFusionError {
        wrap(self.call.blame(self.partition, cause))
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.collect_printed(true);
    }
}

async fn read(reader: &mut OwnedReadHalf) -> Result<Frame<FromBundle>, Error> {
    let mut header = Header::default();
    reader.read_exact(&mut header).await?;
    let length = Frame::<FromBundle>::payload_length(header)?;
    let (mut payload, mut rest) = (Vec::with_capacity(length), reader.take(length as u64));
    while payload.len() < length {
        if rest.read_buf(&mut payload).await? == 0 {
            return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
        }
    }
    Frame::decode(header, payload)
}

async fn send(
    mut feed: Feed,
    mut writer: OwnedWriteHalf,
    sent: Arc<Mutex<Option<Instant>>>,
) -> Result<()> {
    loop {
        *sent.lock() = None;
        let frame = feed.try_next().await?;
        *sent.lock() = Some(Instant::now());
        let Some(frame) = frame else { break };
        let parts = frame.encode().map_err(datafusion::error::DataFusionError::External)?;
        let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match writer.write_vectored(rest).await {
                Ok(written) => IoSlice::advance_slices(&mut rest, written),
                // The operator is gone, and the reader will learn why.
                Err(_) => std::future::pending().await,
            }
            *sent.lock() = Some(Instant::now());
            Progress::note();
        }
    }
    // Dropping it would close the socket, which the next task needs.
    writer.forget();
    Ok(())
}
