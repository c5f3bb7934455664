//! `batchctl explain`.

use batchctl_bus::Shelf;
use batchctl_job::JobSpec;
use batchctl_sql::{Bundles, ExplainedStage};

use crate::args::{self, Format};
use crate::nodes::{cores, python, scratch};
use crate::problem::Problem;
use crate::terminal::{count, print, print_json, tell};

pub async fn explain(args: args::Explain) -> Result<(), Problem> {
    let slots = args.slots.unwrap_or_else(cores);
    let stages = stages(&args.job.spec()?, slots).await?;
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

pub async fn stages(spec: &JobSpec, slots: u32) -> Result<Vec<ExplainedStage>, Problem> {
    let scratch = scratch()?;
    let bundles = Bundles::new(Shelf::InProcess(spec.bundles()), scratch.path().into(), python());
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
