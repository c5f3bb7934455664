//! `spark.read`. The columns are found once, and each job then reads the files as those columns.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use arrow::datatypes::{DataType, Field};
use batchctl_functions::types::{STRING, timestamp};
use batchctl_job::engine::{FrameRead, Framing, LineOptions, absolute, fold_case};
use batchctl_job::{Format, Source};
use batchctl_sql::plan::{Definition, Relation, Step};
use batchctl_tables::{Survey, SurveyError, TableRecord, has_log, path_exists, set_columns};

use super::options::{Options, format_named};
use super::partitions;
use super::plans::{alias, check_names, named, unsuitable};
use super::records::{LINE, Records};
use crate::error::{Error, Exception, Result};
use crate::request::Request;
use crate::{proto, types};

/// `frame` is the id of its DataFrame, which a client sends again with each request that uses it.
pub(crate) fn read(
    request: &Request,
    message: &proto::read::DataSource,
    frame: Option<i64>,
) -> Result<Relation> {
    match frame {
        Some(frame) => request.session.reads.get_or_open(frame, message, || open(request, message)),
        None => open(request, message),
    }
}

pub(crate) fn read_path(
    request: &Request,
    path: &Path,
    format: Format,
    options: impl IntoIterator<Item = (String, String)>,
) -> Result<Relation> {
    let (format, paths) = (Some(format.to_string()), vec![path.to_string_lossy().into()]);
    let options = options.into_iter().collect();
    open(request, &proto::read::DataSource { format, paths, options, ..Default::default() })
}

/// A table of plain files whose columns are declared. It may have no files, and none is opened.
pub(crate) fn read_declared(
    request: &Request,
    path: &Path,
    table: &TableRecord,
) -> Result<Relation> {
    let options = Options::new(table.format, &table.options.clone().into_iter().collect())?;
    let (mut source, names) = (Source::new(path), table.partition_columns());
    source.format = Some(table.format);
    source.frame = Some(Box::new(FrameRead { may_be_absent: true, ..discovery(&options, &[])? }));
    let all = fields(&types::parse(table.columns.as_deref().unwrap_or_default())?)?;
    let (keys, stored): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|it| names.contains(it.name()));
    let keys = keys.into_iter().map(|it| as_key(it, &options)).collect::<Result<Vec<_>>>()?;
    match table.format {
        Format::Text => text(source, &options, Some(stored), keys),
        Format::Csv | Format::Json => {
            let records = Records::for_files(request, options);
            let (cutting, shown) = (records.line_options()?, with_keys(stored.clone(), &keys));
            records.rows(lines(source, cutting, &keys)?, &stored, &shown, &keys)
        }
        _ => {
            set_columns(&mut source, with_keys(stored, &keys))?;
            Ok(rows_of(source))
        }
    }
}

pub(crate) fn expect_path(path: &Path) -> Result<()> {
    if path_exists(path)? || TableRecord::of_log(path)?.is_some() {
        return Ok(());
    }
    let message = format!("the path {} does not exist", path.display());
    Err(Exception::Analysis.because(message).with_condition("PATH_NOT_FOUND"))
}

/// The URLs of the files that the plan reads.
pub(crate) fn input_files(_: &Request, rows: &Relation) -> Result<Vec<String>> {
    let (mut urls, mut seen) = (Vec::new(), HashSet::new());
    for (_, source) in &rows.sources() {
        urls.extend(survey(source)?.urls()?.into_iter().filter(|it| seen.insert(it.clone())));
    }
    Ok(urls)
}

pub(super) fn survey(source: &Source) -> Result<Survey> {
    Survey::of(source).map_err(|error| match error {
        SurveyError::PathNotFound(message) => {
            Exception::Analysis.because(message).with_condition("PATH_NOT_FOUND")
        }
        SurveyError::Other(failure) => failure.into(),
    })
}

pub(super) fn fields(schema: &proto::DataType) -> Result<Vec<Field>> {
    let columns = types::decode_schema(schema)?;
    check_names(columns.iter().map(|it| &it.name))?;
    Ok(columns.into_iter().map(|it| Field::new(it.name, it.of_type.data_type, true)).collect())
}

pub(super) fn rows_of(source: Source) -> Relation {
    let label = source.path.display().to_string();
    Definition::Source(source).into_relation(&label)
}

fn open(request: &Request, message: &proto::read::DataSource) -> Result<Relation> {
    let mut options =
        Options::new(format_named(request, message.format.as_deref())?, &message.options)?;
    if !message.predicates.is_empty() || message.source_name.is_some() {
        return Err(Error::unsupported("a read with predicates or a source's name"));
    }
    let given = message.schema.as_deref().filter(|it| !it.is_empty());
    let given = given.map(|text| fields(&types::parse(text)?)).transpose()?;
    let paths = options.get("path").into_iter().chain(message.paths.iter().map(String::as_str));
    let paths =
        paths.map(|it| absolute(Path::new(it))).collect::<std::result::Result<Vec<_>, _>>()?;
    let Some((first, more)) = paths.split_first() else {
        return Err(cannot_infer("the read has no path"));
    };
    let mut source = Source::new(first);
    source.format = Some(options.format);
    if has_log(options.format) {
        return super::logs::read(request, source, &options, given, more);
    }
    options.default_to("mergeSchema", request, "spark.sql.parquet.mergeSchema");
    source.frame = Some(Box::new(discovery(&options, more)?));
    let files = survey(&source)?;
    if files.is_empty() && given.is_none() && options.format != Format::Text {
        return Err(cannot_infer(format!("there are no files at {}", first.display())));
    }
    let keys = partition_columns(request, &files, given.as_deref(), &options)?;
    let is_key = |it: &Field| keys.iter().any(|key| is_same(key, it));
    let given = given.map(|all| Vec::from_iter(all.into_iter().filter(|it| !is_key(it))));
    let columns = match options.format {
        Format::Parquet => match given {
            Some(given) => given,
            None => files.parquet_columns(options.flag("mergeSchema")?)?,
        },
        Format::Avro => match given {
            Some(given) => given,
            None => {
                let own = request.columns(&rows_of(source.clone()))?.into_iter();
                own.map(|it| Field::new(it.name, it.of_type.data_type, true))
                    .filter(|it| !is_key(it))
                    .collect()
            }
        },
        Format::Text => return text(source, &options, given, keys),
        _ => return records(request, source, &files, options, given, keys),
    };
    set_columns(&mut source, with_keys(columns, &keys))?;
    Ok(rows_of(source))
}

fn cannot_infer(reason: impl std::fmt::Display) -> Error {
    let message = format!("cannot infer a schema: {reason}");
    Exception::Analysis.because(message).with_condition("UNABLE_TO_INFER_SCHEMA")
}

fn is_same(one: &Field, other: &Field) -> bool {
    fold_case(one.name()) == fold_case(other.name())
}

fn discovery(options: &Options, more_paths: &[PathBuf]) -> Result<FrameRead> {
    Ok(FrameRead {
        more_paths: more_paths.into(),
        base_path: options.get("basePath").map(|it| absolute(Path::new(it))).transpose()?,
        name_filter: options.get("pathGlobFilter").map(Into::into),
        is_recursive: options.flag("recursiveFileLookup")?,
        ..FrameRead::default()
    })
}

/// A given schema has the last word on their names and types.
fn partition_columns(
    request: &Request,
    files: &Survey,
    given: Option<&[Field]>,
    options: &Options,
) -> Result<Vec<Field>> {
    let setting =
        request.session.settings.get("spark.sql.sources.partitionColumnTypeInference.enabled");
    let infers = setting.is_none_or(|it| it.eq_ignore_ascii_case("true"));
    let column = |(name, values): (String, _)| {
        let own = Field::new(name, if infers { partitions::infer(&values) } else { STRING }, true);
        as_key(
            given.into_iter().flatten().find(|it| is_same(it, &own)).cloned().unwrap_or(own),
            options,
        )
    };
    files.partitions()?.into_iter().map(column).collect()
}

fn as_key(key: Field, options: &Options) -> Result<Field> {
    match key.data_type() {
        it if *it == STRING => Ok(key.with_data_type(DataType::Utf8)),
        it if *it == timestamp() && options.get("timeZone").is_some() => {
            Err(Error::unsupported("the option timeZone with a partition column of timestamps"))
        }
        it if it.is_nested() => Err(unsuitable("a folder's name", key.name(), it)),
        _ => Ok(key),
    }
}

/// A partition column takes the place of the files' column of its name, or else goes last.
fn with_keys(mut columns: Vec<Field>, keys: &[Field]) -> Vec<Field> {
    for key in keys {
        match columns.iter_mut().find(|it| is_same(it, key)) {
            Some(column) => *column = key.clone(),
            None => columns.push(key.clone()),
        }
    }
    columns
}

/// The rows of `source` as the column [`LINE`] and the partition columns.
fn lines(mut source: Source, options: LineOptions, keys: &[Field]) -> Result<Relation> {
    source.frame.get_or_insert_default().lines = options;
    set_columns(&mut source, with_keys(vec![Field::new(LINE, STRING, true)], keys))?;
    Ok(rows_of(source))
}

fn text(
    source: Source,
    options: &Options,
    given: Option<Vec<Field>>,
    keys: Vec<Field>,
) -> Result<Relation> {
    let name = match given.as_deref() {
        None => "value",
        Some([only]) if *only.data_type() == STRING => only.name(),
        Some(_) => {
            return Err(Exception::Analysis.because("a text file has one column, of strings"));
        }
    };
    let mut cutting =
        LineOptions { separator: options.line_separator()?, ..LineOptions::default() };
    if options.flag("wholetext")? {
        cutting.framing = Framing::WholeFile { keeps_byte_order_mark: true };
    }
    let columns = with_keys(vec![Field::new(name, STRING, true)], &keys);
    let value = |it: &Field| match keys.contains(it) {
        true => named([it.name().as_str()]),
        false => alias(named([LINE]), name),
    };
    Ok(lines(source, cutting, &keys)?.then(Step::Project(columns.iter().map(value).collect())))
}

fn records(
    request: &Request,
    source: Source,
    files: &Survey,
    options: Options,
    given: Option<Vec<Field>>,
    keys: Vec<Field>,
) -> Result<Relation> {
    let records = Records::for_files(request, options);
    let cutting = records.line_options()?;
    let stored = match given {
        Some(given) => given,
        None => {
            // Spark's inference skips only the lines that equal the first file's header.
            let has_header = cutting.has_header && cutting.framing != Framing::Line;
            let all = lines(source.clone(), LineOptions { has_header, ..cutting.clone() }, &keys)?;
            records.infer(request, &all, || Ok(files.first_line(&cutting)?))?
        }
    };
    let shown = with_keys(stored.clone(), &keys);
    let rows = records.rows(lines(source, cutting, &keys)?, &stored, &shown, &keys)?;
    // A bad option fails the read, and not its first action.
    request.columns(&rows)?;
    Ok(rows)
}
