//! Writing a sink's rows to files that no reader sees until they are committed.
//!
//! - `target`: the plan of a sink, given the table that is there. `matching`: its columns.
//! - `reads`: what its commit must know of the job's scans.
//! - `writer`: one attempt's files. `destination`: where they go. `cast`: the types that they hold.
//! - `stored`: the names and field ids that they hold.
//! - `file`: one of those files. `text`: its rows as CSV or JSON Lines. `avro`: as Avro.
//! - `json_maps`: maps whose keys are not strings, in JSON. `lines`: rows that are text already.

mod avro;
mod cast;
mod destination;
mod file;
mod json_maps;
mod lines;
mod matching;
mod reads;
mod stored;
mod target;
mod text;
mod writer;

pub use self::target::{Target, WriteContext};
pub use self::text::{csv_header, csv_lines, json_lines};
pub use self::writer::{Layout, StagedWriter};
