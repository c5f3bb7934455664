//! `--dry-run`: plans a job, and says what it would replace.

use batchctl_job::{JobSpec, Mode, Sink};
use batchctl_tables::{Replaced, Values, replaced_by};
use bytesize::ByteSize;
use serde_json::{Map, Value, json};

use crate::args::{Capacity, Server};
use crate::error::CommandError;
use crate::explain::stages;
use crate::in_process::in_process;
use crate::nodes::cores;
use crate::terminal::{count, plain, print, print_json, tell};
use crate::upkeep::blocking;

/// If there is no `server`, the query for a sink's partitions runs in this process.
pub async fn dry_run(
    spec: &JobSpec,
    server: Option<&Server>,
    as_json: bool,
) -> Result<(), CommandError> {
    let changes_rows = |sink: &Sink| sink.mode == Mode::Merge || sink.replace_where.is_some();
    if let Some((name, _)) = spec.sinks().iter().find(|(_, sink)| changes_rows(sink)) {
        return Err(CommandError::usage(format!(
            "sink {name}: --dry-run is not supported with the mode merge or with `replace_where`; `explain` checks such a job"
        )));
    }
    stages(spec, cores()).await?;
    let mut sinks = Map::new();
    for (name, sink) in spec.sinks() {
        let mut replaced = preview(&sink, Vec::new()).await?;
        // Which partitions would be replaced depends on the rows, so those must be computed.
        if replaced.exists && sink.mode == Mode::OverwritePartitions {
            replaced = preview(&sink, partitions(spec, &name, server).await?).await?;
        }
        if !as_json {
            print(describe(&name, &replaced))?;
        }
        sinks.insert(name, json!(replaced));
    }
    tell("The job is valid. Nothing was written, and no check was run.");
    if as_json { print_json(&json!({ "sinks": sinks })) } else { Ok(()) }
}

async fn preview(sink: &Sink, partitions: Vec<Values>) -> Result<Replaced, CommandError> {
    let sink = sink.clone();
    blocking(move || replaced_by(&sink, &partitions)).await
}

async fn partitions(
    spec: &JobSpec,
    sink: &str,
    server: Option<&Server>,
) -> Result<Vec<Values>, CommandError> {
    let mut spec = spec.clone();
    spec.preview = Some(sink.into());
    let mut session = match server {
        Some(server) => server.open(&spec).await?,
        None => in_process(&spec, &Capacity::default()).await?,
    };
    let lines = session.query_json(spec.request(None)?).await?;
    let rows = serde_json::Deserializer::from_str(&lines).into_iter::<Map<String, Value>>();
    let values =
        |row: Map<_, Value>| row.values().map(|it| it.as_str().map(String::from)).collect();
    rows.map(|row| row.map(values).map_err(CommandError::failed)).collect()
}

fn describe(name: &str, replaced: &Replaced) -> String {
    let Replaced { path, format, exists, files, bytes, partitions, .. } = replaced;
    let action = match (exists, files) {
        (false, _) => format!("would create a {format} table at"),
        (true, 0) => "would replace nothing in".to_owned(),
        _ => format!("would replace {} ({}) in", count(*files as u64, "file"), ByteSize(*bytes)),
    };
    let lines = [format!("sink {name}: {action} {}", path.display())].into_iter();
    let lines = lines.chain(partitions.iter().map(|partition| format!("  {partition}")));
    lines.map(|line| plain(&line)).collect::<Vec<_>>().join("\n")
}
