//! `df.write`.

use std::collections::HashMap;
use std::path::Path;

use batchctl_functions::types::STRING;
use batchctl_job::engine::{Compression, FrameWrite, destination, fold_case, unknown};
use batchctl_job::{Format, Mode, Sink};
use batchctl_sql::plan::{Column, Partitioning, Relation, RelationKind, SortOrder, Step};
use batchctl_tables::{TableRecord, has_log, path_exists};

use super::options::{Options, TRAVEL, format_named};
use super::plans::{alias, call, cast, check_names, named, ordinal, unsuitable};
use super::records::LINE;
use super::{lines, read_declared};
use crate::error::{Error, Exception, Result};
use crate::proto;
use crate::proto::write_operation::{SaveMode, SaveType};
use crate::request::Request;
use crate::session::settings::AUTO_MERGE;

/// Some partition columns, each with its value as a folder's name has it.
pub(crate) type WrittenPartition = Vec<(String, Option<String>)>;

/// The options of a write, with the session's settings for those that it lacks.
pub(crate) struct Writer(Options);

impl Writer {
    pub(crate) fn new(
        request: &Request,
        format: Format,
        given: &HashMap<String, String>,
    ) -> Result<Self> {
        let mut options = Options::new(format, given)?;
        if !options.among(&[TRAVEL]).is_empty() {
            return Err(options.unsupported(TRAVEL));
        }
        for (alias, name) in
            [("merge-schema", "mergeSchema"), ("overwrite-mode", "partitionOverwriteMode")]
        {
            if let Some(value) = options.get(alias).map(str::to_owned) {
                options.set(name, &value);
            }
        }
        options.default_to("maxRecordsPerFile", request, "spark.sql.files.maxRecordsPerFile");
        options.default_to("ignoreNullFields", request, "spark.sql.jsonGenerator.ignoreNullFields");
        if format.traits().heeds_auto_merge {
            options.default_to("mergeSchema", request, AUTO_MERGE);
        }
        if options.get("replaceWhere").is_none() {
            let setting = "spark.sql.sources.partitionOverwriteMode";
            options.default_to("partitionOverwriteMode", request, setting);
        }
        if format == Format::Avro {
            options.default_to("compression", request, "spark.sql.avro.compression.codec");
        } else if format == Format::Parquet || has_log(format) {
            options.default_to("compression", request, "spark.sql.parquet.compression.codec");
        }
        Ok(Self(options))
    }

    /// Gives the sink, whose mode is set, what the options say. As in Delta, an append ignores those
    /// of an overwrite.
    pub(crate) fn configure(&self, sink: &mut Sink) -> Result<()> {
        let options = &self.0;
        let rows = options.get("maxRecordsPerFile").map(str::parse::<i64>).transpose();
        let rows = rows.map_err(|_| options.invalid("maxRecordsPerFile", "a number"))?;
        sink.max_rows_per_file = rows.filter(|it| *it > 0).map(i64::unsigned_abs);
        if has_log(options.format) {
            sink.merge_schema = options.flag("mergeSchema")?;
            if sink.mode == Mode::Overwrite {
                sink.replace_where = options.get("replaceWhere").map(Into::into);
                sink.overwrite_schema = options.flag("overwriteSchema")?;
            }
        }
        Ok(())
    }

    /// Whether an overwrite replaces only the partitions that it has rows for.
    pub(crate) fn is_dynamic(&self, sink: &Sink) -> Result<bool> {
        match self.0.get("partitionOverwriteMode").map(str::to_lowercase).as_deref() {
            None | Some("static") => Ok(false),
            Some("dynamic") if sink.replace_where.is_some() || sink.overwrite_schema => {
                Err(Exception::Analysis.because(
                    "a dynamic overwrite of partitions goes with neither replaceWhere nor overwriteSchema",
                ))
            }
            Some("dynamic") => Ok(true),
            Some(_) => Err(self.0.invalid("partitionOverwriteMode", "static or dynamic")),
        }
    }

    /// An overwrite of plain files' partitions also replaces those that are `emptied`.
    pub(crate) fn write(
        &self,
        request: &Request,
        rows: Relation,
        sink: Sink,
        emptied: WrittenPartition,
    ) -> Result<()> {
        let (rows, sink) = self.arranged(request, rows, sink, emptied)?;
        request.write(&rows, sink)
    }

    fn arranged(
        &self,
        request: &Request,
        rows: Relation,
        mut sink: Sink,
        emptied: WrittenPartition,
    ) -> Result<(Relation, Sink)> {
        let columns = request.columns(&rows)?;
        check_names(columns.iter().map(|it| &it.name))?;
        let (rows, frame) = arrange(rows, &columns, &sink, &self.0)?;
        sink.frame = Some(Box::new(FrameWrite { emptied, ..frame }));
        Ok((rows, sink))
    }
}

/// Fails unless plain files can have these columns and options.
pub(crate) fn check_declared(request: &Request, path: &Path, table: &TableRecord) -> Result<()> {
    let writer = Writer::new(request, table.format, &table.options.clone().into_iter().collect())?;
    let rows = read_declared(request, path, table)?;
    match writer.arranged(request, rows, table.sink(path), Vec::new()) {
        // Some files can be read and not written.
        Err(Error { exception: Exception::Unsupported, .. }) if table.location.is_some() => Ok(()),
        outcome => outcome.and_then(|(rows, sink)| request.spec(&rows, Some(sink))).map(drop),
    }
}

/// `df.write` to a path.
pub(crate) fn write(
    request: &Request,
    message: &proto::WriteOperation,
    input: Relation,
) -> Result<()> {
    let format = format_named(request, message.source.as_deref())?;
    if message.bucket_by.is_some() || !message.sort_column_names.is_empty() {
        return Err(Error::unsupported("bucketBy or sortBy without saveAsTable"));
    } else if !message.clustering_columns.is_empty() && has_log(format) {
        // Spark ignores it for plain files.
        return Err(Error::unsupported("clusterBy"));
    }
    let mut writer = Writer::new(request, format, &message.options)?;
    if message.with_schema_evolution {
        writer.0.set("mergeSchema", "true");
    }
    let mut sink = sink(message, &writer.0)?;
    writer.configure(&mut sink)?;
    let table = has_log(format).then(|| TableRecord::of_log(&sink.path)).transpose()?;
    // As in Spark, an empty folder counts for plain files.
    let existed = sink.mode == Mode::ErrorIfExists
        && table.as_ref().map_or_else(|| path_exists(&sink.path), |it| Ok(it.is_some()))?;
    if existed && message.mode() == SaveMode::Ignore {
        return request.skip_write(&sink);
    }
    let kept = table.flatten().filter(|_| sink.partition_by.is_empty() && !sink.overwrite_schema);
    if let Some(table) = &kept {
        sink.partition_by = table.sink(&sink.path).partition_by;
    }
    let has_partitions =
        !sink.partition_by.is_empty() || kept.is_some_and(|it| it.has_transforms());
    if sink.mode == Mode::Overwrite && has_partitions && writer.is_dynamic(&sink)? {
        sink.mode = Mode::OverwritePartitions;
    }
    let (rows, sink) = writer.arranged(request, input, sink, Vec::new())?;
    // A rerun of a program finds its own output, and then its job has nothing to do.
    if existed && !request.has_program_key() {
        let message = format!(
            "{} already exists; to replace it, set the mode overwrite",
            sink.path.display()
        );
        return Err(Exception::Analysis.because(message).with_condition("PATH_ALREADY_EXISTS"));
    }
    request.write(&rows, sink)
}

fn sink(message: &proto::WriteOperation, options: &Options) -> Result<Sink> {
    let path = match (&message.save_type, options.get("path")) {
        (Some(SaveType::Path(path)), None) => path,
        (None, Some(path)) => path,
        _ => return Err(Exception::IllegalArgument.because("a write needs one path")),
    };
    let mut sink = TableRecord::new(options.format).sink(&destination(Path::new(path))?);
    sink.mode = match SaveMode::try_from(message.mode) {
        Ok(SaveMode::Append) => Mode::Append,
        Ok(SaveMode::Overwrite) => Mode::Overwrite,
        Ok(SaveMode::Unspecified | SaveMode::ErrorIfExists | SaveMode::Ignore) => {
            Mode::ErrorIfExists
        }
        Err(_) => return Err(Error::unsupported(format_args!("the save mode {}", message.mode))),
    };
    sink.partition_by = message.partitioning_columns.clone();
    Ok(sink)
}

/// Whether its files have types, and are not lines of text.
fn is_typed(format: Format) -> bool {
    !matches!(format, Format::Csv | Format::Json | Format::Text)
}

fn compression(options: &Options) -> Result<Compression> {
    let is_parquet = is_typed(options.format);
    let name = options
        .get("compression")
        .or(options.get("codec").filter(|_| options.format == Format::Csv));
    Ok(match (name.map(str::to_lowercase).as_deref(), is_parquet) {
        (None | Some("snappy"), true) => Compression::Snappy,
        (None | Some("none" | "uncompressed"), _) => Compression::None,
        (Some(name), _) if options.format == Format::Avro => match name {
            "deflate" => Compression::Gzip,
            "zstandard" => Compression::Zstd,
            _ => return Err(options.unsupported("compression")),
        },
        (Some("gzip" | "org.apache.hadoop.io.compress.gzipcodec"), _) => Compression::Gzip,
        (Some("zstd"), true) => Compression::Zstd,
        (Some("lz4"), true) => Compression::Lz4,
        (Some("lz4_raw"), true) => Compression::Lz4Raw,
        _ => return Err(options.unsupported("compression codec")),
    })
}

/// What a program has said about its rows since the last step that moved them between tasks.
#[derive(Default)]
struct Arrangement {
    /// It has chosen which rows share a task.
    has_tasks: bool,
    has_order: bool,
}

impl Arrangement {
    fn of(mut rows: &Relation) -> Self {
        use Partitioning::{Coalesce, SortWithin};
        let mut found = Self::default();
        loop {
            rows = match &*rows.kind {
                RelationKind::Frame(_, input) | RelationKind::Alias { input, .. } => input,
                RelationKind::Step(input, Step::Partition(how @ (Coalesce(_) | SortWithin(_)))) => {
                    found.has_tasks = true;
                    found.has_order |= matches!(how, SortWithin(_));
                    input
                }
                // A shuffle to one task keeps the order of a sort before it.
                RelationKind::Step(input, Step::Partition(_)) => {
                    found.has_tasks = true;
                    input
                }
                RelationKind::Step(_, Step::Sort(_)) => return Self { has_order: true, ..found },
                RelationKind::Step(_, Step::Deduplicate(_)) => return found,
                RelationKind::Step(input, _) => input,
                RelationKind::Select(select) if !select.order_by.is_empty() => {
                    return Self { has_order: true, ..found };
                }
                RelationKind::Select(select)
                    if select.grouping.is_none() && select.distinct_on.is_none() =>
                {
                    found.has_tasks |= select.hints.repartitioning.is_some();
                    &select.input
                }
                _ => return found,
            };
        }
    }
}

/// The rows as the sink takes them, and how it is to write them.
fn arrange(
    mut rows: Relation,
    columns: &[Column],
    sink: &Sink,
    options: &Options,
) -> Result<(Relation, FrameWrite)> {
    let keys =
        sink.partition_by.iter().map(|it| key_place(it, columns)).collect::<Result<Vec<_>>>()?;
    if keys.len() >= columns.len() {
        return Err(
            Exception::Analysis.because("the files need a column that is no partition column")
        );
    }
    let Arrangement { has_tasks, has_order } = Arrangement::of(&rows);
    // Bringing each folder's rows together from all tasks would lose their order.
    let has_own_layout = sink.buckets.is_some() || sink.replace_where.is_some();
    let keeps_tasks = (has_tasks || has_order && !keys.is_empty()) && !has_own_layout;
    if keeps_tasks && !keys.is_empty() {
        let mut order = Vec::from_iter(keys.iter().copied().map(ordinal));
        if has_order {
            let place = call("monotonically_increasing_id", []);
            rows = rows.then(Step::WithColumns(vec![("#place".into(), place)]));
            order.push(named(["#place"]));
        }
        let ascending = |key| SortOrder { key, is_descending: false, nulls_first: None };
        let sort = Partitioning::SortWithin(order.into_iter().map(ascending).collect());
        rows = rows.then(Step::Partition(sort));
    }
    // A folder is named as Spark prints the value, and a log keeps the type.
    let column = |place: usize| match keys.contains(&place) && !has_log(options.format) {
        true => alias(cast(ordinal(place), STRING), &columns[place].name),
        false => ordinal(place),
    };
    let mut frame =
        FrameWrite { compression: compression(options)?, keeps_tasks, ..FrameWrite::default() };
    if is_typed(options.format) {
        return Ok((rows.then(Step::Project((0..columns.len()).map(column).collect())), frame));
    }
    let stored = Vec::from_iter(columns.iter().enumerate().filter(|it| !keys.contains(&it.0)));
    let (line, output) = lines::line(&stored, options)?;
    frame.lines = Some(output);
    let items = keys.iter().copied().map(column).chain([alias(line, LINE)]).collect();
    rows = rows.then(Step::Project(items));
    // Spark writes nothing for a row of CSV whose only value is NULL.
    if options.format == Format::Csv && stored.len() == 1 {
        rows = rows.then(Step::Filter(call("isnotnull", [named([LINE])])));
    }
    Ok((rows, frame))
}

fn key_place(name: &str, columns: &[Column]) -> Result<usize> {
    let Some(place) = columns.iter().position(|it| fold_case(&it.name) == fold_case(name)) else {
        let names = Vec::from_iter(columns.iter().map(|it| &it.name));
        return Err(Exception::Analysis
            .because(format!("partitionBy: {}", unknown("column", name, &names))));
    };
    match &columns[place].of_type.data_type {
        nested if nested.is_nested() => Err(unsuitable("a folder's name", name, nested)),
        _ => Ok(place),
    }
}
