//! A table as one job reads it: a snapshot, its columns, and the scans that the job has planned.
//!
//! Planning is one pass. [`Table::open`] finds the columns, which no filter changes. Each
//! [`Table::plan_files`] then prunes the files and reads the footers that it still lacks.
//!
//! - `planning`: choosing a scan's files. `selection`: those files, and their splits.
//! - `changes`: a table whose rows the job changes.

mod changes;
mod planning;
mod selection;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use batchctl_job::engine::fold_case;
use batchctl_runtime::{ErrorClass, Failure};
use datafusion::physical_plan::PhysicalExpr;
use parking_lot::Mutex;

pub use self::changes::{ChangedFiles, FILE_NUMBER, ROW_NUMBER, table_exists};
pub use self::planning::BadRowScan;
use self::planning::PlannedScan;
pub use self::selection::Selection;
use crate::files::FileMetadata;
use crate::files::listing::Listing;
use crate::files::metadata::MetadataRunner;
use crate::files::scan::{Column, Origin};
use crate::files::usage::ColumnUsage;
use crate::snapshot::{SchemaOptions, Snapshot, TableColumn, TableSchema};
use crate::{Format, Source, TextOptions};

/// The column that [`ColumnUsage::takes_file_name`] asks for.
pub const FILE_NAME: &str = "#file";

/// All that it takes to open a table.
#[derive(Debug, Clone)]
pub struct TableOptions {
    pub name: String,
    pub source: Source,
    pub snapshot: Arc<dyn Snapshot>,
    /// The declared types, which replace inferred ones, by folded name.
    pub types: BTreeMap<String, DataType>,
    /// About the most that one task is to read.
    pub split_bytes: u64,
    pub usage: ColumnUsage,
    /// Take the columns from every Parquet footer, even if the source does not ask for that.
    pub merge_schema: bool,
    /// The zone of the times in text files that name none, unless it is UTC.
    pub time_zone: Option<Arc<str>>,
    /// The last columns are [`FILE_NUMBER`] and [`ROW_NUMBER`].
    pub has_row_addresses: bool,
}

impl TableOptions {
    /// With the types that the files suggest.
    pub fn new(name: &str, source: Source, snapshot: Arc<dyn Snapshot>) -> Self {
        Self {
            name: name.into(),
            source,
            snapshot,
            types: BTreeMap::new(),
            split_bytes: batchctl_job::engine::Settings::default().split_bytes,
            usage: ColumnUsage::ALL,
            merge_schema: false,
            time_zone: None,
            has_row_addresses: false,
        }
    }
}

/// A table as it was when its job was planned.
pub struct Table {
    pub(crate) options: TableOptions,
    pub(crate) runner: Arc<dyn MetadataRunner>,
    schema: SchemaRef,
    columns: Vec<TableColumn>,
    pub(crate) files: FileMetadata,
    pub(crate) scans: Mutex<Vec<PlannedScan>>,
    /// The same table with some parts of its snapshot listed, by those parts.
    listed: tokio::sync::Mutex<BTreeMap<Vec<usize>, Arc<Table>>>,
    /// Its files are read in order to be replaced, so what is not read of them would be lost.
    pub(crate) is_compacted: bool,
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.name()).finish()
    }
}

impl Table {
    /// Finds the table's columns. Journal the snapshot's pin first, since this may run a stage.
    /// It blocks while it reads the little that needs no stage.
    pub async fn open(
        options: TableOptions,
        runner: Arc<dyn MetadataRunner>,
    ) -> Result<Self, Failure> {
        let place = format!("table {}", options.name);
        Self::try_open(options, runner).await.map_err(|failure| failure.context(place))
    }

    async fn try_open(
        options: TableOptions,
        runner: Arc<dyn MetadataRunner>,
    ) -> Result<Self, Failure> {
        let TableOptions { source, snapshot, types, .. } = &options;
        check_text_options(&source.options, snapshot.format())
            .map_err(|problem| ErrorClass::Invalid.because(problem))?;
        let schema = snapshot.schema(SchemaOptions {
            source,
            types,
            split_bytes: options.split_bytes,
            needs_all_columns: options.usage.takes_all,
            merge_schema: options.merge_schema || source.merge_schema,
            time_zone: options.time_zone.clone(),
            runner: runner.as_ref(),
        });
        let TableSchema { mut columns, files } = schema.await?;
        if options.usage.takes_file_name {
            let (field, name) = (Field::new(FILE_NAME, DataType::Utf8View, true), FILE_NAME.into());
            columns.push(TableColumn {
                field,
                stored: Column { name, origin: Origin::FileName },
                refusal: None,
            });
        }
        if options.has_row_addresses {
            columns.extend(changes::address_columns());
        }
        let schema = folded_schema(&columns)?;
        Ok(Self {
            options,
            runner,
            schema,
            columns,
            files,
            scans: Mutex::default(),
            listed: Default::default(),
            is_compacted: false,
        })
    }

    /// The same table, with at least those files listed that may hold a row for which all `filters`
    /// are true. It has the same columns. It blocks while it reads the table's metadata.
    pub(crate) async fn listed_for(
        self: &Arc<Self>,
        filters: &[Arc<dyn PhysicalExpr>],
    ) -> Result<Arc<Self>, Failure> {
        let Some(parts) = self.snapshot().parts_for(filters, &self.schema) else {
            return Ok(self.clone());
        };
        let mut listed = self.listed.lock().await;
        if let Some(table) = listed.get(&parts) {
            return Ok(table.clone());
        }
        let snapshot = self.snapshot().with_parts(&parts);
        let snapshot = snapshot.map_err(|it| self.with_name(ErrorClass::Invalid.because(it)))?;
        let options = TableOptions { snapshot, ..self.options.clone() };
        let table = Arc::new(Self::open(options, self.runner.clone()).await?);
        listed.insert(parts, table.clone());
        Ok(table)
    }

    pub fn name(&self) -> &str {
        &self.options.name
    }

    pub fn source(&self) -> &Source {
        &self.options.source
    }

    /// Whether its rows are in Parquet files, of which a scan reads only the columns that it wants.
    pub fn is_parquet(&self) -> bool {
        matches!(self.files, FileMetadata::Parquet(_))
    }

    pub(crate) fn snapshot(&self) -> &dyn Snapshot {
        self.options.snapshot.as_ref()
    }

    pub(crate) fn listing(&self) -> &Listing {
        self.snapshot().listing()
    }

    /// Its names are folded.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The columns' names as the table spells them.
    pub fn spellings(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().map(|column| column.field.name())
    }

    /// What to add to the error for an unknown column, if the columns came from only some files.
    pub fn unknown_column_hint(&self) -> Option<String> {
        let note = match &self.files {
            FileMetadata::Parquet(parquet) => parquet.sample_note(),
            FileMetadata::Text(text) => text.missing_column_note(),
            FileMetadata::Avro(avro) => avro.sample_note(),
            FileMetadata::Lines(_) => None,
        };
        Some(format!("In table {}, {}.", self.name(), note?))
    }

    fn with_name(&self, failure: Failure) -> Failure {
        failure.context(format!("table {}", self.name()))
    }
}

fn folded_schema(columns: &[TableColumn]) -> Result<SchemaRef, Failure> {
    let (mut fields, mut spellings) = (Vec::new(), HashMap::new());
    for TableColumn { field, .. } in columns {
        let (spelling, folded) = (field.name(), fold_case(field.name()));
        if let Some(other) = spellings.insert(folded.clone(), spelling) {
            let clash = format!("columns {other} and {spelling} have the same name in SQL");
            return Err(ErrorClass::User.because(clash));
        }
        fields.push(field.clone().with_name(folded));
    }
    Ok(Arc::new(Schema::new(fields)))
}

fn check_text_options(options: &TextOptions, format: Format) -> Result<(), &'static str> {
    let TextOptions { delimiter, escape, decimal, quarantine, .. } = options;
    let mut for_csv = options.clone();
    for_csv.quarantine = None;
    Err(if format != Format::Csv && for_csv != TextOptions::default() {
        "those `options` are only for CSV"
    } else if quarantine.is_some() && !matches!(format, Format::Csv | Format::Json) {
        "`quarantine` is only for CSV and JSON Lines"
    } else if delimiter.is_some_and(|mark| !mark.is_ascii() || "\"\r\n\0".contains(mark)) {
        "`delimiter` must be one ASCII character, and no quote or line break"
    } else if escape.is_some_and(|mark| !mark.is_ascii_punctuation()) {
        "`escape` must be one ASCII sign, such as a backslash"
    } else if decimal.is_some_and(|mark| !".,".contains(mark)) {
        "`decimal` must be \".\" or \",\""
    } else {
        return Ok(());
    })
}
