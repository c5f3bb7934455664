//! `batchctl backfill`: one job for each day. Each commit records its day along with its rows,
//! so the tables themselves show where to resume.

use std::cell::Cell;
use std::collections::BTreeMap;

use batchctl_client::JobStatus;
use batchctl_job::engine::Mark;
use batchctl_job::{JobSpec, Mode};
use chrono::{Days, NaiveDate, Utc};
use futures::{StreamExt, stream};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::args;
use crate::error::CommandError;
use crate::job::Runnable;
use crate::session::Session;
use crate::terminal::{count, plain, print_json, seconds, tell};
use crate::upkeep::blocking;

const MAX_DAYS: i64 = 40_000;

/// For each sink: the days that it has, and the checksum of the job that wrote each.
type Committed = Vec<BTreeMap<NaiveDate, u32>>;

/// Its JSON form is a promise.
#[derive(Serialize)]
struct Day {
    day: NaiveDate,
    /// A job's state, or `skipped`, `pending` or `unknown`.
    state: String,
    job: Option<String>,
    error: Option<String>,
}

pub async fn backfill(mut args: args::Backfill) -> Result<(), CommandError> {
    let param = take_day_param(&mut args)?;
    let Runnable::Job(spec) = args.job()?.runnable().await? else {
        return Err(CommandError::usage(
            "a backfill of a script is not supported; it needs a .toml job with sinks",
        ));
    };
    check_sinks(&spec, &args)?;
    // Such a sink reads its table, so days that ran together would conflict.
    if spec.sinks().iter().any(|(_, sink)| sink.changes_rows()) {
        args.parallel = 1;
    }
    let (committed, first_day) = committed_days(&spec, &param).await?;
    // Lookback days run first. If one failed after the watermark had moved, no rerun would find it.
    let mut runs = [Vec::new(), Vec::new()];
    let mut days = BTreeMap::new();
    for (day, again) in days_to_consider(&args, &committed, first_day)? {
        let run = spec.for_day(&param, day)?;
        let checksum = run.mark.as_ref().map(|mark| mark.job_checksum);
        // An incremental run goes forward, even if the job has changed.
        let has_it = |sink: &BTreeMap<_, u32>| {
            sink.get(&day).is_some_and(|it| args.incremental || Some(*it) == checksum)
        };
        let is_due = again || !committed.iter().all(has_it);
        let mut sinks = spec.sinks().into_iter().zip(&committed);
        let differs =
            |days: &BTreeMap<_, u32>| days.get(&day).is_some_and(|it| Some(*it) != checksum);
        if let Some(((name, _), _)) =
            sinks.find(|((_, sink), days)| is_due && sink.mode == Mode::Append && differs(days))
        {
            return Err(CommandError::usage(format!(
                "sink {name}: {day} was appended by another version of this job, or with other parameters; start after it, or give this job another `name`"
            )));
        }
        let state = if is_due { "pending" } else { "skipped" }.into();
        days.insert(day, Day { day, state, job: None, error: None });
        runs[usize::from(!again)].extend(is_due.then_some((day, run)));
    }
    let due: Vec<_> = runs.iter().flatten().map(|(day, _)| *day).collect();
    if let skipped @ 1.. = days.len() - due.len() {
        tell(format_args!("skipping {} that the sinks already have", count(skipped as u64, "day")));
    }
    let outcome = match args.dry_run || due.is_empty() {
        true => {
            due.iter().for_each(|day| tell(format_args!("{day}: would run")));
            Ok(())
        }
        false => run_all(args.target.open(&spec).await?, runs, args.parallel, &mut days).await,
    };
    if outcome.is_ok() && !args.dry_run && !due.is_empty() {
        let (committed, _) = committed_days(&spec, &param).await?;
        for day in due.iter().filter(|day| !committed.iter().all(|sink| sink.contains_key(day))) {
            tell(format_args!("{day} had no input, so the next backfill runs it again"));
        }
    }
    if args.json {
        print_json(&serde_json::json!({ "days": days.values().collect::<Vec<_>>() }))?;
    }
    outcome
}

/// Finds the one `--param` with no value, and gives it a placeholder so the job can be checked.
fn take_day_param(args: &mut args::Backfill) -> Result<String, CommandError> {
    let mut bare = args.param.iter_mut().filter(|param| !param.contains('='));
    let (Some(param), None) = (bare.next(), bare.next()) else {
        return Err(CommandError::usage(
            "name the one parameter that takes the day, as in --param date",
        ));
    };
    Ok(std::mem::replace(param, format!("{param}={}", NaiveDate::default())).trim().into())
}

fn check_sinks(spec: &JobSpec, args: &args::Backfill) -> Result<(), CommandError> {
    let refuse = |name, why| {
        Err(CommandError::usage(format!("sink {name}: {why}; use mode overwrite-partitions")))
    };
    if spec.sinks().is_empty() {
        return Err(CommandError::usage("a backfill needs a .toml job with sinks"));
    }
    spec.sinks().into_iter().try_for_each(|(name, sink)| match sink.mode {
        Mode::OverwritePartitions => Ok(()),
        _ if sink.changes_rows() => Ok(()),
        Mode::Append if args.force || args.lookback > 0 => {
            refuse(name, "a day that was appended cannot be run again")
        }
        Mode::Append => Ok(()),
        _ => refuse(name, "each day's run would replace or refuse the others"),
    })
}

/// Also returns the first day that was ever run, even if it had no input.
async fn committed_days(
    spec: &JobSpec,
    param: &str,
) -> Result<(Committed, Option<NaiveDate>), CommandError> {
    let series = spec.for_day(param, NaiveDate::default())?.mark.map(|mark| mark.series);
    let is_own = |mark: &&Mark| Some(&mark.series) == series.as_ref();
    let (mut committed, mut tried) = (Vec::new(), Vec::new());
    for (_, sink) in spec.sinks() {
        let days = blocking(move || batchctl_tables::backfill_days(&sink.path)).await?;
        tried.extend(days.done.iter().chain(&days.empty).filter(is_own).map(|mark| mark.day));
        let done = days.done.iter().rev().filter(is_own);
        committed.push(done.map(|mark| (mark.day, mark.job_checksum)).collect());
    }
    Ok((committed, tried.into_iter().min()))
}

/// Returns each day, and whether it must run even if the sinks already have it.
fn days_to_consider(
    args: &args::Backfill,
    committed: &Committed,
    first_day: Option<NaiveDate>,
) -> Result<Vec<(NaiveDate, bool)>, CommandError> {
    let from = args.from.or(first_day).ok_or_else(|| {
        CommandError::usage(
            "the sinks have no watermark of this job yet; give its first day with --from",
        )
    })?;
    let to = args.to.unwrap_or_else(|| Utc::now().date_naive() - Days::new(1));
    if args.from.is_some() && to < from || (to - from).num_days() >= MAX_DAYS {
        return Err(CommandError::usage(format!(
            "from {from} to {to} is not 1 to {MAX_DAYS} days"
        )));
    }
    let watermark = committed.iter().flat_map(|sink| sink.keys().copied()).max();
    let watermark = watermark.filter(|_| args.incremental);
    watermark.iter().for_each(|day| tell(format_args!("the watermark is {day}")));
    let is_recent = |day: NaiveDate| {
        watermark.is_some_and(|it| (0..args.lookback.into()).contains(&(it - day).num_days()))
    };
    Ok(from
        .iter_days()
        .take_while(|day| *day <= to)
        .map(|day| (day, args.force || is_recent(day)))
        .collect())
}

/// Starts no more days once one has failed, and returns the first error.
async fn run_all(
    mut session: Session,
    phases: [Vec<(NaiveDate, JobSpec)>; 2],
    parallel: u16,
    days: &mut BTreeMap<NaiveDate, Day>,
) -> Result<(), CommandError> {
    let (interrupted, has_stopped, total) =
        (CancellationToken::new(), Cell::new(false), phases.iter().flatten().count());
    let Session { submitter, interrupts } = &mut session;
    let run = async |(day, spec): (NaiveDate, JobSpec)| {
        (day, async { submitter.run_quietly(spec.request(None)?, &interrupted).await }.await)
    };
    let phase = |runs: Vec<_>| {
        let due = stream::iter(runs).take_while(|_| std::future::ready(!has_stopped.get()));
        due.map(&run).buffer_unordered(parallel.into())
    };
    let mut ended = std::pin::pin!(stream::iter(phases).flat_map(phase));
    let (mut first_error, mut succeeded) = (None, 0);
    loop {
        let (day, outcome) = tokio::select! {
            ended = ended.next() => match ended { Some(ended) => ended, None => break },
            () = interrupts.next() => {
                if interrupted.is_cancelled() {
                    return Err(CommandError::cancelled("interrupted twice; some days may still be running"));
                }
                tell("cancelling the days that are running");
                has_stopped.set(true);
                interrupted.cancel();
                continue;
            }
        };
        let (report, error) = report(day, outcome);
        days.insert(day, report);
        has_stopped.set(has_stopped.get() || error.is_some());
        succeeded += usize::from(error.is_none());
        first_error = first_error.or(error);
    }
    let progress = format!("{succeeded} of {} done", count(total as u64, "day"));
    let cut_short =
        (succeeded < total).then(|| CommandError::cancelled("the backfill was cancelled"));
    match first_error.or(cut_short) {
        Some(error) => {
            Err(error.with_line(format_args!("{progress}; the same command goes on from there")))
        }
        None => {
            tell(progress);
            Ok(())
        }
    }
}

fn report(day: NaiveDate, outcome: Result<JobStatus, CommandError>) -> (Day, Option<CommandError>) {
    let (state, job, error) = match &outcome {
        Ok(status) => {
            let rows = count(status.outputs.iter().map(|output| output.rows).sum::<u64>(), "row");
            tell(format_args!(
                "{day}: {} after {}, {rows} written",
                status.state,
                seconds(status.elapsed_ms)
            ));
            let error =
                status.error.clone().map(|failure| CommandError::from(failure.context(day)));
            (status.state.to_string(), Some(status.id.to_string()), error)
        }
        Err(error) => {
            tell(format_args!("{day}: {}", plain(&error.message)));
            ("unknown".into(), None, outcome.err())
        }
    };
    (Day { day, state, job, error: error.as_ref().map(|it| it.message.clone()) }, error)
}
