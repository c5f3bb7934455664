//! Rows as a client receives them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options, concat_batches};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use batchctl_functions::{exported_type, types};
use batchctl_sql::plan::{Column, Expression, ExpressionKind, Position, Relation, Step};
use bytes::Bytes;

use crate::error::{Error, Exception, Result};
use crate::proto::ExecutePlanResponse;
use crate::proto::execute_plan_response::{ArrowBatch, ResponseType};
use crate::request::Request;

/// A client makes a call of its own for each reply, so small batches are joined.
const REPLY_ROWS: usize = 8192;
const REPLY_BYTES: usize = 4 << 20;

/// Clients take messages of 128 MiB.
const MAX_ROW_MIB: usize = 127;

/// Passes a reply on. It blocks while the client is behind.
pub(crate) type Reply<'a> = &'a dyn Fn(ExecutePlanResponse) -> Result<()>;

/// Sends the rows of one result.
pub(crate) struct Sender<'a> {
    reply: Reply<'a>,
    columns: &'a [Column],
    schema: SchemaRef,
    pending: Vec<RecordBatch>,
    /// `None` until a batch has been sent.
    rows_sent: Option<i64>,
}

impl<'a> Sender<'a> {
    pub(crate) fn new(request: &Request, columns: &'a [Column], reply: Reply<'a>) -> Result<Self> {
        // Java has names for zones that Arrow lacks. The instants are the same in any zone.
        let zone = Some(request.session.settings.time_zone()).filter(|it| it.parse::<Tz>().is_ok());
        let schema = schema_of(columns, zone.as_deref().unwrap_or("UTC"));
        Ok(Self { reply, columns, schema, pending: Vec::new(), rows_sent: None })
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.check_types(batch.schema_ref())?;
        self.pending.push(cast_batch(&batch, &self.schema)?);
        let rows: usize = self.pending.iter().map(RecordBatch::num_rows).sum();
        let bytes: usize = self.pending.iter().map(RecordBatch::get_array_memory_size).sum();
        if rows >= REPLY_ROWS || bytes >= REPLY_BYTES { self.flush() } else { Ok(()) }
    }

    /// A client needs a batch even if there are no rows.
    pub(crate) fn finish(mut self) -> Result<()> {
        if self.pending.is_empty() && self.rows_sent.is_some() { Ok(()) } else { self.flush() }
    }

    /// The job resolves the plan again, and a table may have been replaced in between.
    fn check_types(&self, given: &Schema) -> Result<()> {
        let given = Vec::from_iter(given.fields().iter().map(|it| types::sql_name(it.data_type())));
        let described =
            self.columns.iter().map(|it| types::sql_name(&exported_type(&it.of_type.data_type)));
        let described = Vec::from_iter(described);
        if given == described {
            return Ok(());
        }
        let (given, described) = (given.join(", "), described.join(", "));
        Err(Exception::Runtime.because(format!(
            "the result has the types ({given}), but the DataFrame has ({described}); if a table has changed, read it again"
        )))
    }

    fn flush(&mut self) -> Result<()> {
        let batch = concat_batches(&self.schema, &std::mem::take(&mut self.pending))?;
        self.send(&batch)
    }

    fn send(&mut self, batch: &RecordBatch) -> Result<()> {
        let (data, rows) = (ipc(batch)?, batch.num_rows());
        if data.len() > 4 * REPLY_BYTES && rows > 1 {
            let step = rows.div_ceil(data.len() / REPLY_BYTES);
            drop(data);
            let mut starts = (0..rows).step_by(step);
            return starts
                .try_for_each(|start| self.send(&batch.slice(start, step.min(rows - start))));
        } else if data.len() > MAX_ROW_MIB << 20 {
            return Err(Error::unsupported(format!("collecting a row of over {MAX_ROW_MIB} MiB")));
        }
        // The schema waits for the first rows: a client with no replies to read must be attached.
        let schema = self.rows_sent.is_none().then(|| crate::types::encode_schema(self.columns));
        let (start, row_count) = (self.rows_sent.unwrap_or(0), rows as i64);
        self.rows_sent = Some(start + row_count);
        let batch =
            ArrowBatch { row_count, data, start_offset: Some(start), ..ArrowBatch::default() };
        (self.reply)(ExecutePlanResponse {
            schema: schema.transpose()?,
            response_type: Some(ResponseType::ArrowBatch(batch)),
            ..ExecutePlanResponse::default()
        })
    }
}

/// `relation`, whose columns these are, with each `VARIANT` in the bytes that a client reads.
pub(crate) fn for_client<'a>(relation: &'a Relation, columns: &[Column]) -> Cow<'a, Relation> {
    if !columns.iter().any(has_variant) {
        return Cow::Borrowed(relation);
    }
    let item = |(place, column)| {
        let value = Expression::new(ExpressionKind::Ordinal(place), Position::NOWHERE);
        match has_variant(column) {
            true => Expression::call("frame.export_variants", [value], Position::NOWHERE),
            false => value,
        }
    };
    Cow::Owned(relation.clone().then(Step::Project(columns.iter().enumerate().map(item).collect())))
}

/// A few rows, in Arrow's IPC format.
pub(crate) fn as_one_stream(columns: &[Column], batches: &[RecordBatch]) -> Result<Bytes> {
    let schema = schema_of(columns, "UTC");
    let batches = batches.iter().map(|it| cast_batch(it, &schema)).collect::<Result<Vec<_>>>()?;
    ipc(&concat_batches(&schema, &batches)?)
}

/// The same rows in other layouts. Columns go by place, and a value that does not fit is an error.
pub(crate) fn cast_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let pairs = batch.columns().iter().zip(schema.fields());
    let columns =
        pairs.map(|(values, field)| cast_with_options(values, field.data_type(), &strictly));
    let columns = columns.collect::<std::result::Result<_, _>>()?;
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &rows)?)
}

fn schema_of(columns: &[Column], zone: &str) -> SchemaRef {
    let field = |it: &Column| {
        Field::new(&it.name, layout(&types::canonical(&it.of_type.data_type), zone), true)
    };
    Arc::new(Schema::new(Vec::from_iter(columns.iter().map(field))))
}

fn has_variant(column: &Column) -> bool {
    types::contains(&column.of_type.data_type, &types::is_variant)
}

/// The layout in which Spark sends a canonical type.
fn layout(data_type: &DataType, zone: &str) -> DataType {
    if let Some((key, value)) = types::entry_of(data_type) {
        return types::map_of(layout(key, zone), layout(value, zone));
    }
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        it if types::is_variant(it) => {
            let bytes = |name| Field::new(name, DataType::Binary, false);
            let mark = HashMap::from([("variant".to_owned(), "true".to_owned())]);
            DataType::Struct(vec![bytes("value"), bytes("metadata").with_metadata(mark)].into())
        }
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(zone.into())),
        DataType::Time32(_) | DataType::Time64(_) => types::TIME,
        DataType::List(element) => {
            DataType::List(Field::new("element", layout(element.data_type(), zone), true).into())
        }
        // Clients expect fields that share a name to be numbered.
        DataType::Struct(fields) => {
            types::struct_of(fields.iter().enumerate().map(|(place, it)| {
                let count = |among: &[Arc<Field>]| {
                    among.iter().filter(|other| other.name() == it.name()).count()
                };
                let name = match count(fields) {
                    1 => it.name().clone(),
                    _ => format!("{}_{}", it.name(), count(&fields[..place])),
                };
                (name, layout(it.data_type(), zone))
            }))
        }
        other => other.clone(),
    }
}

fn ipc(batch: &RecordBatch) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?.into())
}
