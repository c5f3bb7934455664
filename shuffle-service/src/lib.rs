//! The push shuffle: map attempts push compressed Arrow blocks to a shuffle node, their
//! *home*, and reducers fetch them with proof that nothing is missing.
//!
//! Imports only the bus. It is handed partition ids and knows nothing of plans.
//!
//! - `block`: a block's frame and checksum. `codec`: its payload.
//! - `gather`, `order`: picking rows from many batches, and ordering them by key.
//! - `protocol`: the messages.
//! - `writer`: sorts and encodes a map attempt's rows, and pushes them.
//! - `server`: the shuffle node's actor and its store.
//! - `reader`: verified reads, in map order or merged by key.
//! - `data_plane`: the connections through which writers and readers reach each home.
//! - `relocate`: copying an attempt's output from a home that is leaving.
//! - `memory`: how writer and reader share their task's budget. `spill`: its files.
//! - `queue`: batches that an operator holds within that budget.

mod block;
mod codec;
mod data_plane;
mod error;
mod gather;
mod memory;
mod order;
pub mod protocol;
mod queue;
mod reader;
mod relocate;
mod server;
mod spill;
mod writer;

pub use data_plane::DataPlane;
pub use error::ShuffleError;
pub use gather::{batch_bytes, compact};
pub use memory::Reservation;
pub use order::{KeyEncoder, SortKey};
pub use queue::BatchQueue;
pub use reader::{BatchStream, ShuffleReader};
pub use relocate::relocate;
pub use server::{ServerOptions, ShuffleServer, Usage, UsageQuery};
pub use spill::{OverQuota, SpillFile, SpillSpace};
pub use writer::{Destination, ShuffleWriter};
