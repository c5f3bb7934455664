//! gRPC, and the replies that a client may ask for again.
//!
//! - `service`: the calls. `plans`, `config`, `upload`: the larger ones.
//! - `sessions`: finding a session, and ending it. `operation`: one execution and its replies.
//! - `threads`: deep stacks. `status`: errors.

/// How `$message` names its session.
macro_rules! caller {
    ($message:expr) => {
        crate::server::sessions::Caller {
            user: &$message.user_context,
            session_id: &$message.session_id,
            server_id: &$message.client_observed_server_side_session_id,
        }
    };
}

mod config;
mod operation;
mod plans;
mod service;
mod sessions;
mod status;
mod threads;
mod upload;

#[allow(clippy::default_constructed_unit_structs, reason = "tonic writes this")]
mod generated {
    tonic::include_proto!("spark.connect.SparkConnectService");
}

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use batchctl_client::Client;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;

use self::generated::spark_connect_service_server::SparkConnectServiceServer;
use self::sessions::{Sessions, Template, Timeouts};
use self::threads::Threads;
use crate::session::artifacts::Artifacts;
use crate::session::settings::Settings;
use crate::session::writes::{MAX_KEY_BYTES, Writes};
use crate::wire;

const IDLE_SETTING: &str = "spark.connect.session.manager.defaultSessionTimeout";
const DETACHED_SETTING: &str = "spark.connect.execute.manager.detachedTimeout";
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
const DETACHED_TIMEOUT: Duration = Duration::from_secs(60);

/// The kernel answers these probes, so a client that is only paused stays connected.
const KEEP_ALIVE: Duration = Duration::from_secs(20);

/// How long a server that is stopped waits for its jobs to end.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Options {
    pub client: Client,
    /// The bearer token that each request must have.
    pub token: Option<String>,
    /// What each session starts with: Spark's keys, and our own, such as `job.priority`.
    pub settings: Vec<(String, String)>,
    /// Set if it serves one program.
    pub program: Option<Program>,
}

pub struct Program {
    /// Its jobs are listed under this.
    pub name: String,
    /// Its `--id`. A rerun skips the writes that were committed under it.
    pub key: Option<String>,
    /// Its `--py-files`.
    pub files: Vec<PathBuf>,
}

struct Server {
    client: Client,
    /// The name of the one program that it serves.
    program: Option<String>,
    sessions: Sessions,
    threads: Threads,
}

/// Serves until `stopped` is cancelled. It then cancels the jobs that still run, and waits for them.
/// An error in `options` is returned by the first poll.
pub async fn serve(
    listener: TcpListener,
    options: Options,
    stopped: CancellationToken,
) -> Result<(), String> {
    let template = template(&options)?;
    let timeouts = timeouts(&template.settings, options.program.is_some())?;
    let (threads, stopped) = (Threads::new(), stopped.child_token());
    let server = Arc::new(Server {
        client: options.client,
        program: options.program.map(|it| it.name),
        sessions: Sessions::new(template, threads.clone(), stopped.clone()),
        threads,
    });
    let service = SparkConnectServiceServer::new(server.clone());
    let service = service.max_decoding_message_size(wire::MAX_MESSAGE_BYTES);
    let service =
        InterceptedService::new(service, move |call| authorise(call, options.token.as_deref()));
    let connections = TcpIncoming::from(listener)
        .with_nodelay(Some(true))
        .with_keepalive(Some(KEEP_ALIVE))
        .with_keepalive_interval(Some(KEEP_ALIVE));
    let outcome = tokio::select! {
        ended = tonic::transport::Server::builder().serve_with_incoming(service, connections) => {
            ended.map_err(|error| format!("cannot serve Spark Connect: {error}"))
        }
        () = expire(&server.sessions, &timeouts) => Ok(()),
        () = stopped.cancelled() => Ok(()),
    };
    stopped.cancel();
    server.sessions.release_all();
    let ended = tokio::time::timeout(STOP_TIMEOUT, server.threads.all_ended()).await;
    outcome.and(ended.map_err(|_| "some jobs have not ended; see `batchctl jobs`".into()))
}

async fn expire(sessions: &Sessions, timeouts: &Timeouts) {
    let interval = timeouts.idle.min(timeouts.detached) / 10;
    loop {
        tokio::time::sleep(interval).await;
        sessions.expire(timeouts);
    }
}

fn authorise(call: tonic::Request<()>, token: Option<&str>) -> Result<tonic::Request<()>, Status> {
    let Some(token) = token else { return Ok(call) };
    let header = call.metadata().get("authorization").map(|it| it.as_bytes());
    let given = header.and_then(|it| it.strip_prefix(b"Bearer ")).unwrap_or_default();
    // Digests have one length, so the time taken does not show the token's.
    let [given, token] = [given, token.as_bytes()].map(|it| digest(&SHA256, it));
    match verify_slices_are_equal(given.as_ref(), token.as_ref()) {
        Ok(()) => Ok(call),
        Err(_) => Err(Status::unauthenticated("the bearer token is missing or wrong")),
    }
}

fn template(options: &Options) -> Result<Template, String> {
    let settings = Settings::starting_with(&options.settings).map_err(|it| it.message)?;
    let key = options.program.as_ref().and_then(|it| it.key.clone());
    if key.as_ref().is_some_and(|it| !(1..=MAX_KEY_BYTES).contains(&it.len())) {
        return Err(format!("a program's --id must have 1 to {MAX_KEY_BYTES} bytes"));
    }
    let artifacts = Artifacts::default();
    for path in options.program.iter().flat_map(|it| &it.files) {
        let added = add_python_file(path, &artifacts);
        added.map_err(|cause| format!("--py-files {}: {cause}", path.display()))?;
    }
    let writes = key.map(|key| Arc::new(Writes::new(key)));
    Ok(Template { settings, artifacts, writes })
}

fn add_python_file(path: &Path, to: &Artifacts) -> Result<(), String> {
    let content = std::fs::read(path).map_err(|error| error.to_string())?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    to.add(&format!("pyfiles/{name}"), content.into()).map_err(|it| it.message)
}

fn timeouts(settings: &Settings, serves_program: bool) -> Result<Timeouts, String> {
    let time = |key, default| {
        let Some(value) = settings.given(key) else { return Ok(default) };
        let time = humantime::parse_duration(&value).ok().filter(|it| !it.is_zero());
        time.ok_or_else(|| format!("{key} must be a time such as 90s, not \"{value}\""))
    };
    // A program's server ends with it, so its sessions need not expire.
    let idle = time(IDLE_SETTING, if serves_program { Duration::MAX } else { IDLE_TIMEOUT })?;
    Ok(Timeouts { idle, detached: time(DETACHED_SETTING, DETACHED_TIMEOUT)? })
}
