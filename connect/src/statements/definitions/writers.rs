//! `saveAsTable`, `insertInto` and `writeTo`.

use std::collections::HashMap;

use batchctl_job::Mode;
use batchctl_job::engine::{PartitionField, Transform, fold_case};
use batchctl_sql::plan::{Expression, ExpressionKind, Relation};
use batchctl_sql::syntax::{CreateTable, IfExists, Insert, Matching, transform_named};
use batchctl_tables::{TableRecord, has_log, path_exists};

use super::columns::StoredColumn;
use super::{creation, inserts};
use crate::error::{Error, Exception, Result};
use crate::proto::write_operation::save_table::TableSaveMethod;
use crate::proto::write_operation::{SaveMode, SaveType};
use crate::proto::write_operation_v2::Mode as V2Mode;
use crate::request::Request;
use crate::statements::{Target, names};
use crate::{files, proto};

/// `df.write`, to a path or to a name.
pub(crate) fn write(
    request: &Request,
    message: &proto::WriteOperation,
    rows: Relation,
) -> Result<()> {
    let (name, inserts) = match &message.save_type {
        Some(SaveType::Table(it)) => {
            (&it.table_name, it.save_method() == TableSaveMethod::InsertInto)
        }
        Some(SaveType::Path(it))
            if names::is_table_name(request, message.source.as_deref(), it) =>
        {
            (it, false)
        }
        _ => return files::write(request, message, rows),
    };
    let (table, mut options) = (names::parse(name)?, message.options.clone());
    if message.with_schema_evolution {
        options.insert("mergeSchema".into(), "true".into());
    }
    if !message.clustering_columns.is_empty() {
        return Err(Error::unsupported("clusterBy of a table"));
    } else if message.bucket_by.is_none() && !message.sort_column_names.is_empty() {
        return Err(Exception::Analysis.because("sortBy goes with bucketBy"));
    } else if !inserts {
        return save(request, message, table, options, rows);
    } else if message.bucket_by.is_some() || !message.partitioning_columns.is_empty() {
        return Err(
            Exception::Analysis.because("insertInto takes the table's own partitions and buckets")
        );
    }
    let (target, overwrites) =
        (Target::named(request, &table)?, message.mode() == SaveMode::Overwrite);
    inserts::insert(request, &target, insertion(rows, overwrites, Matching::ByPosition), &options)
}

fn insertion(rows: Relation, overwrites: bool, matching: Matching) -> Insert {
    Insert {
        table: Vec::new(),
        overwrites,
        partition: Vec::new(),
        matching,
        replace_where: None,
        rows,
    }
}

fn save(
    request: &Request,
    message: &proto::WriteOperation,
    name: Vec<String>,
    options: HashMap<String, String>,
    rows: Relation,
) -> Result<()> {
    let (mode, buckets) = (message.mode(), message.bucket_by.clone());
    let statement = || {
        let field = |it: &String| PartitionField {
            column: vec![it.clone()],
            transform: Transform::Identity,
        };
        CreateTable {
            name: name.clone(),
            format: message.source.clone(),
            partitioning: message.partitioning_columns.iter().map(field).collect(),
            bucket_by: buckets.clone().unwrap_or_default().bucket_column_names,
            buckets: buckets.as_ref().map(|it| it.num_buckets.max(0).unsigned_abs()),
            sort_by: message.sort_column_names.clone(),
            options: options.clone().into_iter().collect(),
            ..CreateTable::default()
        }
    };
    let if_exists = match mode {
        SaveMode::Ignore => IfExists::Keep,
        SaveMode::Overwrite => IfExists::Replace,
        _ => IfExists::Fail,
    };
    let create = |rows| {
        creation::create(request, CreateTable { if_exists, query: Some(rows), ..statement() })
    };
    if !matches!(mode, SaveMode::Append | SaveMode::Overwrite) {
        return create(rows);
    }
    // A temporary view of the same name is not in the way.
    let place = match names::path_of(request, &name)? {
        Some(_) => None,
        None => Some(names::for_new(request, &name)?),
    };
    let location = creation::location(place.as_ref(), &mut statement())?;
    let find = || match (&place, names::path_of(request, &name)?) {
        (Some(place), _) => {
            place.find()?.map(|it| Target::of_entry(request, place.clone(), it)).transpose()
        }
        (None, Some((path, format))) if path_exists(&path)? => {
            Target::at(request, &path, format).map(Some)
        }
        _ => Ok(None),
    };
    let mut target = find()?;
    if let (None, Some(place), Some(path)) = (&target, &place, &location) {
        // What is at the location stays, so the name is first given to that.
        let found = TableRecord::of_log(path)?;
        if let (Some(found), Some(warehouse)) = (&found, place.catalog().warehouse()) {
            let pointer =
                TableRecord { location: location.clone(), ..TableRecord::new(found.format) };
            warehouse.define_table(&place.table, &pointer, false, None)?;
        } else if mode == SaveMode::Append
            && !has_log(files::format_named(request, message.source.as_deref())?)
            && path_exists(path)?
        {
            let columns =
                request.columns(&rows)?.iter().map(|it| StoredColumn::of(it).json).collect();
            creation::declare(request, CreateTable { columns, ..statement() })?;
        }
        target = find()?;
    }
    let Some(target) = target.filter(|it| mode == SaveMode::Append || has_log(it.format)) else {
        return create(rows);
    };
    let mut options = options.clone();
    options.retain(|key, _| !key.eq_ignore_ascii_case("path"));
    let format =
        message.source.as_deref().map(|it| files::format_named(request, Some(it))).transpose()?;
    if format.is_some_and(|it| it != target.format) || location.is_some_and(|it| it != target.path)
    {
        return Err(Exception::Analysis.because(format!(
            "`{}` is a {} table at {}; to give it another format or location, drop it first",
            target.name,
            target.format,
            target.path.display()
        )));
    } else if mode == SaveMode::Overwrite && replaces_definition(&target, message) {
        return create(rows);
    }
    write_by_name(request, &target, statement(), mode, &options, rows)
}

/// For Iceberg, `saveAsTable` replaces the table. Delta keeps its columns unless an option says not to.
fn replaces_definition(target: &Target, message: &proto::WriteOperation) -> bool {
    let chooses_rows = |key: &String| {
        let known = ["replaceWhere", "overwrite-mode", "partitionOverwriteMode"];
        known.iter().any(|it| it.eq_ignore_ascii_case(key))
    };
    target.format.traits().is_replaced_by_overwrite
        && matches!(message.save_type, Some(SaveType::Table(_)))
        && !message.options.keys().any(chooses_rows)
}

fn write_by_name(
    request: &Request,
    target: &Target,
    wanted: CreateTable,
    mode: SaveMode,
    options: &HashMap<String, String>,
    rows: Relation,
) -> Result<()> {
    let (writer, mut sink) = (inserts::writer(request, target, options)?, target.sink.clone());
    sink.mode = if mode == SaveMode::Overwrite { Mode::Overwrite } else { Mode::Append };
    writer.configure(&mut sink)?;
    let keys = Vec::from_iter(wanted.partitioning.into_iter().flat_map(|it| it.column));
    let folded = |names: &[String]| Vec::from_iter(names.iter().map(|it| fold_case(it)));
    let has_other_buckets = wanted.buckets.is_some()
        && (wanted.buckets, folded(&wanted.bucket_by)) != (sink.buckets, folded(&sink.bucket_by));
    if has_other_buckets
        || !keys.is_empty() && folded(&keys) != folded(&sink.partition_by) && !sink.overwrite_schema
    {
        let message = format!("`{}` has other partitions or buckets; leave them out", target.name);
        return Err(Exception::Analysis.because(message));
    } else if sink.overwrite_schema {
        sink.partition_by = keys;
    }
    if has_log(target.format) {
        if sink.mode == Mode::Overwrite
            && (!sink.partition_by.is_empty() || target.table.has_transforms())
            && writer.is_dynamic(&sink)?
        {
            sink.mode = Mode::OverwritePartitions;
        }
        return writer.write(request, rows, sink, Vec::new());
    }
    let (own, count) = (request.columns(&rows)?.len(), target.columns(request)?.len());
    if own != count {
        return Err(Exception::Analysis.because(format!(
            "`{}` has {count} columns, and the DataFrame has {own}; ALTER TABLE ... ADD COLUMNS gives it more",
            target.name
        )));
    }
    inserts::insert(request, target, insertion(rows, false, Matching::ByName), options)
}

/// `keys` and `condition` are those of the message.
pub(crate) fn write_to(
    request: &Request,
    message: &proto::WriteOperationV2,
    rows: Relation,
    keys: &[Expression],
    condition: Option<Expression>,
) -> Result<()> {
    let (name, mut options) = (names::parse(&message.table_name)?, message.options.clone());
    if !message.clustering_columns.is_empty() {
        return Err(Error::unsupported("clusterBy of a table"));
    } else if message.with_schema_evolution {
        options.insert("mergeSchema".into(), "true".into());
    }
    let if_exists = match message.mode() {
        V2Mode::Create => IfExists::Fail,
        V2Mode::Replace => IfExists::MustReplace,
        V2Mode::CreateOrReplace => IfExists::Replace,
        V2Mode::Unspecified => return Err(Error::unsupported("this mode of writeTo")),
        mode => {
            let is_true = |it: &Expression| *it == files::plans::literal(true);
            let replace_where = condition.filter(|it| mode == V2Mode::Overwrite && !is_true(it));
            let overwrites = mode != V2Mode::Append && replace_where.is_none();
            let way = if mode == V2Mode::OverwritePartitions { "dynamic" } else { "static" };
            options.retain(|key, _| !key.eq_ignore_ascii_case("partitionOverwriteMode"));
            options.insert("partitionOverwriteMode".into(), way.into());
            let insert = Insert { replace_where, ..insertion(rows, overwrites, Matching::ByName) };
            return inserts::insert(request, &Target::named(request, &name)?, insert, &options);
        }
    };
    let mut properties = std::collections::BTreeMap::from_iter(message.table_properties.clone());
    let statement = CreateTable {
        name,
        if_exists,
        format: message.provider.clone().or(properties.remove("provider")),
        partitioning: keys.iter().map(partition_field).collect::<Result<_>>()?,
        location: properties.remove("location"),
        comment: properties.remove("comment"),
        options: options.into_iter().collect(),
        query: Some(rows),
        properties,
        ..CreateTable::default()
    };
    creation::create(request, statement)
}

fn partition_field(key: &Expression) -> Result<PartitionField> {
    let column = |it: &Expression| match &*it.kind {
        ExpressionKind::Name(parts) | ExpressionKind::FrameColumn(_, parts) => Some(parts.clone()),
        _ => None,
    };
    let size = |it: &Expression| match &*it.kind {
        ExpressionKind::Literal(number) => number.to_string().parse().ok(),
        _ => None,
    };
    let (column, transform) = match &*key.kind {
        ExpressionKind::Call(call) => match &call.arguments[..] {
            [only] => (column(only), transform_named(&call.name, None)),
            [count, of] => {
                (column(of), size(count).and_then(|it| transform_named(&call.name, Some(it))))
            }
            _ => (None, None),
        },
        _ => (column(key), Some(Transform::Identity)),
    };
    let field =
        column.zip(transform).map(|(column, transform)| PartitionField { column, transform });
    field.ok_or_else(|| Error::unsupported("in partitionedBy, anything but a column or years, months, days, hours or bucket of one"))
}
