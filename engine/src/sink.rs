//! Planning a write: the table that it goes to, and the keys by which its rows are arranged.

use arrow::datatypes::SchemaRef;
use batchctl_job::Sink;
use batchctl_job::engine::fold_case;
use batchctl_operators::engine::sort_column;
use batchctl_runtime::Failure;
use batchctl_tables::{Target, WriteContext};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};

use crate::distribute::FileWrite;
use crate::error::{invalid, planning_failure, unknown};
use crate::sink_functions;
use crate::tables::blocking;

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// These columns of the table, as they will be stored.
fn as_stored(rows: &LogicalPlan, target: &Target, chosen: &[usize]) -> Vec<Expr> {
    let stored = |column: &usize| {
        let value = columns(rows).swap_remove(target.layout.sources[*column]?);
        Some(cast(value, target.schema.field(*column).data_type().clone()))
    };
    chosen.iter().filter_map(stored).collect()
}

/// Checks rows of `schema` against the sink's table, and decides how they are stored.
pub(crate) async fn target(
    sink: &Sink,
    schema: &SchemaRef,
    context: WriteContext,
) -> Result<Target, Failure> {
    let (sink, schema) = (sink.clone(), schema.clone());
    blocking(move || Target::plan(&sink, &schema, &context)).await
}

/// If the sink needs keys or an order, also gives the plan that replaces `rows`. It has the keys
/// after the rows' own columns.
pub(crate) fn arrange(
    rows: &LogicalPlan,
    schema: &SchemaRef,
    sink: &Sink,
    target: Target,
    nulls_are_smallest: bool,
) -> Result<(FileWrite, Option<LogicalPlan>), Failure> {
    let sources = target.layout.partition_by.iter().filter_map(|it| target.layout.sources[*it]);
    let (mut together, mut all): (Vec<_>, _) = (sources.collect(), columns(rows));
    let own = all.len();
    let index_of = |key: &str, name: &str| {
        let names: Vec<_> = schema.fields().iter().map(|it| fold_case(it.name())).collect();
        let index = names.iter().position(|it| *it == fold_case(name));
        index.ok_or_else(|| invalid(format!("`{key}`: {}", unknown("column", name, &names))))
    };
    if let Some(count) = target.layout.buckets {
        together.push(all.len());
        all.push(
            sink_functions::bucket(count, as_stored(rows, &target, &target.layout.bucket_by))
                .alias("__bucket"),
        );
    }
    for (level, key) in target.layout.partition_keys().iter().enumerate() {
        let Some(source) = target.layout.sources[key.column] else { continue };
        if key.is_column() {
            together.push(source);
            continue;
        }
        let column = as_stored(rows, &target, &[key.column]).remove(0);
        let value =
            sink_functions::partition_key(key, column, target.schema.field(key.column).data_type());
        together.push(all.len());
        all.push(value.map_err(planning_failure)?.alias(format!("__partition_{level}")));
    }
    let mut order = Vec::new();
    for (name, descending) in sink.sort_by.iter().map(|entry| sort_column(entry)) {
        order.push((index_of("sort_by", &name)?, descending));
    }
    if !sink.zorder_by.is_empty() {
        let keys = sink.zorder_by.iter().map(|name| Ok(all[index_of("zorder_by", name)?].clone()));
        let key = sink_functions::zorder(rows, keys.collect::<Result<_, Failure>>()?)
            .map_err(planning_failure)?;
        order.push((all.len(), false));
        all.push(key.alias("__zorder"));
    }
    let mut arranged = None;
    if all.len() > own || !order.is_empty() {
        let mut keyed =
            LogicalPlanBuilder::from(rows.clone()).project(all).map_err(planning_failure)?;
        if !order.is_empty() {
            let (keys, columns) =
                (together.drain(..).map(|column| (column, false)), columns(keyed.plan()));
            let keys = keys.chain(order).map(|(column, descending)| {
                columns[column].clone().sort(!descending, descending != nulls_are_smallest)
            });
            keyed = keyed.sort(keys.collect::<Vec<_>>()).map_err(planning_failure)?;
        }
        arranged = Some(keyed.build().map_err(planning_failure)?);
    }
    Ok((FileWrite { destination: sink.path.display().to_string(), target, together }, arranged))
}

/// One row for each partition that the sink would write to, with its values as text.
pub(crate) fn partitions(rows: LogicalPlan, target: &Target) -> Result<LogicalPlan, Failure> {
    let folders = as_stored(&rows, target, &target.layout.partition_by).into_iter();
    let mut texts: Vec<_> = folders.map(sink_functions::folder_text).collect();
    for key in target.layout.partition_keys() {
        texts.push(match as_stored(&rows, target, &[key.column]).pop() {
            Some(column) => {
                sink_functions::partition_text(key, column).map_err(planning_failure)?
            }
            None => lit(ScalarValue::Utf8(None)),
        });
    }
    let texts = texts.into_iter().enumerate().map(|(level, text)| text.alias(level.to_string()));
    let distinct =
        LogicalPlanBuilder::from(rows).project(texts).and_then(|it| it.distinct()?.build());
    distinct.map_err(planning_failure)
}
