//! A file's header and blocks. The reader of `arrow-avro` cannot start within a file, and takes a
//! file that is cut short for a whole one.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use memchr::memmem;

use crate::files::text::{MAX_RECORD_BYTES, ReadError};
use crate::{PinnedFile, storage};

const MAGIC: &[u8] = b"Obj\x01";
const MARKER_BYTES: u64 = 16;
const BUFFER_BYTES: usize = 64 << 10;
const MAX_BLOCK_BYTES: u64 = MAX_RECORD_BYTES as u64;

pub(super) fn damaged(reason: impl std::fmt::Display) -> ReadError {
    ReadError::File(format!("this is not a readable Avro file: {reason}"))
}

struct Stream {
    bytes: BufReader<Box<dyn Read + Send>>,
    position: u64,
    size: u64,
}

impl Stream {
    fn open(file: &PinnedFile, position: u64) -> Result<Self, ReadError> {
        let source = storage::open(&file.path, position..file.size).map_err(ReadError::Storage)?;
        Ok(Self {
            bytes: BufReader::with_capacity(BUFFER_BYTES, source),
            position,
            size: file.size,
        })
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), ReadError> {
        self.position += bytes.len() as u64;
        if self.position > self.size {
            return Err(damaged("it is cut short"));
        }
        self.bytes.read_exact(bytes).map_err(ReadError::Storage)
    }

    fn take(&mut self, length: u64) -> Result<Vec<u8>, ReadError> {
        if length > self.size - self.position {
            return Err(damaged("it is cut short"));
        } else if length > MAX_BLOCK_BYTES {
            return Err(too_large());
        }
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn long(&mut self) -> Result<i64, ReadError> {
        let (mut zigzag, mut byte) = (0_u64, [0]);
        for shift in (0..u64::BITS).step_by(7) {
            self.fill(&mut byte)?;
            zigzag |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(damaged("a number is too long"))
    }

    fn length(&mut self) -> Result<u64, ReadError> {
        self.long()?.try_into().map_err(|_| damaged("a length is negative"))
    }

    fn sized(&mut self) -> Result<Vec<u8>, ReadError> {
        let length = self.length()?;
        self.take(length)
    }

    /// Moves past the next `marker`. If none ends before `limit`, it moves at least that far.
    fn skip_past(&mut self, marker: &[u8], limit: u64) -> Result<(), ReadError> {
        let mut window = Vec::new();
        while self.position < limit {
            let (kept, new) = (window.len(), self.bytes.fill_buf().map_err(ReadError::Storage)?);
            if new.is_empty() {
                return Err(ReadError::Storage(io::ErrorKind::UnexpectedEof.into()));
            }
            window.extend(new);
            let found = memmem::find(&window, marker).map(|start| start + marker.len());
            let used = found.unwrap_or(window.len()) - kept;
            self.bytes.consume(used);
            self.position += used as u64;
            if found.is_some() {
                break;
            }
            window.drain(..window.len().saturating_sub(marker.len() - 1));
        }
        Ok(())
    }
}

fn too_large() -> ReadError {
    ReadError::File(format!("an Avro block of over {} MiB is not supported", MAX_BLOCK_BYTES >> 20))
}

pub(super) struct Container {
    stream: Stream,
    metadata: HashMap<Vec<u8>, Vec<u8>>,
    /// It ends the header and each block.
    marker: Vec<u8>,
    /// No block is read that starts here or later.
    end: u64,
}

pub(super) struct Block {
    pub rows: u64,
    pub stored: Vec<u8>,
}

impl Container {
    /// Reads the header, and finds the first block that starts in `split`.
    pub(super) fn open(file: &PinnedFile, split: Range<u64>) -> Result<Self, ReadError> {
        let (mut stream, mut metadata) = (Stream::open(file, 0)?, HashMap::new());
        if stream.take(file.size.min(MAGIC.len() as u64))? != MAGIC {
            return Err(damaged("it does not start as one"));
        }
        while let count = stream.long()?
            && count != 0
        {
            // A negative count is followed by the size of its entries.
            if count < 0 {
                stream.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                metadata.insert(stream.sized()?, stream.sized()?);
            }
        }
        let (marker, end) = (stream.take(MARKER_BYTES)?, split.end.min(file.size));
        if split.start > stream.position {
            stream = Stream::open(file, split.start - MARKER_BYTES)?;
            stream.skip_past(&marker, end)?;
        }
        Ok(Self { stream, metadata, marker, end })
    }

    pub(super) fn property(&self, key: &str) -> Option<&[u8]> {
        self.metadata.get(key.as_bytes()).map(Vec::as_slice)
    }

    pub(super) fn next_block(&mut self) -> Result<Option<Block>, ReadError> {
        let start = self.stream.position;
        if start >= self.end {
            return Ok(None);
        }
        let block = Block { rows: self.stream.length()?, stored: self.stream.sized()? };
        match self.stream.take(MARKER_BYTES)? == self.marker {
            true => Ok(Some(block)),
            false => Err(damaged(format_args!("the block at byte {start} lacks its marker"))),
        }
    }

    pub(super) fn decompress(&self, stored: Vec<u8>) -> Result<Vec<u8>, ReadError> {
        let unreadable = |error| damaged(format_args!("a block cannot be decompressed: {error}"));
        let decoder: Box<dyn Read> = match self.property("avro.codec").unwrap_or(b"null") {
            b"null" => return Ok(stored),
            b"snappy" => return unsnap(&stored),
            b"deflate" => Box::new(flate2::bufread::DeflateDecoder::new(&stored[..])),
            b"zstandard" => Box::new(zstd::Decoder::with_buffer(&stored[..]).map_err(unreadable)?),
            b"bzip2" => Box::new(bzip2::bufread::BzDecoder::new(&stored[..])),
            b"xz" => Box::new(liblzma::bufread::XzDecoder::new(&stored[..])),
            other => {
                let name = String::from_utf8_lossy(other);
                return Err(ReadError::File(format!(
                    "the Avro codec {name:.100} is not supported"
                )));
            }
        };
        let mut plain = Vec::new();
        decoder.take(MAX_BLOCK_BYTES + 1).read_to_end(&mut plain).map_err(unreadable)?;
        if plain.len() as u64 > MAX_BLOCK_BYTES { Err(too_large()) } else { Ok(plain) }
    }
}

/// A checksum of the plain bytes follows the compressed ones.
fn unsnap(stored: &[u8]) -> Result<Vec<u8>, ReadError> {
    let (body, checksum) = stored.split_last_chunk().ok_or_else(|| damaged("a block is empty"))?;
    if snap::raw::decompress_len(body).map_err(damaged)? as u64 > MAX_BLOCK_BYTES {
        return Err(too_large());
    }
    let plain = snap::raw::Decoder::new().decompress_vec(body).map_err(damaged)?;
    match crc32fast::hash(&plain) == u32::from_be_bytes(*checksum) {
        true => Ok(plain),
        false => Err(damaged("a block does not match its checksum")),
    }
}
