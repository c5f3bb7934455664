//! The constants on which both ends of a connection must agree.

/// rkyv has no schema evolution, so raise this with any change to any message.
pub const PROTOCOL_VERSION: u16 = 7;

/// The largest request or reply. Its receiver holds all of it in memory.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
