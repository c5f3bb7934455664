//! Rows as CSV and JSON Lines.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::csv::QuoteStyle;
use arrow::json::writer::{LineDelimited, WriterBuilder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::Outcome;
use crate::storage::Upload;

pub(super) fn write_csv(
    upload: &mut Upload,
    rows: &RecordBatch,
    delimiter: u8,
    header: bool,
) -> Outcome<()> {
    if has_blank_row(rows)? {
        return Err("a row has no value outside `partition_by`, and CSV readers would skip it as a blank line; filter such rows out, or choose another `format`".into());
    }
    // With no delimiter in the file, a reader could take a mark in the text for one.
    let quotes =
        if rows.num_columns() == 1 { QuoteStyle::NonNumeric } else { QuoteStyle::Necessary };
    let (builder, mut text) =
        (arrow::csv::WriterBuilder::new().with_quote_style(quotes), Vec::new());
    builder.with_header(header).with_delimiter(delimiter).build(&mut text).write(rows)?;
    Ok(upload.write_all(&text)?)
}

fn has_blank_row(rows: &RecordBatch) -> Outcome<bool> {
    let (mut blank, options) = (Vec::from_iter(0..rows.num_rows()), FormatOptions::new());
    for column in rows.columns() {
        let texts = ArrayFormatter::try_new(column, &options)?;
        let is_text = column.data_type().is_string() || column.data_type().is_null();
        blank.retain(|row| {
            column.is_null(*row) || is_text && texts.value(*row).to_string().trim().is_empty()
        });
    }
    Ok(!blank.is_empty())
}

pub(super) fn json_lines(rows: &RecordBatch, with_nulls: bool) -> Outcome<Vec<u8>> {
    let mut writer =
        WriterBuilder::new().with_explicit_nulls(with_nulls).build::<_, LineDelimited>(Vec::new());
    writer.write(rows)?;
    Ok(writer.into_inner())
}
