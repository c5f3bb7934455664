//! `from_csv`, and `#read_csv`, which gives the line of a file as an array of at most one row.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};

use super::dialect::{self, Dialect, is_blank};
use super::splitting::Field;
use crate::binding::{Call, Input, Registry, Value};
use crate::cast::parse_float;
use crate::formats::cells::{Cell, Cells};
use crate::formats::columns::{Column, ROWS_TO_SETTLE};
use crate::formats::options::Options;
use crate::formats::records::{self, Policy, decimal, refuse_foreign_digits};
use crate::formats::string;
use crate::formats::times::{self, TimeReader};
use crate::types::{
    BIGINT, BINARY, BOOLEAN, DATE, DOUBLE, FLOAT, INT, SMALLINT, STRING, TIMESTAMP_NTZ, TINYINT,
    element_of, fields_of, sql_name,
};

pub(super) fn register(registry: &mut Registry) {
    registry.function("from_csv", bind);
    registry.kernel("from_csv", from_csv);
    registry.function("#read_csv", bind_for_files);
    registry.kernel("#read_csv", read_csv);
}

fn bind(call: &mut Call) -> Result<Value> {
    let known = [dialect::OPTIONS, "quote", records::OPTIONS, times::OPTIONS];
    let options = Options::take(call, 2, &known)?;
    let [line, named] = call.take()?;
    let schema = records::schema(call, &named)?;
    if fields_of(&schema).is_none_or(|all| all.iter().any(|it| it.data_type().is_nested())) {
        return plan_err!("from_csv gives a struct of plain values, and no {}", sql_name(&schema));
    }
    Dialect::new(&options, false)?;
    Policy::new(&options, &schema)?;
    TimeReader::new(&options, &call.zone)?;
    options.call_kernel(call, string(call, line)?, schema)
}

/// The second argument has the type of a row.
fn bind_for_files(call: &mut Call) -> Result<Value> {
    let known = [dialect::OPTIONS, dialect::FILE_OPTIONS, records::OPTIONS, times::OPTIONS];
    let options = Options::take(call, 2, &known)?;
    let [line, row] = call.take()?;
    Dialect::new(&options, false)?;
    Policy::for_files(&options, &row.data_type)?;
    TimeReader::new(&options, &call.zone)?;
    options.call_kernel(call, string(call, line)?, records::rows_like("a CSV file", &row)?)
}

fn from_csv(input: &Input) -> Result<ArrayRef> {
    parse(input).map(|(records, _)| records)
}

fn read_csv(input: &Input) -> Result<ArrayRef> {
    let (rows, malformed) = parse(input)?;
    records::count_malformed(malformed);
    Ok(rows)
}

/// For each line a record, or an array of one if the kernel gives arrays. Also how many are malformed.
fn parse(input: &Input) -> Result<(ArrayRef, u64)> {
    let (options, in_arrays) = (Options::of_kernel(input)?, element_of(input.result));
    let mut reader = Reader {
        dialect: Dialect::new(&options, false)?,
        policy: Policy::for_files(&options, in_arrays.unwrap_or(input.result))?,
        times: TimeReader::new(&options, input.zone)?,
        fields: Vec::new(),
        cells: Cells::default(),
        malformed: 0,
    };
    let (lines, mut result) = (input.column::<&str>(0)?, Column::new(input.result));
    for row in 0..input.rows {
        match (lines.get(row), in_arrays) {
            (Some(line), None) => reader.add(line, &mut result)?,
            (Some(line), Some(_)) => reader.add(line, &mut result.children[0])?,
            (None, _) => {}
        }
        if in_arrays.is_some() {
            result.close();
        }
        result.pad(row + 1);
        if (row + 1) % ROWS_TO_SETTLE == 0 {
            result.settle(&reader.cells);
        }
    }
    Ok((result.finish(&reader.cells)?, reader.malformed))
}

struct Reader<'a> {
    dialect: Dialect,
    policy: Policy,
    times: TimeReader,
    fields: Vec<Field<'a>>,
    cells: Cells<'a>,
    malformed: u64,
}

impl<'a> Reader<'a> {
    /// Adds the record in `line` to `records`, unless it is dropped.
    fn add(&mut self, line: &'a str, records: &mut Column<'a>) -> Result<()> {
        let Self { dialect, policy, times, fields, cells, .. } = self;
        dialect.split(line, fields)?;
        let width = records.children.len() - usize::from(policy.corrupt_field.is_some());
        let (row, mut is_malformed) = (records.len(), fields.len() != width);
        for (place, field) in fields.iter_mut().take(width).enumerate() {
            let Some(text) = dialect.value(field.take()) else { continue };
            let is_after_corrupt = policy.corrupt_field.is_some_and(|it| it <= place);
            let column = &mut records.children[place + usize::from(is_after_corrupt)];
            column.pad(row);
            match convert(text, &column.data_type, dialect, times, cells)? {
                Some(cell) => column.push_plain(cell),
                None => is_malformed = true,
            }
        }
        if is_malformed {
            policy.check_tolerated(line)?;
            self.malformed += 1;
            if policy.drops {
                records.truncate(row);
                return Ok(());
            } else if let Some(position) = policy.corrupt_field {
                records.children[position].pad(row);
                records.children[position].push_plain(Cell::Text(line));
            }
        }
        records.close();
        Ok(())
    }
}

/// `None` if the text is no value of the type.
#[inline(always)]
fn convert<'a>(
    field: Cow<'a, str>,
    to: &DataType,
    dialect: &Dialect,
    times: &TimeReader,
    cells: &mut Cells<'a>,
) -> Result<Option<Cell<'a>>> {
    let text = &*field;
    if to.is_numeric() && !to.is_floating() {
        refuse_foreign_digits(text)?;
    }
    let integer = |value: Option<i64>| value.map(Cell::Integer);
    Ok(match *to {
        STRING => Some(match field {
            Cow::Borrowed(text) => Cell::Text(text),
            Cow::Owned(text) => {
                cells.text.push_str(&text);
                cells.written_since(cells.text.len() - text.len())
            }
        }),
        BINARY => {
            cells.bytes.extend(text.as_bytes());
            Some(Cell::Bytes(cells.bytes.len() - text.len(), cells.bytes.len()))
        }
        BOOLEAN => integer(boolean(text).map(i64::from)),
        TINYINT => integer(text.parse::<i8>().ok().map(i64::from)),
        SMALLINT => integer(text.parse::<i16>().ok().map(i64::from)),
        INT => integer(text.parse::<i32>().ok().map(i64::from)),
        BIGINT => integer(text.parse().ok()),
        FLOAT => float(dialect.float_text(text), |it| it as f32).map(|it| Cell::Float(it.into())),
        DOUBLE => float(dialect.float_text(text), |it| it).map(Cell::Float),
        DataType::Decimal128(precision, scale) => decimal(text, precision, scale),
        DATE => integer(times.date(text)?.map(i64::from)),
        TIMESTAMP_NTZ => integer(times.local_time(text)?),
        _ => integer(times.instant(text)?),
    })
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    let is = |word| text.eq_ignore_ascii_case(word);
    (is("true") || is("false")).then(|| is("true"))
}

/// Reads what a cast does, but its words only as they are spelled here.
pub(super) fn float<F: std::str::FromStr>(text: &str, narrow: fn(f64) -> F) -> Option<F> {
    // A text that starts and ends with a digit has no space, suffix or word to look at.
    if let [b'0'..=b'9', .., b'0'..=b'9'] = text.as_bytes()
        && let Ok(value) = text.parse()
    {
        return Some(value);
    }
    let unsigned = text.trim_matches(is_blank).trim_start_matches(['+', '-']);
    let is_known = !unsigned.starts_with(char::is_alphabetic)
        || matches!(unsigned, "NaN" | "Infinity")
        || matches!(text, "Inf" | "-Inf");
    parse_float(text, narrow).filter(|_| is_known)
}
