//! What a cluster keeps in JetStream: the leader's lease, and one log of entries.
//!
//! Every write is conditional on what its writer last saw, so two leaders never both succeed.

use std::time::Duration;

use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, DiscardPolicy, RawMessageErrorKind, Stream};
use async_nats::jetstream::{self, Context};
use bytes::Bytes;

use crate::NatsTransport;

/// `first`, `middle` or `last` on the messages of an entry that one cannot hold.
const PART: &str = "Batchctl-Part";
const HEADER_ROOM: usize = 512;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Why the ledger was not read or written.
#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    /// Someone else wrote first, or the server lost what it had acknowledged.
    #[error("the ledger has changed")]
    Changed,
    /// A write may or may not have happened.
    #[error("JetStream: {0}")]
    Unavailable(String),
}

fn unavailable(error: impl ToString) -> LedgerError {
    LedgerError::Unavailable(error.to_string())
}

/// The client's own timeouts start only once a request has left its queue.
async fn timely<T>(work: impl Future<Output = Result<T, LedgerError>>) -> Result<T, LedgerError> {
    tokio::time::timeout(TIMEOUT, work).await.map_err(|_| unavailable("no answer"))?
}

/// One whole entry of the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub content: Vec<u8>,
}

/// Reaches a cluster's streams.
#[derive(Clone)]
pub struct Ledger {
    jetstream: Context,
    part_bytes: usize,
    replicas: usize,
    /// Of the lease.
    bucket: String,
    log_stream: String,
    log_prefix: String,
}

impl Ledger {
    /// `replicas` counts only for streams that it has to make.
    pub fn new(transport: &NatsTransport, replicas: usize) -> Self {
        let (client, cluster) = (transport.client().clone(), &transport.cluster);
        Self {
            part_bytes: client.max_payload() - HEADER_ROOM,
            jetstream: jetstream::new(client),
            replicas,
            bucket: format!("batchctl-{cluster}"),
            log_stream: format!("batchctl-{cluster}-journal"),
            log_prefix: format!("batchctl.{cluster}.journal."),
        }
    }

    fn lease_stream(&self) -> String {
        format!("KV_{}", self.bucket)
    }

    fn lease_key(&self) -> String {
        format!("$KV.{}.leader", self.bucket)
    }

    /// Makes the streams unless they exist. The bucket is made as the stream that it is, since
    /// the client's call for buckets fails on servers before 2.10.8.
    pub async fn create(&self) -> Result<(), LedgerError> {
        let bucket = stream::Config {
            name: self.lease_stream(),
            subjects: vec![format!("$KV.{}.>", self.bucket)],
            max_messages_per_subject: 1,
            allow_rollup: true,
            deny_delete: true,
            discard: DiscardPolicy::New,
            ..Default::default()
        };
        let subjects = vec![format!("{}*", self.log_prefix)];
        let log = stream::Config { name: self.log_stream.clone(), subjects, ..Default::default() };
        for config in [bucket, log].map(|it| stream::Config { num_replicas: self.replicas, ..it }) {
            timely(async {
                self.jetstream.get_or_create_stream(config).await.map_err(unavailable)
            })
            .await?;
        }
        Ok(())
    }

    async fn stream(&self, name: &str) -> Result<Stream<()>, LedgerError> {
        self.jetstream.get_stream_no_info(name).await.map_err(unavailable)
    }

    /// The lease's revision and value, from the stream's leader and never a stale follower.
    pub async fn lease(&self) -> Result<Option<(u64, Bytes)>, LedgerError> {
        timely(async {
            let stream = self.stream(&self.lease_stream()).await?;
            match stream.get_last_raw_message_by_subject(&self.lease_key()).await {
                Ok(message) => Ok(Some((message.sequence, message.payload))),
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
                Err(error) => Err(unavailable(error)),
            }
        })
        .await
    }

    /// Writes the lease if it is still at `revision`, which is 0 for none. Gives the new one.
    pub async fn swap_lease(&self, revision: u64, value: Bytes) -> Result<u64, LedgerError> {
        let message =
            PublishMessage::build().payload(value).expected_last_subject_sequence(revision);
        self.publish(self.lease_key(), message).await
    }

    /// Adds an entry if the log ends at `end`, and gives its new end. After `Unavailable` the
    /// same call may be repeated: the server knows by `writer` and position what it already has.
    pub async fn append(
        &self,
        writer: u64,
        mut end: u64,
        entry: &Entry,
    ) -> Result<u64, LedgerError> {
        let parts = entry.content.len().div_ceil(self.part_bytes);
        for (index, part) in entry.content.chunks(self.part_bytes).enumerate() {
            let message = PublishMessage::build()
                .payload(Bytes::copy_from_slice(part))
                .message_id(format!("{writer}-{end}"))
                .expected_last_sequence(end);
            let message = match index {
                _ if parts == 1 => message,
                0 => message.header(PART, "first"),
                _ if index + 1 == parts => message.header(PART, "last"),
                _ => message.header(PART, "middle"),
            };
            end = self.publish(format!("{}{}", self.log_prefix, entry.key), message).await?;
        }
        Ok(end)
    }

    async fn publish(&self, subject: String, message: PublishMessage) -> Result<u64, LedgerError> {
        let refused = |error: PublishError| match error.kind() {
            PublishErrorKind::WrongLastSequence => LedgerError::Changed,
            _ => unavailable(error),
        };
        timely(async {
            let sent = self.jetstream.send_publish(subject, message).await.map_err(refused)?;
            Ok(sent.await.map_err(refused)?.sequence)
        })
        .await
    }

    /// Every whole entry in order, and where the log ends. An entry whose writer died
    /// half-way is left out.
    pub async fn read(&self) -> Result<(Vec<Entry>, u64), LedgerError> {
        let log = timely(async {
            self.jetstream.get_stream(&self.log_stream).await.map_err(unavailable)
        });
        let log = log.await?;
        let (all, end) = (format!("{}*", self.log_prefix), log.cached_info().state.last_sequence);
        let (mut entries, mut unfinished, mut next) = (Vec::new(), None, 1);
        while next <= end {
            let read = timely(async { Ok(log.get_first_raw_message_by_subject(&all, next).await) });
            let message = match read.await? {
                Ok(message) if message.sequence <= end => message,
                Err(error) if error.kind() != RawMessageErrorKind::NoMessageFound => {
                    return Err(unavailable(error));
                }
                _ => break,
            };
            next = message.sequence + 1;
            let part = message.headers.get(PART).map(|part| part.as_str());
            if matches!(part, None | Some("first")) {
                let key = message.subject.trim_start_matches(&self.log_prefix).to_owned();
                unfinished = Some(Entry { key, content: Vec::new() });
            }
            unfinished.iter_mut().for_each(|entry| entry.content.extend(&message.payload));
            entries.extend(unfinished.take_if(|_| matches!(part, None | Some("last"))));
        }
        Ok((entries, end))
    }

    /// Removes the entries of `key` that were in the log when it ended at `end`.
    pub async fn forget(&self, key: &str, end: u64) -> Result<(), LedgerError> {
        // The server takes a limit of 1 to mean no limit.
        if end == 0 {
            return Ok(());
        }
        timely(async {
            let purge = self
                .stream(&self.log_stream)
                .await?
                .purge()
                .filter(format!("{}{key}", self.log_prefix));
            purge.sequence(end + 1).await.map(drop).map_err(unavailable)
        })
        .await
    }
}
