//! Typed publish, subscribe and request over any transport.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, future};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::envelope::{self, Envelope, Message, Request};
use crate::fragment::{self, Reassembler};
use crate::{BusError, Delivery, NodeId, Subject, Transport, dropped, message};

const SEND_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_TRY_TIMEOUT: Duration = Duration::from_secs(1);

/// A listener that stays unknown for this long is taken to be gone.
const ABSENCE_PATIENCE: Duration = Duration::from_secs(2);

/// The messages of one type that arrive on one subject.
pub type Subscription<M> = BoxStream<'static, Received<M>>;

/// Requests waiting for a reply, by number. `None` answers that nobody listens.
type Waiting = Arc<Mutex<HashMap<u64, oneshot::Sender<Result<Option<Bytes>, BusError>>>>>;

/// A connection to the bus. Clones share it.
#[derive(Clone)]
pub struct Bus(Arc<Connection>);

struct Connection {
    transport: Arc<dyn Transport>,
    inbox: Uuid,
    all_replies: Subject,
    next_request: AtomicU64,
    waiting: Waiting,
    reply_router: AbortHandle,
    runtime: Handle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.reply_router.abort();
    }
}

/// Says nothing but, like every envelope, its protocol version.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Version;
message!(1: Version);

impl Bus {
    /// Replies are routed by a task on the calling runtime.
    pub async fn new(transport: Arc<dyn Transport>) -> Result<Self, BusError> {
        let (inbox, waiting) = (Uuid::now_v7(), Waiting::default());
        let all_replies = Subject::inbox(transport.is_node(), inbox, "*");
        let replies = transport.subscribe(&all_replies).await?;
        let reply_router = tokio::spawn(route_replies(replies, waiting.clone())).abort_handle();
        let (next_request, runtime) = (AtomicU64::new(0), Handle::current());
        Ok(Self(Arc::new(Connection {
            transport,
            inbox,
            all_replies,
            next_request,
            waiting,
            reply_router,
            runtime,
        })))
    }

    /// Runs `work` on the connection's own thread, where it goes on while the caller computes.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.0.runtime.spawn(work)
    }

    /// Where this connection may fetch from a shuffle node.
    pub fn fetches(&self, home: &NodeId) -> Subject {
        if self.0.transport.is_node() { Subject::shuffle_data(home) } else { Subject::result(home) }
    }

    /// The largest body that travels in one piece beside a small message.
    pub fn max_body(&self) -> usize {
        self.0.transport.max_payload() - fragment::HEADROOM
    }

    /// Sends a message that needs no answer.
    pub async fn publish<M: Message>(
        &self,
        subject: &Subject,
        message: &M,
    ) -> Result<(), BusError> {
        self.send(subject, None, Envelope::new(message, Vec::new())?.bytes).await
    }

    /// Listens on `subject`. Other connections can reach the subscription once this returns.
    /// Malformed messages are counted and dropped.
    pub async fn subscribe<M: Message>(
        &self,
        subject: &Subject,
    ) -> Result<Subscription<M>, BusError> {
        let deliveries = self.0.transport.subscribe(subject).await?;
        self.round_trip().await?;
        let (bus, mut reassembler) = (self.clone(), Reassembler::default());
        Ok(deliveries
            .filter_map(move |delivery| future::ready(bus.decode(delivery, &mut reassembler)))
            .boxed())
    }

    /// Returns once the server has handled everything that this connection sent before.
    pub async fn round_trip(&self) -> Result<(), BusError> {
        let own = |inbox: &Subject| inbox.clone();
        self.exchange(own, Envelope::new(&Version, Vec::new())?.bytes, SEND_TIMEOUT).await.map(drop)
    }

    /// Asks once.
    pub async fn request<R: Request>(
        &self,
        subject: &Subject,
        request: &R,
        limit: Duration,
    ) -> Result<R::Reply, BusError> {
        let bytes = Envelope::new(request, Vec::new())?.bytes;
        Ok(open_reply(subject, &self.exchange(|_| subject.clone(), bytes, limit).await?)?.0)
    }

    /// Asks until answered, for at most `patience`; for less where nobody listens.
    pub async fn insist<R: Request>(
        &self,
        subject: &Subject,
        request: &R,
        patience: Duration,
    ) -> Result<R::Reply, BusError> {
        Ok(self.insist_with_body(subject, &Envelope::new(request, Vec::new())?, patience).await?.0)
    }

    /// [`Bus::insist`] with a body each way.
    pub async fn insist_with_body<R: Request>(
        &self,
        subject: &Subject,
        request: &Envelope<R>,
        patience: Duration,
    ) -> Result<(R::Reply, Bytes), BusError> {
        let deadline = Instant::now() + patience;
        // Each wait is twice the last, so repeats cannot pile up on a slow listener.
        let mut limit = FIRST_TRY_TIMEOUT;
        let mut absent_since = None;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let error = match self
                .exchange(|_| subject.clone(), request.bytes.clone(), limit.min(left))
                .await
            {
                Ok(reply) => return open_reply(subject, &reply),
                Err(error) => error,
            };
            let gone = matches!(error, BusError::NoResponders(_))
                && absent_since.get_or_insert_with(Instant::now).elapsed() > ABSENCE_PATIENCE;
            match error {
                BusError::Timeout(subject, _) if Instant::now() >= deadline => {
                    return Err(BusError::Timeout(subject, patience));
                }
                BusError::Timeout(..) => limit *= 2,
                _ if gone || !error.is_transient() || Instant::now() >= deadline => {
                    return Err(error);
                }
                _ => sleep(Duration::from_millis(50)).await,
            }
        }
    }

    /// Sends to the subject that `to` picks, given the reply's, and waits for the reply.
    async fn exchange(
        &self,
        to: impl FnOnce(&Subject) -> Subject,
        bytes: Bytes,
        limit: Duration,
    ) -> Result<Bytes, BusError> {
        let number = self.0.next_request.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = oneshot::channel();
        self.0.waiting.lock().insert(number, sender);
        let _forget = Forget(&self.0.waiting, number);
        let inbox = Subject::inbox(self.0.transport.is_node(), self.0.inbox, number);
        let subject = to(&inbox);
        let answer = timeout(limit, async {
            self.send(&subject, Some(&inbox), bytes).await?;
            tokio::select! {
                biased;
                answer = receiver => answer.map_err(|_| BusError::Send("the connection is closed".into()))?,
                denial = self.0.transport.denial([&subject, &self.0.all_replies]) => Err(denial),
            }
        });
        match answer.await {
            Ok(answer) => answer?.ok_or(BusError::NoResponders(subject)),
            Err(_) => Err(BusError::Timeout(subject, limit)),
        }
    }

    async fn send(
        &self,
        subject: &Subject,
        reply: Option<&Subject>,
        bytes: Bytes,
    ) -> Result<(), BusError> {
        for payload in fragment::split(bytes, self.0.transport.max_payload())? {
            timeout(SEND_TIMEOUT, self.0.transport.publish(subject, reply, payload))
                .await
                .map_err(|_| BusError::Timeout(subject.clone(), SEND_TIMEOUT))??;
        }
        Ok(())
    }

    fn decode<M: Message>(
        &self,
        delivery: Delivery,
        reassembler: &mut Reassembler,
    ) -> Option<Received<M>> {
        let responder = Responder { bus: self.clone(), reply: delivery.reply };
        let whole = reassembler.accept(delivery.payload?).transpose()?;
        match whole.and_then(|bytes| envelope::open(&bytes)) {
            Ok((message, body)) => Some(Received { message, body, responder }),
            Err(error) => {
                dropped::count(&delivery.subject, &error);
                if matches!(error, BusError::Version(_)) {
                    // Our envelope fails their version check in turn, and so tells them why.
                    responder.reply(&Version);
                }
                None
            }
        }
    }
}

fn open_reply<M: Message>(asked: &Subject, reply: &Bytes) -> Result<(M, Bytes), BusError> {
    envelope::open(reply).inspect_err(|error| dropped::count(asked, error))
}

/// Takes a request off the waiting list however its future ends.
struct Forget<'a>(&'a Waiting, u64);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

async fn route_replies(mut replies: BoxStream<'static, Delivery>, waiting: Waiting) {
    let mut reassembler = Reassembler::default();
    while let Some(delivery) = replies.next().await {
        let answer = match delivery.payload.map(|payload| reassembler.accept(payload)) {
            Some(Ok(None)) => continue,
            Some(whole) => whole.inspect_err(|error| dropped::count(&delivery.subject, error)),
            None => Ok(None),
        };
        let number = delivery.subject.split_last().1.parse().ok();
        if let Some(sender) = number.and_then(|number| waiting.lock().remove(&number)) {
            sender.send(answer).ok();
        }
    }
}

/// A message, its body and the way back to its sender.
pub struct Received<M> {
    pub message: M,
    pub body: Bytes,
    pub responder: Responder,
}

/// Answers one request, in the background. The asker repeats a request whose answer is lost.
pub struct Responder {
    bus: Bus,
    reply: Option<Subject>,
}

impl Responder {
    pub fn reply<M: Message>(self, message: &M) {
        self.reply_with_body(message, Vec::new());
    }

    pub fn reply_with_body<M: Message>(self, message: &M, body: Vec<u8>) {
        let Some(subject) = self.reply else { return };
        let envelope = Envelope::new(message, body);
        self.bus.clone().spawn(async move {
            let sent = async { self.bus.send(&subject, None, envelope?.bytes).await };
            if let Err(error) = sent.await {
                tracing::warn!(%error, "could not send a reply");
            }
        });
    }
}
