//! `from_xml`. A record keeps the fields before its first bad value, and the rest are NULL.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Fields};
use datafusion::common::{DataFusionError, Result, plan_err};
use indexmap::IndexMap;
use roxmltree::Node;

use super::dialect::{self, Dialect, is_same_name};
use super::document::{all_attributes, parse_record, trimmed, visible_text, written_name};
use crate::binding::{Call, Input, Registry, Value};
use crate::cast::parse_float;
use crate::datetime::Parser;
use crate::formats::cells::{Cell, Cells};
use crate::formats::options::Options;
use crate::formats::records::{self, Policy, decimal, refuse_foreign_digits};
use crate::formats::string;
use crate::formats::times::{self, DATE_PATTERN, TimeReader};
use crate::types::{
    BIGINT, BINARY, BOOLEAN, DATE, DOUBLE, FLOAT, INT, SMALLINT, STRING, TIMESTAMP_NTZ, TINYINT,
    contains, element_of, entry_of, fields_of, sql_name,
};

/// Spark gives a field of this name the elements that match no other.
const WILDCARD: &str = "xs_any";

pub(super) fn register(registry: &mut Registry) {
    registry.function("from_xml", bind);
    registry.kernel("from_xml", from_xml);
}

fn bind(call: &mut Call) -> Result<Value> {
    let known = [dialect::OPTIONS, dialect::READING_OPTIONS, records::OPTIONS, times::OPTIONS];
    let options = Options::take(call, 2, &known)?;
    let [text, named] = call.take()?;
    let schema = records::schema(call, &named)?;
    let has_no_xml = |it: &DataType| {
        let part = element_of(it).or(entry_of(it).map(|entry| entry.1));
        *it == BINARY || part.and_then(element_of).is_some()
    };
    if fields_of(&schema).is_none() {
        return plan_err!("from_xml gives a struct, and no {}", sql_name(&schema));
    } else if contains(&schema, &has_no_xml) {
        return plan_err!("from_xml cannot read a BINARY, or an array in an array or a map");
    } else if contains(&schema, &|it| fields_of(it).is_some_and(|it| it.find(WILDCARD).is_some())) {
        return plan_err!("the wildcard field {WILDCARD} of from_xml is not supported");
    }
    Dialect::new(&options)?;
    Policy::new(&options, &schema)?;
    TimeReader::new(&options, &call.zone)?;
    options.call_kernel(call, string(call, text)?, schema)
}

fn from_xml(input: &Input) -> Result<ArrayRef> {
    let (options, texts) = (Options::of_kernel(input)?, input.column::<&str>(0)?);
    let policy = Policy::new(&options, input.result)?;
    let mut reader = Reader {
        dialect: Dialect::new(&options)?,
        dates: Parser::new(options.get("dateFormat").unwrap_or(DATE_PATTERN))?,
        times: TimeReader::new(&options, input.zone)?,
        cells: Cells::default(),
    };
    let (fields, mut rows) = (fields_of(input.result).cloned().unwrap_or_default(), Vec::new());
    for row in 0..input.rows {
        let Some(text) = texts.get(row) else {
            rows.push(Cell::Null);
            continue;
        };
        let start = reader.cells.reserve(fields.len());
        let record = Cell::Parts(start, start + fields.len());
        let outcome = match parse_record(text)? {
            Some(document) => reader.fill(document.root_element(), &fields, start),
            None => Err(Stop::Malformed),
        };
        if let Some(position) = policy.corrupt_field {
            reader.cells.parts[start + position] = Cell::Null;
        }
        match outcome {
            Ok(()) => {}
            Err(Stop::Malformed) => policy.on_malformed(text, record, &mut reader.cells)?,
            Err(Stop::Refused(error)) => return Err(error),
        }
        rows.push(record);
    }
    reader.cells.to_array(&rows, input.result)
}

enum Stop {
    Malformed,
    Refused(DataFusionError),
}

impl From<DataFusionError> for Stop {
    fn from(error: DataFusionError) -> Self {
        Self::Refused(error)
    }
}

struct Reader<'a> {
    dialect: Dialect,
    /// Unlike JSON and CSV, XML takes no date but in its pattern.
    dates: Parser,
    times: TimeReader,
    cells: Cells<'a>,
}

impl<'a> Reader<'a> {
    /// Sets the parts from `start`, which are a struct's fields.
    fn fill(&mut self, element: Node, fields: &Fields, start: usize) -> Result<(), Stop> {
        let find = |name: &str| fields.iter().position(|it| is_same_name(it.name(), name));
        let mut attributes = Vec::new();
        for (name, text) in self.dialect.attributes(element) {
            let Some(position) = find(&name) else { continue };
            attributes.push((position, self.plain(text, fields[position].data_type())?));
        }
        let mut arrays: IndexMap<usize, Vec<Cell>> = IndexMap::new();
        let outcome = element.children().try_for_each(|child| {
            let text = visible_text(child);
            let position = match text {
                Some(_) => find(&self.dialect.value_tag),
                None if child.is_element() => find(self.dialect.field(child)),
                None => None,
            };
            let Some(position) = position else { return Ok(()) };
            let (own, item) =
                (fields[position].data_type(), element_of(fields[position].data_type()));
            let cell = match text {
                Some(text) => self.plain(text, item.unwrap_or(own))?,
                None => self.element(child, item.unwrap_or(own))?,
            };
            match item {
                Some(_) => arrays.entry(position).or_default().push(cell),
                None => self.cells.parts[start + position] = cell,
            }
            Ok(())
        });
        for (position, items) in arrays {
            self.cells.parts[start + position] = self.parts(items);
        }
        for (position, cell) in attributes {
            self.cells.parts[start + position] = cell;
        }
        outcome
    }

    fn parts(&mut self, parts: impl IntoIterator<Item = Cell<'a>>) -> Cell<'a> {
        let start = self.cells.parts.len();
        self.cells.parts.extend(parts);
        Cell::Parts(start, self.cells.parts.len())
    }

    fn element(&mut self, element: Node, to: &DataType) -> Result<Cell<'a>, Stop> {
        if let Some(fields) = fields_of(to) {
            let start = self.cells.reserve(fields.len());
            return self
                .fill(element, fields, start)
                .map(|()| Cell::Parts(start, start + fields.len()));
        }
        let first = element.children().find(|it| it.is_element() || visible_text(*it).is_some());
        match (first, entry_of(to)) {
            (None, _) if *to != STRING => Ok(Cell::Null),
            (Some(first), Some((_, values))) if first.is_element() => self.map(element, values),
            _ if *to != STRING && element.children().any(|it| it.is_element()) => {
                Err(Stop::Malformed)
            }
            _ => {
                let mut text = String::new();
                write_content(element, &mut text);
                self.plain(&text, to)
            }
        }
    }

    /// The last of two entries with one key counts.
    fn map(&mut self, element: Node, values: &DataType) -> Result<Cell<'a>, Stop> {
        let mut entries = IndexMap::new();
        // As in Spark, a map has the attributes even under `excludeAttribute`.
        for (name, text) in all_attributes(element) {
            entries.insert(
                format!("{}{name}", self.dialect.attribute_prefix),
                self.plain(text, values)?,
            );
        }
        for child in element.children() {
            if let Some(text) = visible_text(child) {
                entries.insert(self.dialect.value_tag.clone(), self.plain(text, values)?);
            } else if child.is_element() {
                entries.insert(self.dialect.field(child).to_owned(), self.element(child, values)?);
            }
        }
        let parts = Vec::from_iter(entries.iter().flat_map(|(key, it)| [self.text(key), *it]));
        Ok(self.parts(parts))
    }

    fn text(&mut self, text: &str) -> Cell<'a> {
        self.cells.text.push_str(text);
        self.cells.written_since(self.cells.text.len() - text.len())
    }

    fn plain(&mut self, text: &str, to: &DataType) -> Result<Cell<'a>, Stop> {
        let Some(text) = self.dialect.value(text) else { return Ok(Cell::Null) };
        if to.is_numeric() {
            refuse_foreign_digits(text)?;
        }
        let integer = |value: Option<i64>| value.map(Cell::Integer);
        let cell = match *to {
            STRING => Some(self.text(text)),
            BOOLEAN => integer(match &*text.to_ascii_lowercase() {
                "true" | "1" => Some(1),
                "false" | "0" => Some(0),
                _ => None,
            }),
            TINYINT => integer(text.parse::<i8>().ok().map(i64::from)),
            SMALLINT => integer(text.parse::<i16>().ok().map(i64::from)),
            INT => integer(text.parse::<i32>().ok().map(i64::from)),
            BIGINT => integer(text.parse().ok()),
            FLOAT => float(text, |it| it as f32).map(|it| Cell::Float(it.into())),
            DOUBLE => float(text, |it| it).map(Cell::Float),
            DataType::Decimal128(precision, scale) => decimal(text, precision, scale),
            DATE => integer(self.dates.date(text)?.map(i64::from)),
            TIMESTAMP_NTZ => integer(self.times.local_time(text)?),
            DataType::Timestamp(..) => integer(self.times.instant(text)?),
            _ => None,
        };
        cell.ok_or(Stop::Malformed)
    }
}

/// What is no number as a whole is read as far as it is one, with commas between its digits.
fn float<F: std::str::FromStr>(text: &str, narrow: fn(f64) -> F) -> Option<F> {
    let unsigned = trimmed(text).trim_start_matches(['+', '-']);
    if unsigned.starts_with(char::is_alphabetic) && !matches!(unsigned, "NaN" | "Infinity") {
        return None;
    }
    parse_float(text, narrow).or_else(|| {
        let (whole, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
        let text = whole.replace(',', "") + rest;
        let start = text.split(|it: char| !it.is_ascii_digit() && !"+-.E".contains(it)).next()?;
        // No number that a float holds is longer.
        (1..=start.len().min(400)).rev().find_map(|end| start[..end].parse().ok())
    })
}

/// What is between an element's tags. As in Spark, no character is escaped again.
fn write_content(element: Node, out: &mut String) {
    for child in element.children() {
        if child.is_text() {
            out.extend(child.text());
        } else if child.is_element() {
            out.extend(["<", written_name(child)]);
            for (name, value) in all_attributes(child) {
                out.extend([" ", &name, "=\"", value, "\""]);
            }
            out.push('>');
            write_content(child, out);
            out.extend(["</", written_name(child), ">"]);
        }
    }
}
