//! `INSERT` and `TRUNCATE`.

use std::collections::HashMap;

use arrow::array::AsArray;
use batchctl_functions::types::STRING;
use batchctl_job::engine::unknown;
use batchctl_job::{Format, Mode};
use batchctl_sql::plan::{
    Column, Expression, Relation, RelationKind, RowChange, RowChangeKind, Step,
};
use batchctl_sql::syntax::{Insert, Matching, PartitionSpec};
use batchctl_tables::{has_log, partitions_at};

use super::assignment;
use super::columns::{self, StoredColumn};
use crate::error::{Error, Exception, Result};
use crate::files::plans::{alias, call, cast, check_names, named, null, ordinal};
use crate::files::{Writer, WrittenPartition};
use crate::request::Request;
use crate::statements::names::invalid;
use crate::statements::{Target, changes};

/// The partition columns to which a statement gives one value, each in its column's type.
pub(super) struct Constants(Vec<(String, Expression)>);

impl Constants {
    pub(super) fn new(
        request: &Request,
        target: &Target,
        columns: &[StoredColumn],
        partition: PartitionSpec,
    ) -> Result<Self> {
        check_names(partition.iter().map(|it| &it.0))?;
        let (keys, mut values) = (target.table.partition_columns(), Vec::new());
        for (name, value) in partition {
            let is_key =
                |it: &&StoredColumn| it.is_named(&name) && keys.iter().any(|key| it.is_named(key));
            let Some(column) = columns.iter().find(is_key) else {
                let message = format!("{name} is no partition column of `{}`", target.name);
                return Err(invalid("PARTITIONS_NOT_FOUND", message));
            };
            let typed = value.map(|it| cast(it, column.data_type.clone()));
            values.extend(
                typed.map(|it| (column.name.clone(), assignment::within_length(it, column))),
            );
        }
        let constants = Self(values);
        if !constants.0.is_empty() {
            request.columns(&constants.as_text())?;
        }
        Ok(constants)
    }

    fn get(&self, column: &StoredColumn) -> Option<&Expression> {
        self.0.iter().find(|it| it.0 == column.name).map(|it| &it.1)
    }

    fn as_text(&self) -> Relation {
        let texts = self.0.iter().map(|it| cast(it.1.clone(), STRING));
        Relation::from(RelationKind::OneRow).then(Step::Project(texts.collect()))
    }

    /// As the names of folders have them.
    pub(super) fn texts(&self, request: &Request) -> Result<WrittenPartition> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let batches = request.collect(&self.as_text())?;
        let row = batches.iter().find(|it| it.num_rows() > 0);
        let text = |place| {
            let text = row?.column(place).as_string_view_opt()?.iter().next()??;
            (!text.is_empty()).then(|| text.to_owned())
        };
        Ok(self.0.iter().enumerate().map(|(place, it)| (it.0.clone(), text(place))).collect())
    }

    fn condition(&self) -> Option<Expression> {
        let tests =
            self.0.iter().map(|(name, it)| call("<=>", [named([name.as_str()]), it.clone()]));
        tests.reduce(|one, other| call("and", [one, other]))
    }
}

/// The table's own options, and then those of a DataFrame's writer.
pub(super) fn writer(
    request: &Request,
    target: &Target,
    options: &HashMap<String, String>,
) -> Result<Writer> {
    let mut all = HashMap::from_iter(target.table.options.clone());
    all.retain(|own, _| !options.keys().any(|it| it.eq_ignore_ascii_case(own)));
    all.extend(options.clone());
    Writer::new(request, target.format, &all)
}

pub(super) fn insert(
    request: &Request,
    target: &Target,
    Insert { overwrites, partition, matching, replace_where, rows, .. }: Insert,
    options: &HashMap<String, String>,
) -> Result<()> {
    let (writer, columns) = (writer(request, target, options)?, target.columns(request)?);
    let constants = Constants::new(request, target, &columns, partition)?;
    let (mut sink, keys) = (target.sink.clone(), target.table.partitioning.len());
    sink.mode = if overwrites { Mode::Overwrite } else { Mode::Append };
    writer.configure(&mut sink)?;
    if overwrites && constants.0.len() < keys && writer.is_dynamic(&sink)? {
        sink.mode = Mode::OverwritePartitions;
    }
    // Then it is for the sink to match the columns, and to add those that are new.
    let evolves = matching == Matching::ByName
        && constants.0.is_empty()
        && (sink.merge_schema || sink.overwrite_schema);
    let rows = match evolves {
        true => rows,
        false => matched(request, target, &columns, &constants, &matching, rows)?,
    };
    let is_partial = sink.mode == Mode::Overwrite && !constants.0.is_empty();
    let condition = constants.condition().filter(|_| is_partial && has_log(target.format));
    if let Some(condition) = replace_where.or(condition) {
        let kind =
            RowChangeKind::ReplaceWhere { condition, rows, merges_schema: sink.merge_schema };
        return changes::run(request, RowChange { target: target.rows.clone(), kind }).map(drop);
    }
    let mut emptied = Vec::new();
    if is_partial {
        (sink.mode, emptied) = (Mode::OverwritePartitions, constants.texts(request)?);
    }
    if sink.mode == Mode::OverwritePartitions && !has_log(target.format) {
        check_spellings(target, &columns)?;
    }
    if let Some(name) = &target.entry {
        name.catalog().warehouse().map_or(Ok(()), |it| it.settle(&name.table))?;
    }
    // Text that is read by a job file's rules is written by them too.
    if target.table.columns.is_none() && target.format != Format::Parquet {
        return match is_partial {
            true => {
                Err(Error::unsupported("replacing one partition of text files that no catalog has"))
            }
            false => request.write(&rows, sink),
        };
    }
    writer.write(request, rows, sink, emptied)
}

/// New rows would go to `month=1`, and those in `month=01` would stay beside them.
fn check_spellings(target: &Target, columns: &[StoredColumn]) -> Result<()> {
    let partitions = partitions_at(&target.path, target.format, &[])?;
    let folders = partitions.iter().flat_map(|it| it.split('/'));
    for (key, text) in folders.filter_map(|it| it.split_once('=')) {
        if let Ok(number) = text.parse::<i64>()
            && number.to_string() != text
            && columns.iter().any(|it| it.is_named(key) && it.data_type.is_integer())
        {
            return Err(Exception::Analysis.because(format!(
                "`{}` has a folder {key}={text}, which would be written as {key}={number}; declare the column {key} as STRING",
                target.name
            )));
        }
    }
    Ok(())
}

pub(super) fn truncate(request: &Request, target: &Target, partition: PartitionSpec) -> Result<()> {
    if !has_log(target.format) && (target.entry.is_none() || target.table.location.is_some()) {
        let message = format!(
            "`{}` is an external table of plain files, which TRUNCATE leaves alone",
            target.name
        );
        return Err(Exception::Analysis.because(message));
    }
    let columns = target.columns(request)?;
    let is_given =
        |it: &&StoredColumn| partition.iter().any(|key| key.1.is_some() && it.is_named(&key.0));
    let rows = columns::no_rows(columns.iter().filter(|it| !is_given(it)));
    let (table, matching) = (Vec::new(), Matching::ByPosition);
    let statement =
        Insert { table, overwrites: true, partition, matching, replace_where: None, rows };
    insert(request, target, statement, &[("partitionOverwriteMode".into(), "static".into())].into())
}

/// The rows with the table's columns. One that they lack is NULL.
fn matched(
    request: &Request,
    target: &Target,
    columns: &[StoredColumn],
    constants: &Constants,
    matching: &Matching,
    rows: Relation,
) -> Result<Relation> {
    let own = request.columns(&rows)?;
    let free = Vec::from_iter(columns.iter().filter(|it| constants.get(it).is_none()));
    let names = destinations(target, &free, &own, matching)?;
    let value = |column: &StoredColumn| {
        let value = match (constants.get(column), names.iter().position(|it| column.is_named(it))) {
            (Some(constant), _) => constant.clone(),
            (None, None) => null(&column.data_type),
            (None, Some(place)) => {
                let (from, by_name) =
                    (&own[place].of_type.data_type, *matching == Matching::ByName);
                assignment::stored(ordinal(place), from, column, by_name)?
            }
        };
        Ok(alias(value, &column.name))
    };
    Ok(rows.then(Step::Project(columns.iter().map(value).collect::<Result<_>>()?)))
}

/// For each of the rows' `own` columns, the name of the one of `free` that it goes to.
fn destinations(
    target: &Target,
    free: &[&StoredColumn],
    own: &[Column],
    matching: &Matching,
) -> Result<Vec<String>> {
    let (table, known) = (&target.name, Vec::from_iter(free.iter().map(|it| it.name.clone())));
    let (names, condition) = match matching {
        Matching::ByPosition => (known.clone(), ""),
        Matching::Listed(names) => (names.clone(), "UNRESOLVED_COLUMN.WITH_SUGGESTION"),
        Matching::ByName => {
            let names = own.iter().map(|it| it.name.clone()).collect();
            (names, "INCOMPATIBLE_DATA_FOR_TABLE.EXTRA_COLUMNS")
        }
    };
    check_names(&names)?;
    if let Some(name) = names.iter().find(|name| !free.iter().any(|it| it.is_named(name))) {
        return Err(invalid(condition, format!("`{table}`: {}", unknown("column", name, &known))));
    } else if names.len() == own.len() {
        return Ok(names);
    }
    let condition = match own.len() < names.len() {
        true => "INSERT_COLUMN_ARITY_MISMATCH.NOT_ENOUGH_DATA_COLUMNS",
        false => "INSERT_COLUMN_ARITY_MISMATCH.TOO_MANY_DATA_COLUMNS",
    };
    let (wanted, count, list) = (names.len(), own.len(), names.join(", "));
    let message =
        format!("`{table}` takes {wanted} columns ({list:.500}), and the rows have {count}");
    Err(invalid(condition, message))
}
