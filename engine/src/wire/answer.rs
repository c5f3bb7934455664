//! A few rows as a task's answer. The same rows give the same text, whatever their order or batches.

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;

use crate::payload::{from_json, to_json};

/// Dates and times travel as numbers, since not all of them have a text that Arrow reads back.
fn cast_through(values: &ArrayRef, own: &DataType, to: &DataType) -> Result<ArrayRef> {
    let between = match own {
        DataType::Date32 => &DataType::Int32,
        DataType::Timestamp(..) => &DataType::Int64,
        other => other,
    };
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    Ok(cast_with_options(&cast_with_options(values, between, &strictly)?, to, &strictly)?)
}

pub(crate) fn encode(batches: &[RecordBatch]) -> Result<String> {
    let mut rows = Vec::<Vec<Option<String>>>::new();
    for batch in batches {
        let as_text = |it: &ArrayRef| cast_through(it, it.data_type(), &DataType::Utf8);
        let columns = batch.columns().iter().map(as_text).collect::<Result<Vec<_>>>()?;
        let start = rows.len();
        rows.resize(start + batch.num_rows(), Vec::new());
        for column in columns {
            let cells = rows[start..].iter_mut().zip(column.as_string::<i32>());
            cells.for_each(|(row, text)| row.push(text.map(Into::into)));
        }
    }
    rows.sort();
    Ok(String::from_utf8_lossy(&to_json(&rows)?).into_owned())
}

pub(crate) fn decode(answer: &str, schema: SchemaRef) -> Result<RecordBatch> {
    let rows: Vec<Vec<Option<String>>> = from_json(answer.as_bytes())?;
    let columns = schema.fields().iter().enumerate().map(|(place, field)| {
        let texts: StringArray = rows.iter().map(|row| row.get(place)?.as_deref()).collect();
        let texts: ArrayRef = std::sync::Arc::new(texts);
        cast_through(&texts, field.data_type(), field.data_type())
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
}
