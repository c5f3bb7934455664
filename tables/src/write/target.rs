//! Planning a sink: its keys are checked against its rows and against the table that is there.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use batchctl_job::Sink;
use batchctl_job::engine::{
    Compression, JobKey, Mark, PartitionField, Transform, fold_case, unknown,
};
use batchctl_runtime::{ErrorClass, Failure};

use super::Layout;
use super::matching::{Matcher, first_replaced};
use crate::files::TARGET_FILE_BYTES;
use crate::transaction::{FileRules, Operation, Placement, ReadSet, View, WritePlan, WriteSpec};
use crate::{Buckets, Compaction, Format, Result, formats, hive, storage};

const MAX_FOLDERS: usize = 5000;

/// What a sink's plan depends on, apart from the sink's own keys.
#[derive(Default)]
pub struct WriteContext {
    /// The backfill's day that the job runs.
    pub mark: Option<Mark>,
    pub key: Option<JobKey>,
    /// New Parquet columns keep timestamps of nanoseconds.
    pub nanoseconds: bool,
    /// The job's time zone is not UTC, in which times with and without a zone become each other.
    pub has_other_zone: bool,
    pub compaction: Option<Arc<Compaction>>,
    /// The files that the job replaces, if it changes some of the table's rows.
    pub change: Option<Arc<crate::ChangedFiles>>,
    /// The job will publish nothing, so an earlier run's output is not in its way.
    pub is_explain_analyze: bool,
}

/// A sink, ready to be written.
#[derive(Debug, Clone)]
pub struct Target {
    /// The table's columns, those of its folders included.
    pub schema: SchemaRef,
    pub layout: Layout,
    /// What the committer is told, as JSON. It becomes the `terms` of the stage that writes.
    pub terms: String,
}

impl Target {
    /// Fails if rows of `input` may not be written there.
    pub fn plan(sink: &Sink, input: &Schema, context: &WriteContext) -> Result<Self, Failure> {
        Self::try_plan(sink, input, context).map_err(|problem| ErrorClass::Invalid.because(problem))
    }

    fn try_plan(sink: &Sink, input: &Schema, context: &WriteContext) -> Result<Self> {
        let (format, compaction) = (sink.format.unwrap_or(Format::Parquet), &context.compaction);
        let operation = compaction.as_ref().map_or(sink.mode.into(), |it| it.operation());
        let operation = context.change.as_ref().map_or(operation, |it| it.operation());
        let mut spec = WriteSpec::new(format, operation);
        spec.partition_by = sink.partition_by.clone();
        spec.buckets = sink.buckets.map(|count| Buckets::new(sink.bucket_by.clone(), count));
        (spec.mark, spec.key) = (context.mark.clone(), context.key.clone());
        spec.change = sink.change.as_deref().cloned();
        (spec.merges_schema, spec.overwrites_schema) = (sink.merge_schema, sink.overwrite_schema);
        spec.allow_empty = sink.allow_empty;
        if let Some(definition) = spec.definition().filter(|_| sink.partition_by.is_empty()) {
            spec.partition_by = plain_columns(&definition.partitioning).unwrap_or_default();
        }
        if spec.overwrites_schema && spec.operation != Operation::Overwrite {
            return Err("`overwrite_schema` is only for an overwrite of the whole table".into());
        }
        spec.extension = sink.frame.as_ref().map(|it| extension(format, it.compression));

        if let Some(frame) = sink.frame.as_ref().filter(|it| !it.emptied.is_empty()) {
            spec.details.set(formats::folder::EMPTIED, &frame.emptied)?;
        }

        let ignores_table = context.is_explain_analyze && spec.operation == Operation::Create;
        let view = if ignores_table { View::Empty } else { spec.view() };
        let table = formats::named(format).begin(&sink.path, view)?;
        let partitioning = spec.check_table(table.as_ref())?;
        spec.creates_managed_table = sink.is_managed && !table.table_exists();
        let rewritten = compaction.as_ref().map(|it| &it.file_columns[..]);
        let (columns, rules) = if !spec.ignores_rows() {
            let existing = table.table_schema(&spec, rewritten)?;
            let may_grow = !existing.is_fixed || spec.merges_schema;
            (Matcher { format, context, may_grow }.columns(input, &existing)?, existing.rules)
        } else if table.table_exists() {
            spec.partition_by.clear();
            (vec![(Field::new("unused", DataType::Boolean, true), None)], FileRules::default())
        } else {
            return Err(format!("there is no table at {}", sink.path.display()).into());
        };
        let (fields, sources): (Vec<_>, _) = columns.into_iter().unzip();
        let schema = Arc::new(Schema::new(fields));
        let mut layout = plan_layout(sink, &spec, &schema, sources, rules)?;

        spec.max_folders = layout.max_folders;
        spec.partition_by = match partitioning {
            Some(required) => required.columns,
            None => layout.partition_by.iter().map(|it| schema.field(*it).name().clone()).collect(),
        };
        if let Some(key) = spec.partition_by.iter().find(|key| key.starts_with('.')) {
            return Err(format!("readers would skip the folders of column {key}; rename it").into());
        }
        table.complete_plan(WritePlan {
            schema: &schema,
            sources: &layout.sources,
            partition_by: &layout.partition_by,
            spec: &mut spec,
            rules: &mut layout.rules,
        })?;
        // The rows are those of an earlier version, and have been matched to this one by name.
        let compacted = compaction.as_ref().filter(|it| it.table.snapshot().has_log());
        let compacted = compacted.map(|it| it.table.fields_in_files());
        if let Some(read) = context.change.as_ref().map(|it| &it.fields).or(compacted.as_ref())
            && let Some(name) = first_replaced(read, schema.fields(), &layout.rules.stored_fields)
        {
            return Err(format!(
                "another job has renamed or dropped the table's column {name} since this one read it; run this job again"
            ).into());
        }
        layout.defer_to_hidden_partitioning();
        if context.is_explain_analyze {
            layout.rules.placement = Placement::Staged;
        }
        spec.in_place = layout.rules.placement != Placement::Staged;
        if let Some(compaction) = compaction {
            layout.footer_keys = compaction.footer_keys.clone();
            spec.reads.sources.push(ReadSet::of_files(compaction.table.listing())?);
        }
        Ok(Self { schema, layout, terms: serde_json::to_string(&spec)? })
    }
}

/// `None` if any of the fields is nested or has a transform, which is for the format to judge.
fn plain_columns(partitioning: &[PartitionField]) -> Option<Vec<String>> {
    let name = |field: &PartitionField| match (&field.column[..], field.transform) {
        ([name], Transform::Identity) => Some(name.clone()),
        _ => None,
    };
    partitioning.iter().map(name).collect()
}

/// As Spark names its files.
fn extension(format: Format, compression: Compression) -> String {
    let codec = match compression {
        Compression::None => "",
        Compression::Snappy => "snappy.",
        Compression::Gzip if format == Format::Avro => "deflate.",
        Compression::Zstd if format == Format::Avro => "zstandard.",
        Compression::Gzip => "gz.",
        Compression::Zstd => "zstd.",
        Compression::Lz4 => "lz4hadoop.",
        Compression::Lz4Raw => "lz4raw.",
    };
    let name = match format {
        Format::Avro => format!("{codec}avro"),
        Format::Text => format!("txt.{codec}"),
        Format::Csv | Format::Json => format!("{format}.{codec}"),
        _ => format!("{codec}parquet"),
    };
    name.trim_end_matches('.').into()
}

/// Finds the columns of `schema` that the sink's keys name.
fn plan_layout(
    sink: &Sink,
    spec: &WriteSpec,
    schema: &Schema,
    sources: Vec<Option<usize>>,
    rules: FileRules,
) -> Result<Layout> {
    let names: Vec<_> = schema.fields().iter().map(|field| fold_case(field.name())).collect();
    let find_all = |key: &str, given: &[String], suits: fn(&DataType) -> bool| {
        let find = |name: &String| -> Result<usize> {
            let index = names.iter().position(|it| *it == fold_case(name));
            let index = index.filter(|index| sources[*index].is_some());
            let index =
                index.ok_or_else(|| format!("`{key}`: {}", unknown("column", name, &names)))?;
            match schema.field(index).data_type() {
                data_type if suits(data_type) => Ok(index),
                data_type => {
                    Err(format!("`{key}` cannot use column {name} of type {data_type}; cast it")
                        .into())
                }
            }
        };
        given.iter().map(find).collect::<Result<Vec<_>>>()
    };
    let partition_by = find_all("partition_by", &spec.partition_by, hive::can_partition_by)?;
    if partition_by.len() == names.len() {
        return Err("every column is in `partition_by`, which leaves none for the files".into());
    }
    let lookup_keys = [&sink.sort_by, &sink.zorder_by, &sink.bloom_filter];
    Ok(Layout {
        format: spec.format,
        partition_by,
        bucket_by: find_all("bucket_by", &sink.bucket_by, Buckets::can_hash)?,
        buckets: sink.buckets,
        bloom_filter: find_all("bloom_filter", &sink.bloom_filter, |it| !it.is_nested())?,
        is_for_lookups: lookup_keys.iter().any(|columns| !columns.is_empty()),
        file_bytes: match sink.frame.as_ref().is_some_and(|it| it.keeps_tasks) {
            true if storage::is_remote(&sink.path) => Sink::MAX_FILE_BYTES,
            true => u64::MAX,
            false => sink.target_file_size.unwrap_or(TARGET_FILE_BYTES),
        },
        file_rows: sink.max_rows_per_file.unwrap_or(u64::MAX),
        max_folders: sink.max_folders.unwrap_or(MAX_FOLDERS),
        footer_keys: Vec::new(),
        frame: sink.frame.clone(),
        sources,
        rules,
    })
}
