//! Serving Spark Connect: `batchctl connect`, and the private server of a PySpark program.

use std::env::VarError;
use std::net::{SocketAddr, TcpListener};
use std::task::Poll;

use batchctl_connect::Options;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;

use crate::args::{Capacity, Connect};
use crate::error::CommandError;
use crate::http::listen;
use crate::in_process::in_process_for_spark;
use crate::session::Session;
use crate::terminal::{Interrupts, print};

/// It is never a flag, since every user of a machine can read those.
pub const TOKEN_VARIABLE: &str = "BATCHCTL_CONNECT_TOKEN";

pub async fn connect(args: Connect) -> Result<(), CommandError> {
    let token = token()?;
    if token.is_none() && !args.listen.ip().to_canonical().is_loopback() {
        return Err(CommandError::usage(format!(
            "whoever reaches {} could run code on the workers; set {TOKEN_VARIABLE}, or listen on loopback",
            args.listen
        )));
    }
    let Capacity { slots, memory, spill } = args.capacity;
    if !args.target.local && (slots.is_some() || memory.is_some() || spill.is_some()) {
        return Err(CommandError::usage("--slots, --memory and --spill need --local"));
    }
    let settings = args.catalogs.added_to(&args.set)?;
    let listener = listen(args.listen)?;
    let Session { submitter, mut interrupts } = match args.target.local {
        true => in_process_for_spark(&args.capacity).await?,
        false => args.target.server.open_with(Vec::new()).await?,
    };
    let client = submitter.client().clone();
    let options = Options { client, token, settings, program: None };
    let mut server = ConnectServer::start(listener, options).await?;
    print(format_args!("sc://{}", server.address))?;
    tokio::select! {
        error = server.failure() => return Err(error),
        error = submitter.node_failure() => return Err(error),
        () = interrupts.next() => {}
    }
    server.stop(&mut interrupts).await
}

fn token() -> Result<Option<String>, CommandError> {
    match std::env::var(TOKEN_VARIABLE) {
        Err(VarError::NotPresent) => Ok(None),
        Ok(token) if !token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic()) => {
            Ok(Some(token))
        }
        _ => Err(CommandError::usage(format!(
            "{TOKEN_VARIABLE} must be printable ASCII with no spaces, and not empty"
        ))),
    }
}

/// It serves while `failure` or `stop` is awaited.
pub struct ConnectServer {
    pub address: SocketAddr,
    serving: LocalBoxFuture<'static, Result<(), String>>,
    stopped: CancellationToken,
}

impl ConnectServer {
    pub async fn start(listener: TcpListener, options: Options) -> Result<Self, CommandError> {
        let address = listener.local_addr().map_err(CommandError::failed)?;
        listener.set_nonblocking(true).map_err(CommandError::failed)?;
        let listener = tokio::net::TcpListener::from_std(listener).map_err(CommandError::failed)?;
        let stopped = CancellationToken::new();
        let mut serving = batchctl_connect::serve(listener, options, stopped.clone()).boxed_local();
        // It checks its options before it waits for anything.
        match futures::poll!(&mut serving) {
            Poll::Ready(ended) => Err(CommandError::usage(cause(ended))),
            Poll::Pending => Ok(Self { address, serving, stopped }),
        }
    }

    /// Returns only if the server ends by itself. It must then not be stopped.
    pub async fn failure(&mut self) -> CommandError {
        CommandError::failed(cause((&mut self.serving).await))
    }

    /// Cancels the jobs that still run, and waits for them unless it is interrupted.
    pub async fn stop(self, interrupts: &mut Interrupts) -> Result<(), CommandError> {
        self.stopped.cancel();
        tokio::select! {
            ended = self.serving => ended.map_err(CommandError::failed),
            () = interrupts.next() => {
                Err(CommandError::cancelled("interrupted while cancelling; see `batchctl jobs`"))
            }
        }
    }
}

fn cause(ended: Result<(), String>) -> String {
    ended.err().unwrap_or_else(|| "the Spark Connect server has stopped".into())
}
