//! Looking after tables.
//!
//! - `inspection`: what one is like. `preview`: what a sink would replace in it.
//! - `compaction`: which of its files to rewrite. `leftovers`: which to remove.

mod compaction;
mod inspection;
mod leftovers;
mod preview;

pub use self::compaction::Compaction;
pub use self::inspection::{Inspection, inspect};
pub use self::leftovers::{Vacuumed, vacuum};
pub use self::preview::{Replaced, replaced_by};
