//! Reads a stream in batches, through a pull consumer that lives only in the server's memory.
//!
//! The consumer may be placed on a follower that lags, and deliveries may be lost. So a scan asks
//! the stream's leader which message is the last, and succeeds only if it gets there with no gap.

use std::time::Duration;

use async_nats::{Message, StatusCode, Subscriber};
use futures::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{JetStream, StoreError, timely};

/// Together these bound what is in flight, so that a renewal of the lease never waits for long.
const BATCH_MESSAGES: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;

/// The server does not always say that a batch is over.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

/// The server removes a consumer that nobody has used for this long.
const CONSUMER_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Payloads {
    With,
    Without,
}

pub(crate) struct Scan<'a> {
    jetstream: &'a JetStream,
    /// `STREAM.CONSUMER`, as the API's subjects have it.
    consumer: String,
    last: u64,
    /// About how many messages there are.
    pub pending: u64,
}

#[derive(Deserialize)]
struct Consumer {
    name: String,
    num_pending: u64,
}

impl JetStream {
    /// Starts to read the messages on `subject` up to the sequence `last`. `None` if it has none.
    pub(crate) async fn scan(
        &self,
        stream: &str,
        subject: &str,
        last: u64,
        payloads: Payloads,
    ) -> Result<Option<Scan<'_>>, StoreError> {
        let Some(newest) = self.last_message(stream, subject).await? else { return Ok(None) };
        let config = json!({
            "filter_subject": subject,
            "deliver_policy": "all",
            "ack_policy": "none",
            "headers_only": payloads == Payloads::Without,
            "mem_storage": true,
            "num_replicas": 1,
            "inactive_threshold": CONSUMER_LIFETIME.as_nanos() as u64,
        });
        let request = json!({ "stream_name": stream, "config": config });
        let Consumer { name, num_pending } =
            self.request(format!("CONSUMER.CREATE.{stream}"), &request).await?;
        Ok(Some(Scan {
            jetstream: self,
            consumer: format!("{stream}.{name}"),
            last: last.min(newest.sequence),
            pending: num_pending,
        }))
    }
}

impl Scan<'_> {
    /// Gives `visit` each message in order, with its sequence in the stream.
    pub(crate) async fn for_each(
        self,
        mut visit: impl FnMut(u64, Message),
    ) -> Result<(), StoreError> {
        let client = &self.jetstream.client;
        let inbox = client.new_inbox();
        let subscribe = async { client.subscribe(inbox.clone()).await.map_err(StoreError::of) };
        let mut deliveries = timely(subscribe).await?;
        let (mut delivered, mut batch_bytes, mut last_progress) = (0, BATCH_BYTES, Instant::now());
        while last_progress.elapsed() < GIVE_UP_AFTER {
            self.pull(&inbox, batch_bytes).await?;
            for place in 0..BATCH_MESSAGES {
                let Some(message) = next(&mut deliveries).await else { break };
                if let Some(status) = message.status {
                    if status == StatusCode::NO_RESPONDERS {
                        return Err(interrupted());
                    }
                    // Not even one message has fitted. No server allows one of over 64 MiB.
                    batch_bytes = (batch_bytes << u8::from(place == 0)).min(128 << 20);
                    break;
                }
                delivered += 1;
                let position = position(&message).filter(|(_, delivery)| *delivery == delivered);
                let (sequence, _) = position.ok_or_else(interrupted)?;
                if sequence <= self.last {
                    visit(sequence, message);
                }
                if sequence >= self.last {
                    return Ok(());
                }
                last_progress = Instant::now();
            }
        }
        Err(StoreError::NoAnswer)
    }

    async fn pull(&self, inbox: &str, batch_bytes: usize) -> Result<(), StoreError> {
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.consumer);
        let expires = GIVE_UP_AFTER.as_nanos() as u64;
        let batch =
            json!({ "batch": BATCH_MESSAGES, "max_bytes": batch_bytes, "expires": expires });
        let client = &self.jetstream.client;
        let send = client.publish_with_reply(subject, inbox.to_owned(), batch.to_string().into());
        timely(async { send.await.map_err(StoreError::of) }).await
    }
}

/// An account may allow few consumers, so none is left to expire.
impl Drop for Scan<'_> {
    fn drop(&mut self) {
        let jetstream = self.jetstream.clone();
        let verb = format!("CONSUMER.DELETE.{}", self.consumer);
        tokio::spawn(async move {
            timely(async {
                let subject = format!("$JS.API.{verb}");
                jetstream.client.request(subject, "".into()).await.map_err(StoreError::of)
            })
            .await
        });
    }
}

/// Sets no timer for a message that has already arrived.
async fn next(deliveries: &mut Subscriber) -> Option<Message> {
    match deliveries.next().now_or_never() {
        Some(message) => message,
        None => timeout(ASK_AGAIN_AFTER, deliveries.next()).await.ok()?,
    }
}

/// A message's sequence in the stream, and among the consumer's deliveries. Its reply subject
/// is `$JS.ACK.STREAM.CONSUMER.TRIES.SEQUENCE.DELIVERY…`, or has two more tokens after `ACK`.
fn position(message: &Message) -> Option<(u64, u64)> {
    let tokens: Vec<_> = message.reply.as_ref()?.split('.').collect();
    let at = if tokens.len() == 9 { 5 } else { 7 };
    Some((tokens.get(at)?.parse().ok()?, tokens.get(at + 1)?.parse().ok()?))
}

fn interrupted() -> StoreError {
    StoreError::Other("a read was interrupted".into())
}
