//! Finding text after a closing quote. The parser takes it for more of the field, so a quote that
//! is escaped another way, or left open, would change values and join rows with no error.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;

use parking_lot::Mutex;

use super::csv_records::Marks;

/// Where such text starts, in order.
#[derive(Clone, Default)]
pub(super) struct Strays(Arc<Mutex<VecDeque<u64>>>);

impl Strays {
    /// Whether there were any.
    pub(super) fn take_before(&self, end: u64) -> bool {
        let mut places = self.0.lock();
        let count = places.partition_point(|place| *place < end);
        places.drain(..count).len() > 0
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    FieldStart,
    Bare,
    Quoted,
    Escaped,
    Closed,
    /// Spaces have followed the closing quote.
    Padding,
}

/// Passes a whole file's bytes on.
pub(super) struct QuoteWatch<R> {
    bytes: R,
    marks: Marks,
    state: State,
    position: u64,
    strays: Strays,
}

impl<R> QuoteWatch<R> {
    pub(super) fn new(bytes: R, marks: Marks) -> (Self, Strays) {
        let strays = Strays::default();
        (
            Self { bytes, marks, state: State::FieldStart, position: 0, strays: strays.clone() },
            strays,
        )
    }
}

impl<R: Read> Read for QuoteWatch<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        use State::*;
        let read = self.bytes.read(buffer)?;
        let start = match &buffer[..read] {
            bytes if matches!(self.state, FieldStart | Bare) && !bytes.contains(&b'"') => {
                read.saturating_sub(1)
            }
            [0xef, 0xbb, 0xbf, ..] if self.position == 0 => 3,
            _ => 0,
        };
        for (place, &byte) in (self.position..).zip(&buffer[..read]).skip(start) {
            self.state = match (self.state, byte) {
                (Quoted, b'"') => Closed,
                (Quoted, _) if Some(byte) == self.marks.escape => Escaped,
                (Quoted | Escaped, _) | (FieldStart | Closed, b'"') => Quoted,
                _ if byte == self.marks.delimiter || byte == b'\n' || byte == b'\r' => FieldStart,
                (Closed | Padding, b' ') => Padding,
                (Closed | Padding, _) => {
                    self.strays.0.lock().push_back(place);
                    Bare
                }
                _ => Bare,
            };
        }
        self.position += read as u64;
        Ok(read)
    }
}
