//! A Spark Connect server. It is a client of the cluster, and each action is an ordinary job.
//!
//! Each request is served on a thread of its own with a large stack, so all below `server` blocks.
//! A module imports only those listed after it.
//!
//! - `server`: gRPC, and the replies that a client may ask for again. `script`: a session with no gRPC.
//! - `commands`, `analysis`: what each kind of request does.
//! - `decode`: from Spark's messages to the unresolved plan.
//! - `delta_api`: Delta's `DeltaTable`, and `df.mergeInto`.
//! - `statements`: `spark.sql`, views and the catalog. `show`: rows and schemas as text.
//! - `files`: `spark.read` and `df.write`.
//! - `actions`: running a plan to its end as a job.
//! - `stored`: a client's own rows, and cached ones.
//! - `results`: rows as a client receives them.
//! - `request`: describing a plan, and submitting it as a job.
//! - `session`: what outlives a request.
//! - `types`: Spark's types as messages. `wire`: decoding those within limits. `error`: what a client raises.

mod actions;
mod analysis;
mod commands;
mod decode;
mod delta_api;
mod error;
mod files;
mod request;
mod results;
mod script;
mod server;
mod session;
mod show;
mod statements;
mod stored;
mod types;
mod wire;

pub use script::{Console, Script, ScriptContext, ScriptError};
pub use server::{Options, Program, serve};
use spark_connect_proto as proto;
pub use statements::upkeep::MIN_SAFE_VACUUM_AGE;
