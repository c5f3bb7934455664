//! Carries a message larger than the transport's limit as several.
//!
//! This is for the odd large plan or status; the shuffle cuts its own stream. Losing one
//! fragment loses the message, which its sender then repeats whole.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use uuid::Uuid;

use crate::envelope::{self, Envelope, Message};
use crate::{BusError, message};

/// Half of the backlog at which a stock NATS server disconnects a reader.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// Room left in a transport message for an envelope and a small message beside the body.
pub(crate) const HEADROOM: usize = 256;

const MAX_PARTIAL_BYTES: usize = 8 * MAX_MESSAGE_BYTES;
const PARTIAL_LIFETIME: Duration = Duration::from_secs(30);

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Fragment {
    transfer: Uuid,
    offset: u64,
    total: u64,
}
message!(0: Fragment);

/// Cuts `bytes` into payloads of at most `limit` bytes.
pub(crate) fn split(bytes: Bytes, limit: usize) -> Result<Vec<Bytes>, BusError> {
    if bytes.len() <= limit {
        return Ok(vec![bytes]);
    }
    if bytes.len() > MAX_MESSAGE_BYTES {
        return Err(BusError::TooLarge(bytes.len()));
    }
    let (transfer, step) = (Uuid::now_v7(), limit - HEADROOM);
    let wrap = |(index, chunk): (usize, &[u8])| {
        let fragment =
            Fragment { transfer, offset: (index * step) as u64, total: bytes.len() as u64 };
        Ok(Envelope::new(&fragment, chunk.to_vec())?.bytes)
    };
    bytes.chunks(step).enumerate().map(wrap).collect()
}

/// Puts fragments together again. One connection's messages arrive in order.
#[derive(Default)]
pub(crate) struct Reassembler {
    partial: HashMap<Uuid, (Instant, Vec<u8>)>,
}

impl Reassembler {
    /// Gives a whole message once `payload` is or completes one.
    pub(crate) fn accept(&mut self, payload: Bytes) -> Result<Option<Bytes>, BusError> {
        if envelope::trailer(&payload)?.0 != Fragment::KIND {
            return Ok(Some(payload));
        }
        let (fragment, chunk) = envelope::open::<Fragment>(&payload)?;
        self.partial.retain(|_, (started, _)| started.elapsed() < PARTIAL_LIFETIME);
        let held: usize = self.partial.values().map(|(_, bytes)| bytes.len()).sum();
        let (started, mut bytes) =
            self.partial.remove(&fragment.transfer).unwrap_or_else(|| (Instant::now(), Vec::new()));
        if fragment.total > MAX_MESSAGE_BYTES as u64 || held > MAX_PARTIAL_BYTES {
            return Err(BusError::TooLarge(fragment.total as usize));
        } else if fragment.offset != bytes.len() as u64 {
            return Ok(None);
        }
        bytes.extend_from_slice(&chunk);
        if bytes.len() as u64 >= fragment.total {
            return Ok(Some(bytes.into()));
        }
        self.partial.insert(fragment.transfer, (started, bytes));
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_of_an_oversized_message_is_refused() {
        let start = Fragment { transfer: Uuid::nil(), offset: 0, total: u64::MAX };
        let accepted = Reassembler::default().accept(Envelope::new(&start, vec![7]).unwrap().bytes);
        assert!(matches!(accepted, Err(BusError::TooLarge(_))));
    }

    #[test]
    fn a_missing_fragment_loses_the_message_rather_than_shortening_it() {
        let pieces = split(vec![7; 5000].into(), 1024).unwrap();
        assert!(pieces.len() > 2 && pieces.iter().all(|piece| piece.len() <= 1024));
        for missing in 0..pieces.len() {
            let mut reassembler = Reassembler::default();
            for (_, piece) in pieces.iter().enumerate().filter(|(index, _)| *index != missing) {
                assert_eq!(reassembler.accept(piece.clone()).unwrap(), None);
            }
        }
    }
}
