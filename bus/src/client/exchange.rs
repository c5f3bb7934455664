//! One side of one request and its reply, either of which may travel in parts.
//!
//! The asker sends everything to the listener's subject, and the listener everything to the
//! asker's inbox. So a large message needs no permission that a small one does not.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{Fuse, FusedFuture};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::Bus;
use super::window::Credit;
use crate::fragment::{Frame, MAX_MESSAGE_BYTES, Packet};
use crate::{BusError, Subject};

pub(super) const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A sender that misses its probes for this long may be dead, so its credit goes to others.
const SILENCE: Duration = Duration::from_secs(3);

/// A message up to this size is granted at once.
pub(super) const WHOLE_BYTES: usize = 1 << 20;

/// Small, since a heartbeat may be next on the link.
const PART_BYTES: usize = 256 << 10;

/// Room for a whole window of the smallest parts.
const BACKLOG: usize = 4096;

/// Bounds the memory of the offered messages of one subscription, or of one connection's replies,
/// from their first grant until they are opened.
pub(super) struct Budget {
    /// For those that are granted at once, so that they never wait for a long transfer.
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Default for Budget {
    fn default() -> Self {
        let bytes = |bytes| Arc::new(Semaphore::new(bytes));
        Self { small: bytes(128 * WHOLE_BYTES), large: bytes(2 * MAX_MESSAGE_BYTES) }
    }
}

/// What a message is to its exchange.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// It will be sent again if it turns out to be lost.
    RepeatedRequest,
    SingleRequest,
    Publication,
    Reply,
}

/// A message that the other side has offered.
#[derive(Clone, Copy)]
pub(super) struct Offered {
    pub transfer: u64,
    pub total: u64,
}

/// What ended the sending of a message.
pub(super) enum Sent {
    Answered(Bytes),
    AnswerOffered(Offered),
    Closed,
}

/// A whole message. It counts against its [`Budget`] until this is dropped.
pub(super) struct Whole {
    pub bytes: Bytes,
    pub _room: Option<OwnedSemaphorePermit>,
}

pub(super) struct Exchange {
    bus: Bus,
    to: Subject,
    /// Only the asker has one.
    inbox: Option<Subject>,
    packets: mpsc::Receiver<Packet>,
    /// How long the exchange may go without progress.
    patience: Duration,
    pub last_progress: Instant,
    /// The transfer that the other side must be told has ended, when this side is dropped.
    to_close: Option<u64>,
}

impl Exchange {
    /// Also gives the way in for the other side's packets.
    pub(super) fn new(
        bus: Bus,
        to: Subject,
        inbox: Option<Subject>,
        patience: Duration,
    ) -> (Self, mpsc::Sender<Packet>) {
        let ((sender, packets), last_progress) = (mpsc::channel(BACKLOG), Instant::now());
        (Self { bus, to, inbox, packets, patience, last_progress, to_close: None }, sender)
    }

    /// Sends a small message, and waits for whatever comes first.
    pub(super) async fn send_and_wait(&mut self, bytes: Bytes) -> Result<(), BusError> {
        self.transmit(bytes).await?;
        let first = tokio::time::timeout(self.patience, self.packets.recv()).await;
        match first {
            Ok(Some(Packet::NoResponders)) => Err(BusError::NoResponders(self.to.clone())),
            Ok(Some(_)) => Ok(()),
            Ok(None) | Err(_) => Err(self.timeout()),
        }
    }

    /// Sends a message of any size, and waits for the other side's last word on it.
    /// A message that is known to be lost gives a timeout at once.
    pub(super) async fn send(&mut self, bytes: &Bytes, purpose: Purpose) -> Result<Sent, BusError> {
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(BusError::TooLarge(bytes.len()));
        }
        let (bus, transfer) = (self.bus.clone(), Uuid::now_v7().as_u64_pair().1);
        let is_request = matches!(purpose, Purpose::RepeatedRequest | Purpose::SingleRequest);
        let offer = Frame::Offer { transfer, total: bytes.len() as u64, is_request };
        let (mut sent, mut granted, mut round) = (0, 0, 0);
        let is_offered = bytes.len() > bus.max_unannounced();
        if is_offered {
            self.to_close = Some(transfer);
            self.tell(offer).await?;
        } else {
            self.transmit(bytes.clone()).await?;
        }
        let probes = is_offered || purpose == Purpose::RepeatedRequest;
        let (mut next_probe, mut turn) = (Instant::now() + PROBE_INTERVAL, Fuse::terminated());
        loop {
            if sent < granted && turn.is_terminated() {
                turn = bus.0.uplink.turn(&bus).boxed().fuse();
            }
            let time_left = self.time_left();
            let packet = tokio::select! {
                biased;
                Some(packet) = self.packets.recv() => packet,
                () = sleep(time_left) => return Err(self.timeout()),
                () = sleep_until(next_probe), if probes => {
                    self.tell(Frame::Probe { transfer, round, sent: sent as u64 }).await?;
                    next_probe = Instant::now() + PROBE_INTERVAL;
                    continue;
                }
                mut batch = &mut turn => {
                    let length = self.send_part(bytes, transfer, sent, granted).await?;
                    (sent, batch.bytes) = (sent + length, batch.bytes + length);
                    continue;
                }
            };
            let frame = match packet {
                Packet::Frame(frame, _) => frame,
                Packet::NoResponders => return Err(BusError::NoResponders(self.to.clone())),
                Packet::Message(reply) if is_request => return self.end(Sent::Answered(reply)),
                Packet::Message(_) => continue,
            };
            match frame {
                Frame::Grant { transfer: id, up_to } if id == transfer => {
                    granted = granted.max(bytes.len().min(up_to as usize));
                }
                Frame::Rewind { transfer: id, round: asked, to }
                    if (id, asked) == (transfer, round) =>
                {
                    (sent, round) = (sent.min(to as usize), round + 1);
                    continue;
                }
                Frame::Queued => {}
                // The asker is still waiting, so the offer may have been lost.
                Frame::Probe { .. } if purpose == Purpose::Reply => self.tell(offer).await?,
                Frame::Offer { transfer, total, .. } if is_request => {
                    return self.end(Sent::AnswerOffered(Offered { transfer, total }));
                }
                Frame::Close { transfer: id } if id == transfer => return self.end(Sent::Closed),
                Frame::Unknown => return self.end(Sent::Closed),
                Frame::TooLarge(bytes) => return Err(BusError::TooLarge(bytes as usize)),
                Frame::Busy => {
                    sleep(PROBE_INTERVAL).await;
                    self.last_progress = Instant::now();
                    return self.end(Sent::Closed);
                }
                // A listener that only holds a request may hold it for ever, so that is no progress.
                _ => continue,
            }
            self.last_progress = Instant::now();
        }
    }

    /// Gives how many bytes it sent. A message that fits travels as it is, which saves two copies.
    async fn send_part(
        &self,
        bytes: &Bytes,
        transfer: u64,
        offset: usize,
        granted: usize,
    ) -> Result<usize, BusError> {
        if offset == 0 && granted == bytes.len() && granted <= self.bus.0.transport.max_payload() {
            return self.transmit(bytes.clone()).await.map(|()| bytes.len());
        }
        let length = (granted - offset).min(PART_BYTES).min(self.bus.max_body());
        let mut body = Vec::with_capacity(length + crate::fragment::HEADROOM);
        body.extend_from_slice(&bytes[offset..offset + length]);
        self.transmit(Frame::Part { transfer, offset: offset as u64 }.encode(body)?).await?;
        Ok(length)
    }

    /// Takes in a message as fast as the connection's window and `budget` allow. The sender
    /// waits for room unless what would free it `is_stuck`.
    pub(super) async fn receive(
        &mut self,
        Offered { transfer, total }: Offered,
        budget: &Budget,
        is_stuck: impl Fn() -> bool,
    ) -> Result<Whole, BusError> {
        (self.to_close, self.last_progress) = (Some(transfer), Instant::now());
        let total = usize::try_from(total).unwrap_or(usize::MAX);
        if total > MAX_MESSAGE_BYTES {
            return Err(BusError::TooLarge(total));
        }
        let peer: Arc<str> = match self.inbox {
            Some(_) => self.to.0.as_str().into(),
            None => self.to.split_last().0.into(),
        };
        let (step, budget) = match total <= WHOLE_BYTES {
            true => (total, &budget.small),
            false => (PART_BYTES, &budget.large),
        };
        let mut admission = budget.clone().acquire_many_owned(total as u32).boxed().fuse();
        let (mut bytes, mut room, mut granted) = (Vec::new(), None, 0);
        // Each credit with the offset at which its bytes end.
        let (mut credits, mut next_credit) =
            (VecDeque::<(usize, Credit)>::new(), Fuse::terminated());
        // After a silence, no more is granted until what has lost its credit has arrived.
        let (mut is_silent, mut uncovered) = (false, 0);
        loop {
            let may_grant = admission.is_terminated() && !is_silent && bytes.len() >= uncovered;
            if may_grant && granted < total && next_credit.is_terminated() {
                let window = self.bus.0.granted.clone();
                next_credit = window.take(peer.clone(), step.min(total - granted)).boxed().fuse();
            }
            let quiet = match is_silent {
                true => PROBE_INTERVAL,
                false => SILENCE.saturating_sub(self.last_progress.elapsed()),
            };
            let time_left = self.time_left();
            let packet = tokio::select! {
                biased;
                Some(packet) = self.packets.recv() => packet,
                () = sleep(time_left) => return Err(self.timeout()),
                () = sleep(quiet) => {
                    (is_silent, uncovered, next_credit) = (true, granted, Fuse::terminated());
                    credits.clear();
                    // Another listener may have taken the place of the one that was replying.
                    if self.inbox.is_some() {
                        self.tell(Frame::Probe { transfer, round: 0, sent: 0 }).await?;
                    }
                    continue;
                }
                permit = &mut admission => {
                    room = permit.ok();
                    continue;
                }
                credit = &mut next_credit => {
                    granted = total.min(granted + step);
                    credits.push_back((granted, credit));
                    self.tell(Frame::Grant { transfer, up_to: granted as u64 }).await?;
                    continue;
                }
            };
            let (frame, body) = match packet {
                Packet::Frame(frame, body) => (frame, body),
                Packet::NoResponders => return Err(BusError::NoResponders(self.to.clone())),
                Packet::Message(bytes) => {
                    credits.into_iter().for_each(|(_, credit)| credit.arrived(bytes.len()));
                    return Ok(Whole { bytes, _room: room });
                }
            };
            let (received, up_to) = (bytes.len() as u64, granted as u64);
            match frame {
                Frame::Part { transfer: id, offset } if id == transfer => {
                    if offset == received && bytes.len() + body.len() <= granted {
                        bytes.reserve_exact(total - bytes.len());
                        bytes.extend_from_slice(&body);
                    }
                    while let Some((_, done)) = credits.pop_front_if(|(end, _)| *end <= bytes.len())
                    {
                        done.arrived(step);
                    }
                    if bytes.len() == total {
                        return Ok(Whole { bytes: bytes.into(), _room: room });
                    }
                }
                Frame::Probe { transfer: id, round, sent } if id == transfer => {
                    let answer = match sent > received {
                        true => Frame::Rewind { transfer, round, to: received },
                        false if room.is_none() && is_stuck() => Frame::Held,
                        false => Frame::Grant { transfer, up_to },
                    };
                    self.tell(answer).await?;
                }
                Frame::Offer { transfer: id, .. } if id == transfer => {}
                Frame::Close { transfer: id } if id == transfer => return Err(self.timeout()),
                Frame::Unknown if is_silent => return Err(self.timeout()),
                _ => continue,
            }
            (self.last_progress, is_silent) = (Instant::now(), false);
        }
    }

    /// Ends the exchange without a word, since a reply will follow.
    pub(super) fn end_quietly(mut self) {
        self.to_close.take();
    }

    fn end(&mut self, how: Sent) -> Result<Sent, BusError> {
        self.to_close = None;
        Ok(how)
    }

    fn time_left(&self) -> Duration {
        self.patience.saturating_sub(self.last_progress.elapsed())
    }

    pub(super) fn timeout(&self) -> BusError {
        BusError::Timeout(self.to.clone(), self.patience)
    }

    async fn tell(&self, frame: Frame) -> Result<(), BusError> {
        self.transmit(frame.encode(Vec::new())?).await
    }

    async fn transmit(&self, payload: Bytes) -> Result<(), BusError> {
        let sending = self.bus.transmit(&self.to, self.inbox.as_ref(), payload);
        tokio::time::timeout(self.patience, sending).await.map_err(|_| self.timeout())?
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(transfer) = self.to_close {
            self.bus.tell_later(self.to.clone(), self.inbox.take(), Frame::Close { transfer });
        }
    }
}
