//! `inspect`, `compact` and `vacuum`.

use std::time::Duration;

use batchctl_client::Failure;
use batchctl_connect::MIN_SAFE_VACUUM_AGE;
use batchctl_job::engine::{absolute, destination};
use batchctl_job::{JobSpec, Sink};
use batchctl_tables::{Inspection, Vacuumed, purge_job};
use bytesize::ByteSize;

use crate::args::{self, Format};
use crate::catalogs::is_catalog_setting;
use crate::error::CommandError;
use crate::in_process::in_process;
use crate::terminal::{columns, count, plain, print, print_json, tell};

const PARTITIONS_SHOWN: usize = 20;

/// Runs blocking storage I/O off the async thread.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, CommandError> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(CommandError::failed)??)
}

pub async fn inspect(args: args::Inspect) -> Result<(), CommandError> {
    let path = args.catalogs.path_of(args.path, &[]).await?;
    let table = blocking(move || batchctl_tables::inspect(&absolute(&path)?)).await?;
    if args.json { print_json(&table) } else { print(describe(&table)) }
}

fn describe(table: &Inspection) -> String {
    let Inspection { path, format, total, partitions, .. } = table;
    let (files, rows) = (count(total.files, "file"), count(total.rows, "row"));
    let [least, median, most] = table.file_bytes.map(ByteSize);
    let mut lines = vec![
        format!("{}: {format}, {rows}, {} in {files}", path.display(), ByteSize(total.bytes)),
        format!("file sizes: least {least}, median {median}, most {most}"),
    ];
    lines.extend(table.version.map(|version| format!("version: {version}")));
    lines.extend(
        table
            .buckets
            .iter()
            .map(|it| format!("buckets: {} by {}", it.count, it.columns.join(", "))),
    );
    lines.extend(table.watermarks.iter().map(|(job, day)| format!("watermark of {job}: {day}")));
    let mut parts = vec![lines.iter().map(|line| plain(line)).collect::<Vec<_>>().join("\n")];
    parts.push(columns(
        ["COLUMN", "TYPE"],
        table.columns.iter().map(|it| [it.name.clone(), it.data_type.clone()]),
    ));
    if !partitions.is_empty() {
        let mut fullest: Vec<_> = partitions.iter().collect();
        fullest.sort_by_key(|(_, amount)| std::cmp::Reverse(amount.files));
        let rows = fullest.iter().take(PARTITIONS_SHOWN).map(|(name, it)| {
            [
                name.to_string(),
                it.files.to_string(),
                it.rows.to_string(),
                ByteSize(it.bytes).to_string(),
            ]
        });
        let mut listed = columns(["PARTITION", "FILES", "ROWS", "SIZE"], rows);
        if let Some(more @ 1..) = fullest.len().checked_sub(PARTITIONS_SHOWN) {
            listed += &format!("\nand {more} more, none with more files; --json has all");
        }
        parts.push(listed);
    }
    parts.extend(table.advice.iter().map(|advice| format!("advice: {advice}")));
    parts.join("\n\n")
}

pub async fn compact(args: args::Compact) -> Result<(), CommandError> {
    let mut sink = Sink::new("", args.catalogs.path_of(args.path, &args.set).await?);
    (sink.sort_by, sink.zorder_by, sink.bloom_filter) =
        (args.sort_by, args.zorder_by, args.bloom_filter);
    sink.target_file_size = args.target_file_size.map(|size| size.as_u64());
    let mut spec = JobSpec::compaction(sink, args.filter)?;
    let settings = args.set.iter().filter(|(key, _)| !is_catalog_setting(key));
    settings.for_each(|(key, value)| spec.set(key, value));
    spec.validate()?;
    let mut session = args.target.open(&spec).await?;
    let status = session.run(spec.request(None)?, Format::Table, args.json).await?;
    if status.outputs.is_empty() {
        tell("there was nothing to compact");
    }
    Ok(())
}

pub async fn vacuum(args: args::Vacuum) -> Result<(), CommandError> {
    let (age, dry_run) = (args.older_than.map(Duration::from), args.dry_run);
    if age.is_some_and(|age| age < MIN_SAFE_VACUUM_AGE) && !args.force && !dry_run {
        return Err(CommandError::usage(
            "files under an hour old may belong to a running job or reader; if there is none, add --force",
        ));
    }
    let path = destination(&args.catalogs.path_of(args.path, &[]).await?)?;
    let table = path.clone();
    if !dry_run && let Some(purge) = blocking(move || purge_job(&table, age, args.force)).await? {
        let mut session = in_process(&purge, &Default::default()).await?;
        match session.run(purge.request(None)?, Format::Table, false).await {
            Err(error) if error.is_cancellation() => return Err(error),
            Err(error) => tell(format_args!(
                "warning: rows that are marked as deleted stay stored: {}",
                error.message
            )),
            Ok(_) => {}
        }
    }
    let report = blocking(move || batchctl_tables::vacuum(&path, age, args.force, dry_run)).await?;
    if args.json {
        return print_json(&report);
    }
    let Vacuumed { older_than_seconds, finished_commit, removed, bytes, removed_from_log } = report;
    let (finish, remove) =
        if dry_run { ("would finish", "would remove") } else { ("finished", "removed") };
    removed.iter().try_for_each(|path| print(plain(&path.to_string_lossy())))?;
    finished_commit.iter().for_each(|job| tell(format_args!("{finish} the commit of job {job}")));
    let age = humantime::format_duration(Duration::from_secs(older_than_seconds));
    let leftovers = count(removed.len() as u64, "leftover");
    tell(format_args!("{remove} {leftovers} ({}) older than {age}", ByteSize(bytes)));
    if !removed_from_log.is_empty() {
        tell(format_args!("{remove} {} of the log", count(removed_from_log.len() as u64, "file")));
    }
    Ok(())
}
