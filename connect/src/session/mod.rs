//! What outlives a request.
//!
//! - `settings`: `spark.conf`. `artifacts`: the files and rows that a client has uploaded.
//! - `views`: temporary views. `catalogs`: where tables are. `functions`: registered Python functions.
//! - `reads`: what has been learnt of the tables that were read. `caches`: cached DataFrames.
//! - `script`: what a script's session has besides.
//! - `writes`: the keys of a program's writes. `pivots`: the values that were found for pivots.

pub(crate) mod artifacts;
pub(crate) mod caches;
pub(crate) mod catalogs;
pub(crate) mod functions;
pub(crate) mod pivots;
pub(crate) mod reads;
pub(crate) mod script;
pub(crate) mod settings;
pub(crate) mod views;
pub(crate) mod writes;

/// Each part has a lock of its own, which is never held while a job runs.
#[derive(Default)]
pub(crate) struct Session {
    pub settings: settings::Settings,
    pub artifacts: artifacts::Artifacts,
    pub views: views::Views,
    pub catalogs: catalogs::Catalogs,
    pub functions: functions::Functions,
    pub reads: reads::Reads,
    pub pivots: pivots::Pivots,
    pub caches: caches::Caches,
    /// Set for a program that has an `--id`.
    pub writes: Option<std::sync::Arc<writes::Writes>>,
    pub script: Option<script::ScriptState>,
    pub describer: batchctl_sql::Describer,
}
