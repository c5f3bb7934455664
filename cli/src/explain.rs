//! `batchctl explain`.

use batchctl_bus::ArtifactStore;
use batchctl_client::{OperatorStatus, StageStatus};
use batchctl_engine::{Bundles, ExplainedStage};
use batchctl_job::JobSpec;
use bytesize::ByteSize;

use crate::args::{self, Capacity, Format, Server};
use crate::error::CommandError;
use crate::in_process::in_process;
use crate::nodes::{cores, python, scratch};
use crate::progress::summary;
use crate::terminal::{count, plain, print, print_json, seconds, tell};

pub async fn explain(args: args::Explain) -> Result<(), CommandError> {
    let mut spec = args.job.runnable().await?.one_job("explain").await?;
    spec.is_explain = true;
    if args.analyze {
        return analyze(args, spec).await;
    }
    let slots = args.slots.unwrap_or_else(cores);
    let stages = stages(&spec, slots).await?;
    if args.job.format() == Format::Json {
        return print_json(&serde_json::json!({ "stages": stages }));
    }
    print(stages.iter().map(describe).collect::<Vec<_>>().join("\n\n"))?;
    let slots = count(slots, "slot");
    tell(format_args!(
        "\nPlanned for {slots} from estimates. A run plans each stage from measured sizes."
    ));
    Ok(())
}

async fn analyze(args: args::Explain, mut spec: JobSpec) -> Result<(), CommandError> {
    spec.set("job.profile", "true");
    let mut session = match args.server {
        Some(url) => Server { url, login: args.login }.open(&spec).await?,
        None => in_process(&spec, &Capacity { slots: args.slots, ..Capacity::default() }).await?,
    };
    let (status, _) = session.submit_and_wait(spec.request(None)?, Format::Table).await?;
    match args.job.format() {
        Format::Json => print_json(&status)?,
        _ => print(status.stages.iter().map(describe_run).collect::<Vec<_>>().join("\n\n"))?,
    }
    tell(format_args!("\n{}\nNothing was published.", summary(&status)));
    status.error.map_or(Ok(()), |failure| Err(failure.into()))
}

fn describe_run(stage: &StageStatus) -> String {
    let mut lines = vec![
        format!("stage {}: {}", stage.id, plain(&stage.label)),
        format!(
            "  {} in {}, the slowest {}; {} shuffled, {} spilled",
            count(stage.tasks, "task"),
            seconds(stage.elapsed_ms),
            seconds(stage.slowest_task_ms),
            ByteSize(stage.shuffle_write_bytes),
            ByteSize(stage.spill_bytes),
        ),
    ];
    lines
        .extend(stage.adaptations.iter().map(|it| format!("  {}: {}", it.rule, plain(&it.detail))));
    for OperatorStatus { depth, name, detail, rows, bytes, spill_bytes, time_us, .. } in
        &stage.operators
    {
        let (indent, time) = ("  ".repeat(*depth as usize + 2), seconds(time_us / 1000));
        let (rows, bytes, spill) = (count(*rows, "row"), ByteSize(*bytes), ByteSize(*spill_bytes));
        lines.push(format!(
            "{indent}{name} [{rows}, {time}, {bytes}, {spill} spilled] {}",
            plain(detail)
        ));
    }
    lines.join("\n")
}

pub async fn stages(spec: &JobSpec, slots: u32) -> Result<Vec<ExplainedStage>, CommandError> {
    let scratch = scratch()?;
    let bundles =
        Bundles::new(ArtifactStore::InProcess(spec.bundles()), scratch.path().into(), python());
    Ok(batchctl_sql::explain(spec, slots, bundles).await?)
}

fn describe(stage: &ExplainedStage) -> String {
    let ExplainedStage { id, label, tasks, output, notes, plan, .. } = stage;
    let mut lines = vec![format!("stage {id}: {label}")];
    lines.push(format!("  {} -> {output}", count(*tasks as u64, "task")));
    lines.extend(notes.iter().map(|note| format!("  {note}")));
    lines.extend(plan.lines().map(|line| format!("    {line}")));
    lines.join("\n")
}
