//! A client's own rows. A few travel in the plan, and more in the artifact store.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use base64::prelude::{BASE64_STANDARD, Engine};
use batchctl_functions::{Nullability, types};
use batchctl_job::engine::Bundle;
use batchctl_sql::plan::{
    Column, Definition, Expression, ExpressionKind, Position, Relation, RelationKind, Step, Store,
    StoredRows, Type,
};
use bytes::Bytes;

use super::layout::{conform, nullability_of};
use crate::error::{Error, Exception, Result};
use crate::proto;
use crate::request::Request;

/// The journal keeps each job's plan, and an upload costs a few round trips.
const MAX_INLINE_BYTES: usize = 128 << 10;

/// Of Arrow arrays. A task reads whole pieces.
const PIECE_BYTES: usize = 4 << 20;
const BATCH_ROWS: usize = 8192;

const LABEL: &str = "local rows";

/// The batches have the columns by place, in any layout that casts to their types.
pub(crate) fn rows(columns: Vec<Column>, batches: &[RecordBatch]) -> Result<Relation> {
    let mut pieces = Pieces::new(columns);
    batches.iter().try_for_each(|batch| pieces.add(batch))?;
    Ok(Definition::Stored(pieces.finish()?).into_relation(LABEL))
}

/// `createDataFrame`. Each of `streams` is in Arrow's IPC format. `schema` is JSON or DDL.
pub(crate) fn local(
    request: &Request,
    streams: &[Bytes],
    schema: Option<&str>,
) -> Result<Relation> {
    let uploads = &request.session.caches.uploads;
    if let Some(known) = uploads.get(streams, schema) {
        return Ok(known);
    }
    let open = |stream| StreamReader::try_new(stream, None);
    let mut given = streams.iter().map(|it| &it[..]).filter(|it| !it.is_empty()).peekable();
    let declared = schema.filter(|it| !it.is_empty()).map(crate::types::parse).transpose()?;
    let columns = match (&declared, given.peek()) {
        (Some(declared), _) => declared_columns(declared)?,
        (None, Some(&first)) => {
            open(first)?.schema().fields().iter().map(|it| column(it)).collect()
        }
        (None, None) => {
            return Err(Exception::IllegalArgument.because("local rows need data or a schema"));
        }
    };
    let mut pieces = Pieces::new(columns);
    for stream in given {
        open(stream)?.try_for_each(|batch| pieces.add(&batch?))?;
    }
    let stored = pieces.finish()?;
    let is_uploaded = matches!(stored.store, Store::Uploaded(_));
    let mut relation = Definition::Stored(stored).into_relation(LABEL);
    if let Some(proto::data_type::Kind::Struct(whole)) = declared.and_then(|it| it.kind) {
        let fields = whole.fields.iter().map(|it| (it.name.as_str(), it.metadata.as_deref()));
        relation = with_metadata(relation, fields);
    }
    if is_uploaded {
        uploads.insert(streams, schema, relation.clone());
    }
    Ok(relation)
}

/// `columns` has the name and the metadata of each column of `rows`.
pub(super) fn with_metadata<'a>(
    rows: Relation,
    columns: impl Iterator<Item = (&'a str, Option<&'a str>)>,
) -> Relation {
    let (at, mut has_any) = (Position::NOWHERE, false);
    let item = |(place, (name, json)): (usize, (&str, Option<&str>))| {
        let column = Expression::new(ExpressionKind::Ordinal(place), at);
        let Some(json) = json.filter(|it| !matches!(it.trim(), "" | "{}")) else { return column };
        has_any = true;
        Expression::new(ExpressionKind::Alias(column.with_metadata(json), vec![name.into()]), at)
    };
    let items = columns.enumerate().map(item).collect();
    if has_any { rows.then(Step::Project(items)) } else { rows }
}

/// The rows of `relation`, in at least one batch, if they are a few local ones and so need no job.
pub(crate) fn local_batches(mut relation: &Relation) -> Option<Vec<RecordBatch>> {
    while let RelationKind::Frame(_, input) = &*relation.kind {
        relation = input;
    }
    let RelationKind::Shared(shared) = &*relation.kind else { return None };
    let Definition::Stored(StoredRows { store: Store::Inline(text), .. }) =
        shared.definition.as_deref()?
    else {
        return None;
    };
    let stream = BASE64_STANDARD.decode(text).ok()?;
    let reader = StreamReader::try_new(&stream[..], None).ok()?;
    let none = RecordBatch::new_empty(reader.schema());
    let batches = reader.collect::<std::result::Result<Vec<_>, _>>().ok()?;
    Some(if batches.is_empty() { vec![none] } else { batches })
}

/// A type that is no struct is that of one column, named `value`.
fn declared_columns(parsed: &proto::DataType) -> Result<Vec<Column>> {
    if matches!(parsed.kind, Some(proto::data_type::Kind::Struct(_))) {
        return crate::types::decode_schema(parsed);
    }
    let (of_type, nullability) = crate::types::decode(parsed)?;
    Ok(vec![Column {
        name: "value".into(),
        of_type,
        nullability: Nullability::or_null(nullability),
    }])
}

fn column(field: &Field) -> Column {
    let of_type = Type { data_type: types::canonical(field.data_type()), interval_fields: None };
    Column { name: field.name().clone(), of_type, nullability: nullability_of(field) }
}

/// Rows on their way into streams of a bounded size.
struct Pieces {
    columns: Vec<Column>,
    schema: SchemaRef,
    finished: Vec<Bundle>,
    current: Vec<RecordBatch>,
    current_bytes: usize,
    rows: u64,
    bytes: u64,
}

impl Pieces {
    fn new(columns: Vec<Column>) -> Self {
        let field = |it: &Column| Field::new(&it.name, it.of_type.data_type.clone(), true);
        let schema = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(field))));
        let (finished, current) = (Vec::new(), Vec::new());
        Self { columns, schema, finished, current, current_bytes: 0, rows: 0, bytes: 0 }
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let (given, declared) = (batch.num_columns(), self.columns.len());
        if given != declared {
            let message = format!("the rows have {given} columns, and their schema has {declared}");
            return Err(Exception::IllegalArgument.because(message));
        }
        let row_bytes = bytes_of(batch)?.div_ceil(batch.num_rows().max(1)).max(1);
        let step = (PIECE_BYTES / row_bytes).clamp(1, BATCH_ROWS);
        for start in (0..batch.num_rows()).step_by(step) {
            let part = self.conformed(&batch.slice(start, step.min(batch.num_rows() - start)))?;
            let bytes = bytes_of(&part)?;
            self.rows += part.num_rows() as u64;
            self.bytes += bytes as u64;
            self.current_bytes += bytes;
            self.current.push(part);
            if self.current_bytes >= PIECE_BYTES {
                self.end_piece()?;
            }
        }
        Ok(())
    }

    fn conformed(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut arrays = Vec::new();
        for (values, column) in batch.columns().iter().zip(&self.columns) {
            let (name, wanted) = (&column.name, &column.of_type.data_type);
            let values = conform(values, wanted).map_err(|error| match error {
                _ if types::contains(wanted, &types::is_variant) => {
                    Error::unsupported(format!("a VARIANT in local rows, as in the column {name},"))
                }
                ArrowError::CastError(cause) => {
                    Exception::Analysis.because(format!("the column {name}: {cause}"))
                }
                other => Exception::Analysis.because(format!("the column {name}: {other}")),
            })?;
            if column.nullability.is_never_null && values.null_count() > 0 {
                let message = format!("the column {name} has a NULL, and its schema allows none");
                let error = Exception::Analysis.because(message);
                return Err(error.with_condition("NULLABLE_COLUMN_OR_FIELD"));
            }
            arrays.push(values);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }

    fn take_stream(&mut self, compression: Option<CompressionType>) -> Result<Vec<u8>> {
        let options = IpcWriteOptions::try_new(8, false, arrow::ipc::MetadataVersion::V5)?;
        let options = options.try_with_compression(compression)?;
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), &self.schema, options)?;
        self.current.drain(..).try_for_each(|batch| writer.write(&batch))?;
        self.current_bytes = 0;
        Ok(writer.into_inner()?)
    }

    fn end_piece(&mut self) -> Result<()> {
        let stream = self.take_stream(Some(CompressionType::ZSTD))?;
        self.finished.push(Bundle::new(LABEL.into(), stream.into()));
        Ok(())
    }

    fn finish(mut self) -> Result<StoredRows> {
        let store = if self.bytes <= MAX_INLINE_BYTES as u64 {
            Store::Inline(BASE64_STANDARD.encode(self.take_stream(None)?))
        } else {
            if !self.current.is_empty() {
                self.end_piece()?;
            }
            Store::Uploaded(self.finished)
        };
        Ok(StoredRows { columns: self.columns, rows: self.rows, bytes: self.bytes, store })
    }
}

/// It leaves out the rest of the message that the arrays point into.
fn bytes_of(batch: &RecordBatch) -> Result<usize> {
    let sizes = batch.columns().iter().map(|it| it.to_data().get_slice_memory_size());
    Ok(sizes.sum::<std::result::Result<usize, _>>()?)
}
