//! A client's own rows, and cached ones.
//!
//! - `local`: a client's own rows. `layout`: their types.
//! - `caching`: `cache()` and checkpoints. `holding`: the jobs that keep their rows.
//! - `substitution`: making a plan read those. `fingerprints`: recognising its cached parts.
//! - `inputs`: reaching those parts.
//! - `listings`: the files that a DataFrame goes on reading.

mod caching;
mod fingerprints;
mod holding;
mod inputs;
mod layout;
mod listings;
mod local;
mod substitution;

pub(crate) use self::{
    caching::{
        checkpoint, checkpointed, persist, remove_checkpoint, storage_level, unpersist,
        unpersist_all, written,
    },
    fingerprints::fingerprint,
    holding::with_caches,
    listings::{list_anew, listings_at, note_files},
    local::{local, local_batches, rows},
};
