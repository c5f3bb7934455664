//! A folder's files at one moment. Its columns are those of the files, then those of the folders.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use batchctl_job::engine::fold_case;
use batchctl_runtime::{ErrorClass, Failure};
use datafusion::physical_plan::PhysicalExpr;
use serde::{Deserialize, Serialize};

use crate::files::avro::AvroTable;
use crate::files::lines::LineTable;
use crate::files::listing::{Listing, PlannedFile};
use crate::files::metadata::decode;
use crate::files::parquet::ParquetTable;
use crate::files::scan::{Column, Origin};
use crate::files::text::{TextRequest, TextTable};
use crate::files::{FileMetadata, GivenColumns};
use crate::snapshot::{SchemaOptions, Snapshot, TableColumn, TableSchema};
use crate::{Format, PinnedFile, Result, Source};

/// What a job's journal stores. It is a stored format.
#[derive(Serialize, Deserialize)]
struct Pin<L> {
    files: L,
}

#[derive(Debug)]
pub(super) struct FolderSnapshot {
    listing: Listing,
    format: Format,
}

impl FolderSnapshot {
    /// `None` if `pin` is another format's.
    pub(super) fn pinned(source: &Source, pin: &str) -> Option<Result<Self>> {
        let Pin { files } = serde_json::from_str::<Pin<Listing>>(pin).ok()?;
        Some(Self::new(source, Listing { is_from_journal: true, ..files }))
    }

    pub(super) fn new(source: &Source, listing: Listing) -> Result<Self> {
        let format = source.format.map_or_else(|| common_format(&listing), Ok)?;
        Ok(Self { listing, format })
    }

    fn lines(&self, options: &SchemaOptions) -> Result<FileMetadata, Failure> {
        let lines = options.source.frame.as_ref().map(|it| it.lines.clone()).unwrap_or_default();
        let table = LineTable::new(lines, options.split_bytes, &self.listing);
        table.map(FileMetadata::Lines).map_err(|error| ErrorClass::Invalid.because(error))
    }

    /// The columns that a DataFrame has shown, whichever the files have by now.
    fn given_schema(
        &self,
        columns: &str,
        keys: &[String],
        options: &SchemaOptions,
    ) -> Result<TableSchema, Failure> {
        let column = |field: &Arc<Field>| {
            let name = field.name().clone();
            let level = keys.iter().position(|key| fold_case(key) == fold_case(&name));
            let field = match (level, field.data_type(), &options.time_zone) {
                (Some(_), DataType::Timestamp(unit, Some(_)), Some(zone)) => {
                    Field::new(&name, DataType::Timestamp(*unit, Some(zone.clone())), true)
                }
                _ => Field::clone(field),
            };
            let origin = level.map_or(Origin::File, Origin::Folder);
            TableColumn { field, stored: Column { name, origin }, refusal: None }
        };
        let GivenColumns(schema) = decode(columns)?;
        let files = match self.format {
            Format::Parquet => FileMetadata::Parquet(ParquetTable::with_given_columns()),
            Format::Avro => FileMetadata::Avro(AvroTable::with_given_columns(options.split_bytes)),
            _ => self.lines(options)?,
        };
        Ok(TableSchema { columns: schema.fields().iter().map(column).collect(), files })
    }

    /// The columns that the files hold, without the partition columns `keys`.
    async fn file_schema(
        &self,
        keys: &[String],
        options: &SchemaOptions<'_>,
    ) -> Result<TableSchema, Failure> {
        let column = |field: Field, refusal: Option<&str>| TableColumn {
            stored: Column { name: field.name().clone(), origin: Origin::File },
            refusal: refusal.map(Into::into),
            field,
        };
        if self.format == Format::Text {
            let columns = vec![column(Field::new("value", DataType::Utf8View, true), None)];
            return Ok(TableSchema { columns, files: self.lines(options)? });
        } else if matches!(self.format, Format::Parquet | Format::Avro) {
            let (listing, merges, runner) = (&self.listing, options.merge_schema, options.runner);
            let (files, mut fields, format) = if self.format == Format::Avro {
                let (avro, fields) =
                    AvroTable::infer(listing, merges, options.split_bytes, runner).await?;
                (FileMetadata::Avro(avro), fields, "Avro")
            } else {
                let (parquet, fields) = ParquetTable::infer(listing, merges, runner).await?;
                (FileMetadata::Parquet(parquet), fields, "Parquet")
            };
            // As in Spark, the folder's value stands where a file holds the column too.
            let keys: Vec<_> = keys.iter().map(|key| fold_case(key)).collect();
            fields.retain(|field| !keys.contains(&fold_case(field.name())));
            let mut names = fields.iter().map(Field::name);
            if let Some(name) = names.find(|name| options.types.contains_key(&fold_case(name))) {
                return Err(ErrorClass::Invalid.because(format!(
                    "for {format}, `schema` is only for partition columns; cast {name} in SQL"
                )));
            }
            let columns = fields.into_iter().map(|field| column(field, None)).collect();
            return Ok(TableSchema { columns, files });
        }
        let request = TextRequest {
            format: self.format,
            source: options.source,
            files: self.listing.files(0..self.listing.entries.len()),
            declared: options.types,
            partition_keys: keys,
            needs_all_columns: options.needs_all_columns,
            split_bytes: options.split_bytes,
            time_zone: options.time_zone.clone(),
        };
        let text = TextTable::open(request, options.runner).await?;
        let fields = text.fields().into_iter().enumerate();
        let columns = fields.map(|(index, field)| column(field, text.doubt(index))).collect();
        Ok(TableSchema { columns, files: FileMetadata::Text(Box::new(text)) })
    }
}

#[async_trait]
impl Snapshot for FolderSnapshot {
    fn format(&self) -> Format {
        self.format
    }

    fn version(&self) -> Option<u64> {
        None
    }

    fn has_log(&self) -> bool {
        false
    }

    fn pin(&self) -> Result<String, Failure> {
        serde_json::to_string(&Pin { files: &self.listing })
            .map_err(|error| ErrorClass::Invalid.because(error))
    }

    fn listing(&self) -> &Listing {
        &self.listing
    }

    fn with_files(&self, files: &[usize]) -> Arc<dyn Snapshot> {
        Arc::new(Self { listing: self.listing.with_files(files), format: self.format })
    }

    async fn schema(&self, options: SchemaOptions<'_>) -> Result<TableSchema, Failure> {
        let keys = self.listing.keys().map_err(|error| ErrorClass::User.because(error))?;
        if let Some(columns) = options.source.frame.as_ref().and_then(|it| it.columns.as_ref()) {
            return self.given_schema(columns, &keys, &options);
        }
        let mut schema = self.file_schema(&keys, &options).await?;
        for (level, key) in keys.into_iter().enumerate() {
            let data_type = options.types.get(&fold_case(&key)).cloned().unwrap_or(DataType::Utf8);
            schema.columns.push(TableColumn {
                field: Field::new(&key, data_type, true),
                stored: Column { name: key, origin: Origin::Folder(level) },
                refusal: None,
            });
        }
        let mut unused = options.types.clone();
        for column in &schema.columns {
            unused.remove(&fold_case(column.field.name()));
        }
        match unused.into_keys().next() {
            Some(name) => {
                let found: Vec<_> = schema.columns.iter().map(|it| &**it.field.name()).collect();
                Err(ErrorClass::Invalid.because(format!(
                    "`schema` names column {name}, which no file has; they have {:.200}. If a CSV file has rows above its header, set `skip_rows`",
                    found.join(", ")
                )))
            }
            None => Ok(schema),
        }
    }

    /// A folder keeps no statistics. Tasks skip row groups by those in each file.
    fn plan_files(
        &self,
        candidates: &[usize],
        _: &[Arc<dyn PhysicalExpr>],
        _: &Schema,
    ) -> Vec<PlannedFile> {
        candidates.iter().map(|index| PlannedFile { index: *index, rows: None }).collect()
    }
}

fn common_format(listing: &Listing) -> Result<Format> {
    let format = |file: &PinnedFile| {
        Format::of(&file.path).ok_or_else(|| {
            format!(
                "cannot tell the format of {}, which does not end in .parquet, .avro, .csv, .tsv, .json or .jsonl; leave it out with a glob, or set the source's `format`",
                file.path.display()
            )
        })
    };
    let first = &listing.entries.first().ok_or("there are no files")?.file;
    let common = format(first)?;
    for entry in &listing.entries {
        if format(&entry.file)? != common {
            let (one, other) = (first.path.display(), entry.file.path.display());
            return Err(
                format!("{one} and {other} differ in format; choose one with a glob").into()
            );
        }
    }
    Ok(common)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_of_the_first_release_opens_whole() {
        let pin = r#"{"files":{"root":"/t","entries":[{"file":{"path":"/t/d=1/a.parquet","size":9,"modified":[7,8]},"folders":[["d","1"]]}],"buckets":null}}"#;
        let snapshot = FolderSnapshot::pinned(&Source::new("/t"), pin).unwrap().unwrap();
        assert_eq!(snapshot.pin().unwrap(), pin);
        assert_eq!(snapshot.listing().keys().unwrap(), ["d"]);
    }
}
