//! `batchctl run` and `batchctl submit`.

use crate::args;
use crate::dry_run::dry_run;
use crate::error::CommandError;
use crate::in_process::{in_process, in_process_for_spark};
use crate::job::Runnable;
use crate::program::Launch;
use crate::script::{only_job, refuse_for_statements, run_statements};
use crate::terminal::{print, print_json};

pub async fn run(args: args::Run) -> Result<(), CommandError> {
    let flags = [("--dry-run", args.dry_run)];
    if let Some(launch) = Launch::of(&args.job, &args.program, &flags)? {
        return launch.run(in_process_for_spark(&args.capacity).await?, None).await;
    }
    let (spec, mut session) = match args.job.runnable().await? {
        runnable if args.dry_run => {
            return dry_run(&runnable.one_job("--dry-run").await?, None, args.job.json).await;
        }
        Runnable::Job(spec) => {
            let session = in_process(&spec, &args.capacity).await?;
            (spec, session)
        }
        Runnable::Script(script) => {
            let mut session = in_process_for_spark(&args.capacity).await?;
            if !script.is_one_job() {
                return run_statements(script, &mut session, &args.job, None).await;
            }
            (only_job(script, &mut session).await?, session)
        }
    };
    session.run(spec.request(None)?, args.job.format(), args.job.json).await.map(drop)
}

pub async fn submit(args: args::Submit) -> Result<(), CommandError> {
    let flags = [("--dry-run", args.dry_run), ("--detach", args.detach)];
    if let Some(launch) = Launch::of(&args.job, &args.program, &flags)? {
        return launch.run(args.server.open_with(Vec::new()).await?, args.id).await;
    }
    let runnable = args.job.runnable().await?;
    let prints = match &runnable {
        Runnable::Job(spec) => spec.destinations().is_empty(),
        Runnable::Script(script) => {
            refuse_for_statements(script, &flags)?;
            script.is_one_job() && args.job.output.is_none()
        }
    };
    if prints && (args.detach || args.id.is_some()) {
        return Err(CommandError::usage(
            "--detach and --id need an --output, because there may be no client to print the result",
        ));
    }
    let (spec, mut session) = match runnable {
        runnable if args.dry_run => {
            let spec = runnable.one_job("--dry-run").await?;
            return dry_run(&spec, Some(&args.server), args.job.json).await;
        }
        Runnable::Job(spec) => {
            let session = args.server.open(&spec).await?;
            (spec, session)
        }
        Runnable::Script(script) if script.is_one_job() => {
            let mut session = args.server.open_with(Vec::new()).await?;
            (only_job(script, &mut session).await?, session)
        }
        Runnable::Script(script) => {
            args.id.iter().try_for_each(|key| script.check_key(key))?;
            let mut session = args.server.open_with(Vec::new()).await?;
            return run_statements(script, &mut session, &args.job, args.id).await;
        }
    };
    let request = spec.request(args.id)?;
    match (args.detach, args.job.json) {
        (false, json) => session.run(request, args.job.format(), json).await.map(drop),
        (true, false) => print(session.submit(request).await?.id()),
        (true, true) => print_json(session.submit(request).await?.accepted_status()),
    }
}
