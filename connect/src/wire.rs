//! Decoding messages, which prost does with no limit on how deep they nest.

use std::io::Read;

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::error::{Error, Exception, Result};
use crate::proto::analyze_plan_request::Analyze;
use crate::proto::plan::{CompressedOperation, OpType, compressed_operation};
use crate::proto::{CompressionCodec, Plan};

/// The limit of clients too. It also holds for a plan once it is decompressed.
pub(crate) const MAX_MESSAGE_BYTES: usize = 128 << 20;

/// A step of a DataFrame, or a call in an expression, is two levels.
const MAX_LEVELS: usize = 10_000;

/// The stack of the threads that may hold a plan. What is never touched costs no memory.
pub(crate) const DEEP_STACK_BYTES: usize = 512 << 20;

/// What decoding may use of any other thread's stack.
const SHALLOW_STACK_BYTES: usize = 256 << 10;

/// For a message that has no plan in it.
pub(crate) fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    decode_within(bytes, SHALLOW_STACK_BYTES)
}

/// The message must be decoded, used and dropped on a deep stack.
pub(crate) fn decode_deep<M: Message + Default>(bytes: Bytes) -> Result<M> {
    if nests_deeper_than(MAX_LEVELS, &bytes) {
        return Err(too_deep());
    }
    decode_within(bytes, DEEP_STACK_BYTES / 2)
}

/// The plan as it would have been sent without compression.
pub(crate) fn decompress(plan: &mut Option<Plan>) -> Result<()> {
    let Some(Plan { op_type: Some(operation) }) = plan else { return Ok(()) };
    let OpType::CompressedOperation(compressed) = operation else { return Ok(()) };
    let bytes = decompressed(compressed)?;
    *operation = match compressed.op_type() {
        compressed_operation::OpType::Relation => OpType::Root(decode_deep(bytes)?),
        compressed_operation::OpType::Command => OpType::Command(decode_deep(bytes)?),
        compressed_operation::OpType::Unspecified => return Err(malformed("its plan has no kind")),
    };
    Ok(())
}

pub(crate) fn decompress_all(question: &mut Analyze) -> Result<()> {
    match question {
        Analyze::Schema(it) => decompress(&mut it.plan),
        Analyze::Explain(it) => decompress(&mut it.plan),
        Analyze::TreeString(it) => decompress(&mut it.plan),
        Analyze::IsLocal(it) => decompress(&mut it.plan),
        Analyze::IsStreaming(it) => decompress(&mut it.plan),
        Analyze::InputFiles(it) => decompress(&mut it.plan),
        Analyze::SemanticHash(it) => decompress(&mut it.plan),
        Analyze::SameSemantics(it) => {
            decompress(&mut it.target_plan).and_then(|()| decompress(&mut it.other_plan))
        }
        _ => Ok(()),
    }
}

fn decompressed(compressed: &CompressedOperation) -> Result<Bytes> {
    if compressed.compression_codec() != CompressionCodec::Zstd {
        return Err(Error::unsupported("compressing a plan with anything but zstd"));
    }
    let mut bytes = Vec::new();
    let reader = zstd::Decoder::new(&compressed.data[..]).map_err(malformed)?;
    reader.take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(malformed)?;
    if bytes.len() > MAX_MESSAGE_BYTES {
        let message = format!("the plan is over the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
        return Err(Exception::IllegalArgument.because(message));
    }
    Ok(bytes.into())
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Exception::IllegalArgument.because(format!("the request cannot be decoded: {cause}"))
}

fn too_deep() -> Error {
    Exception::Analysis.because(format!(
        "the plan is over the limit of {MAX_LEVELS} levels, or about {} chained calls; use withColumns, or checkpoint it",
        MAX_LEVELS / 2
    ))
}

/// It needs no schema: every field that has a length is taken for a message, until it proves not
/// to be one. So the depth that it finds is never too small.
fn nests_deeper_than(levels: usize, message: &[u8]) -> bool {
    let mut open = vec![message];
    while let Some(rest) = open.last_mut() {
        match next_with_length(rest) {
            Some(_) if open.len() > levels => return true,
            Some(inner) => open.push(inner),
            None => drop(open.pop()),
        }
    }
    false
}

fn next_with_length<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    while !rest.is_empty() {
        match decode_key(rest).ok()?.1 {
            WireType::Varint => drop(decode_varint(rest).ok()?),
            WireType::SixtyFourBit => *rest = rest.get(8..)?,
            WireType::ThirtyTwoBit => *rest = rest.get(4..)?,
            WireType::StartGroup | WireType::EndGroup => {}
            WireType::LengthDelimited => {
                let length = decode_varint(rest).ok()?.try_into().ok()?;
                return rest.split_off(..length);
            }
        }
    }
    None
}

fn decode_within<M: Message + Default>(bytes: Bytes, stack_bytes: usize) -> Result<M> {
    let mut guard = StackGuard { bytes, start: stack_address(), stack_bytes, has_run_out: false };
    let decoded = M::decode(&mut guard);
    if guard.has_run_out { Err(too_deep()) } else { decoded.map_err(malformed) }
}

/// Ends the input before the stack runs out. Counting levels is not enough: prost also recurses
/// to skip protobuf's groups, and ordinary text looks like any number of those.
struct StackGuard {
    bytes: Bytes,
    start: usize,
    stack_bytes: usize,
    has_run_out: bool,
}

fn stack_address() -> usize {
    std::ptr::from_ref(std::hint::black_box(&std::hint::black_box(0_u8))).addr()
}

impl Buf for StackGuard {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if stack_address().abs_diff(self.start) > self.stack_bytes {
            self.has_run_out = true;
            self.bytes.clear();
        }
    }

    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        self.bytes.split_to(length)
    }
}

/// The codec of the generated service, which leaves messages as bytes.
#[derive(Default)]
pub(crate) struct Undecoded;

impl Codec for Undecoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Undecoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(
        &mut self,
        message: Bytes,
        to: &mut EncodeBuf<'_>,
    ) -> std::result::Result<(), Status> {
        to.put(message);
        Ok(())
    }
}

impl Decoder for Undecoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> std::result::Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}
