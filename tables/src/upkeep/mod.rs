//! Looking after tables.
//!
//! - `inspection`: what one is like. `preview`: what a sink would replace in it.
//! - `compaction`: which of its files to rewrite. `vacuum`: which to remove.

mod compaction;
mod inspection;
mod preview;
mod vacuum;

pub use self::compaction::Compaction;
pub use self::inspection::{Inspection, inspect};
pub use self::preview::{Replaced, replaced_by};
pub use self::vacuum::{Vacuumed, purge_job, vacuum};
