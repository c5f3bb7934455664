//! `from_json`, and `#read_json`, which gives the line of a file as an array of its rows.
//!
//! A value that does not fit its type makes a NULL of the nearest struct's field that holds it,
//! and the rest of the record is still read.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Fields};
use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use datafusion::common::{Result, plan_err};

use super::copying::{copy, significant_digits};
use super::keys::Keys;
use super::strings::Quoted;
use super::tokens::{Leniency, Malformed, Parsed, Token, Tokens, expect};
use crate::Zone;
use crate::binding::{Call, Input, Registry, Value};
use crate::calendar::SECOND;
use crate::formats::cells::{Cell, Cells};
use crate::formats::columns::{Column, ROWS_TO_SETTLE};
use crate::formats::options::Options;
use crate::formats::records::{self, Policy, decimal, refuse_foreign_digits};
use crate::formats::string;
use crate::formats::times::{self, TimeReader};
use crate::json_text::Surrogates;
use crate::types::{
    BIGINT, BINARY, BOOLEAN, DATE, DOUBLE, FLOAT, INT, SMALLINT, STRING, TIMESTAMP_NTZ, TINYINT,
    element_of, entry_of, fields_of, sql_name,
};

/// `multiLine` matters only for files.
pub(super) const SYNTAX_OPTIONS: &str =
    "allowNumericLeadingZeros allowUnquotedControlChars allowUnquotedFieldNames multiLine";

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

pub(super) fn register(registry: &mut Registry) {
    registry.function("from_json", bind);
    registry.kernel("from_json", from_json);
    registry.function("#read_json", bind_for_files);
    registry.kernel("#read_json", read_json);
}

pub(super) fn leniency(options: &Options) -> Result<Leniency> {
    Ok(Leniency {
        control_characters: options.flag("allowUnquotedControlChars", false)?,
        leading_zeros: options.flag("allowNumericLeadingZeros", false)?,
        nan_and_infinity: true,
        unquoted_names: options.flag("allowUnquotedFieldNames", false)?,
    })
}

fn bind(call: &mut Call) -> Result<Value> {
    let options = Options::take(call, 2, &[records::OPTIONS, times::OPTIONS, SYNTAX_OPTIONS])?;
    let [json, named] = call.take()?;
    let schema = records::schema(call, &named)?;
    if !schema.is_nested() {
        return plan_err!(
            "from_json gives a struct, an array or a map, and no {}",
            sql_name(&schema)
        );
    }
    Policy::new(&options, &schema)?;
    Reader::new(&options, &schema, &call.zone)?;
    let value = options.call_kernel(call, string(call, json)?, schema)?;
    Ok(if entry_of(&value.data_type).is_some() { value.named("entries") } else { value })
}

fn from_json(input: &Input) -> Result<ArrayRef> {
    let reader = Reader::new(&Options::of_kernel(input)?, input.result, input.zone)?;
    reader.read_all(input, |reader, text, records, keys| {
        if !reader.read_directly(text, records, keys) {
            records.push(reader.record(text, input.result)?, &reader.cells);
        }
        Ok(())
    })
}

/// The second argument has the type of a row.
fn bind_for_files(call: &mut Call) -> Result<Value> {
    let known = [records::OPTIONS, times::OPTIONS, SYNTAX_OPTIONS, "keepSource"];
    let options = Options::take(call, 2, &known)?;
    let [json, row] = call.take()?;
    Reader::new(&options, &row.data_type, &call.zone)?;
    options.call_kernel(call, string(call, json)?, records::rows_like("a JSON file", &row)?)
}

fn read_json(input: &Input) -> Result<ArrayRef> {
    let schema = element_of(input.result).unwrap_or(input.result);
    let reader = Reader::new(&Options::of_kernel(input)?, schema, input.zone)?;
    let fields = fields_of(schema).cloned().unwrap_or_default();
    reader.read_all(input, |reader, text, lines, keys| {
        match reader.read_directly(text, &mut lines.children[0], keys) {
            true => lines.close(),
            false => lines.push(reader.rows(text, &fields)?, &reader.cells),
        }
        Ok(())
    })
}

pub(super) struct Reader<'a> {
    tokens: Tokens<'a>,
    times: TimeReader,
    pub policy: Policy,
    /// A value that is read as a string is spelt as in its source, and not as Java prints it.
    keeps_source: bool,
    pub cells: Cells<'a>,
    /// The items of the arrays and maps that are open.
    items: Vec<Cell<'a>>,
    /// Whether a field of this record could not be read.
    is_partial: bool,
    /// An error for a text that Spark may read and we do not. It fails the job in every mode.
    refusal: Result<()>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(options: &Options, schema: &DataType, zone: &Zone) -> Result<Self> {
        Ok(Self {
            tokens: Tokens::new(leniency(options)?),
            times: TimeReader::new(options, zone)?,
            policy: Policy::for_files(options, schema)?,
            keeps_source: options.flag("keepSource", false)?,
            cells: Cells::default(),
            items: Vec::new(),
            is_partial: false,
            refusal: Ok(()),
        })
    }

    /// The result of a kernel. `add` adds the value for one text to it.
    fn read_all(
        mut self,
        input: &'a Input,
        add: impl Fn(&mut Self, &'a str, &mut Column<'a>, &mut Keys<'a>) -> Result<()>,
    ) -> Result<ArrayRef> {
        let (texts, mut keys) = (input.column::<&str>(0)?, Keys::default());
        let mut result = Column::new(input.result);
        for row in 0..input.rows {
            match texts.get(row) {
                Some(text) => add(&mut self, text, &mut result, &mut keys)?,
                None => result.push_null(),
            }
            if (row + 1) % ROWS_TO_SETTLE == 0 {
                result.settle(&self.cells);
            }
        }
        self.refusal?;
        result.finish(&self.cells)
    }

    pub(super) fn record(&mut self, text: &'a str, schema: &DataType) -> Result<Cell<'a>> {
        self.is_partial = false;
        let record = self.outermost(text, schema).unwrap_or_else(|Malformed| {
            self.is_partial = true;
            fields_of(schema).map_or(Cell::Null, |fields| {
                Cell::Parts(self.cells.reserve(fields.len()), self.cells.parts.len())
            })
        });
        if self.is_partial {
            self.policy.on_malformed(text, record, &mut self.cells)?;
        }
        Ok(record)
    }

    /// An array of the rows in a file's `text`. A fault in any of them makes them all malformed.
    fn rows(&mut self, text: &'a str, fields: &Fields) -> Result<Cell<'a>> {
        self.is_partial = false;
        let rows = self.gather(|reader| reader.objects(text, fields)).unwrap_or_else(|Malformed| {
            self.is_partial = true;
            let nulls = Cell::Parts(self.cells.reserve(fields.len()), self.cells.parts.len());
            self.cells.parts.push(nulls);
            Cell::Parts(self.cells.parts.len() - 1, self.cells.parts.len())
        });
        if self.is_partial {
            records::count_malformed(1);
        }
        match rows {
            Cell::Parts(..) if self.is_partial && self.policy.drops => return Ok(Cell::Null),
            Cell::Parts(start, end) if self.is_partial => {
                for row in start..end {
                    self.policy.on_malformed(text, self.cells.parts[row], &mut self.cells)?;
                }
            }
            _ => {}
        }
        Ok(rows)
    }

    /// Adds the object that `text` is, or each one of the array that it is, to the items.
    fn objects(&mut self, text: &'a str, fields: &Fields) -> Parsed<()> {
        let mut token = self.tokens.start(text)?;
        let is_array = token == Token::StartArray;
        if is_array {
            token = self.tokens.advance()?;
        }
        while token == Token::StartObject {
            let row = self.object(fields, self.policy.corrupt_field)?;
            self.items.push(row);
            token = if is_array { self.tokens.advance()? } else { Token::Nothing };
        }
        expect(matches!(token, Token::EndArray | Token::Nothing))
    }

    fn outermost(&mut self, text: &'a str, schema: &DataType) -> Parsed<Cell<'a>> {
        match (self.tokens.start(text)?, schema) {
            (Token::Nothing, _) => Ok(Cell::Null),
            (Token::Null, _) => Err(Malformed),
            (Token::StartObject, DataType::Struct(fields)) => {
                self.object(fields, self.policy.corrupt_field)
            }
            // One object stands for an array of it.
            (Token::StartObject, DataType::List(element)) => {
                let only = self.object(fields_of(element.data_type()).ok_or(Malformed)?, None)?;
                self.cells.parts.push(only);
                Ok(Cell::Parts(self.cells.parts.len() - 1, self.cells.parts.len()))
            }
            _ => self.value(schema),
        }
    }

    /// Reads the value at the current token, or after it if that is a name.
    fn value(&mut self, to: &DataType) -> Parsed<Cell<'a>> {
        if matches!(self.tokens.current(), Token::Name) {
            self.tokens.advance()?;
        }
        match (self.tokens.current(), to) {
            (Token::Null | Token::Nothing, _) => Ok(Cell::Null),
            (Token::Text, &STRING) => self.tokens.text().map(|it| self.string(it)),
            (Token::Text, _) => {
                let text = self.tokens.text()?.decoded();
                let cell = self.convert_text(&text, to);
                cell.map_err(|error| self.refusal = Err(error)).ok().flatten().ok_or(Malformed)
            }
            (Token::Integer(text) | Token::Float(text), &STRING) if self.keeps_source => {
                Ok(Cell::Text(text))
            }
            (Token::StartObject | Token::StartArray, &STRING) if self.keeps_source => {
                self.tokens.source_of_children().map(Cell::Text)
            }
            (_, &STRING) => {
                let start = self.cells.text.len();
                copy(&mut self.tokens, &mut self.cells.text, Surrogates::Escaped)?;
                Ok(self.cells.written_since(start))
            }
            (Token::Boolean(value), &BOOLEAN) => Ok(Cell::Integer(value.into())),
            (Token::Integer(text), _) => convert_integer(text, to).ok_or(Malformed),
            (Token::Float(text), _) => convert_fraction(text, to).ok_or(Malformed),
            (Token::StartObject, DataType::Struct(fields)) => self.object(fields, None),
            (Token::StartObject, DataType::Map(..)) => {
                let (_, value) = entry_of(to).ok_or(Malformed)?;
                self.gather(|reader| reader.entries(value))
            }
            (Token::StartArray, DataType::List(element)) => {
                self.gather(|reader| reader.elements(element.data_type()))
            }
            _ => Err(Malformed),
        }
    }

    /// What a column of strings has for the JSON value `source`.
    pub(super) fn source_as_string(&mut self, source: &'a str) -> Option<Cell<'a>> {
        self.tokens.start(source).and_then(|_| self.value(&STRING)).ok()
    }

    #[inline(always)]
    pub(super) fn string(&mut self, text: Quoted<'a>) -> Cell<'a> {
        if !text.has_escapes {
            return Cell::Text(text.raw);
        }
        let start = self.cells.text.len();
        text.decode(&mut self.cells.text);
        self.cells.written_since(start)
    }

    /// After an error in an array, the rest of that array passes through this loop.
    fn object(&mut self, fields: &Fields, ignored: Option<usize>) -> Parsed<Cell<'a>> {
        let (start, mut expected) = (self.cells.reserve(fields.len()), 0);
        while !matches!(self.tokens.advance()?, Token::EndObject | Token::Nothing) {
            // Fields mostly come in the schema's order.
            let mut positions = (expected..fields.len()).chain(0..expected);
            let name = self.tokens.name();
            let found = name.and_then(|name| positions.find(|it| name.is(fields[*it].name())));
            let Some(position) = found.filter(|_| found != ignored) else {
                if matches!(self.tokens.current(), Token::Name) {
                    self.tokens.advance()?;
                }
                self.tokens.skip_children()?;
                continue;
            };
            expected = position + 1;
            match self.value(fields[position].data_type()) {
                Ok(cell) => self.cells.parts[start + position] = cell,
                Err(Malformed) => {
                    self.is_partial = true;
                    self.tokens.skip_children()?;
                }
            }
        }
        Ok(Cell::Parts(start, start + fields.len()))
    }

    /// The items that `read` adds, as one array or map.
    fn gather(&mut self, read: impl FnOnce(&mut Self) -> Parsed<()>) -> Parsed<Cell<'a>> {
        let first = self.items.len();
        let outcome = read(self);
        let (items, start) = (self.items.drain(first..), self.cells.parts.len());
        outcome?;
        self.cells.parts.extend(items);
        Ok(Cell::Parts(start, self.cells.parts.len()))
    }

    fn elements(&mut self, to: &DataType) -> Parsed<()> {
        while !matches!(self.tokens.advance()?, Token::EndArray | Token::Nothing) {
            let element = self.value(to)?;
            self.items.push(element);
        }
        Ok(())
    }

    /// A key that occurs twice is kept twice. The object is read to its end even if a value fails.
    fn entries(&mut self, to: &DataType) -> Parsed<()> {
        let mut outcome = Ok(());
        while !matches!(self.tokens.advance()?, Token::EndObject | Token::Nothing) {
            let key = self.string(self.tokens.name().unwrap_or_default());
            match self.value(to) {
                Ok(value) => self.items.extend([key, value]),
                Err(Malformed) => {
                    outcome = Err(Malformed);
                    self.tokens.skip_children()?;
                }
            }
        }
        outcome
    }

    pub(super) fn convert_text(&mut self, text: &str, to: &DataType) -> Result<Option<Cell<'a>>> {
        Ok(match *to {
            FLOAT | DOUBLE => match text {
                "NaN" => Some(Cell::Float(f64::NAN)),
                "Infinity" | "+Infinity" | "+INF" => Some(Cell::Float(f64::INFINITY)),
                "-Infinity" | "-INF" => Some(Cell::Float(f64::NEG_INFINITY)),
                _ => None,
            },
            DataType::Decimal128(precision, scale) => {
                refuse_foreign_digits(text)?;
                decimal(text, precision, scale)
            }
            BINARY => self.base64(text),
            _ if text.is_empty() => None,
            DATE => {
                // Early versions of Spark wrote a date as its day number.
                let number = || text.parse().ok().filter(|_| !self.times.has_date_pattern());
                self.times.date(text)?.or_else(number).map(|it| Cell::Integer(it.into()))
            }
            TIMESTAMP_NTZ => self.times.local_time(text)?.map(Cell::Integer),
            DataType::Timestamp(..) => self.times.instant(text)?.map(Cell::Integer),
            _ => None,
        })
    }

    /// Each group of four characters may be padded, and have spaces before it.
    fn base64(&mut self, text: &str) -> Option<Cell<'a>> {
        let start = self.cells.bytes.len();
        for word in text.as_bytes().split(|it| *it <= b' ') {
            for group in word.chunks(4) {
                let mut bytes = [0; 3];
                let count = BASE64.decode_slice(group, &mut bytes).ok()?;
                self.cells.bytes.extend(&bytes[..count]);
            }
        }
        Some(Cell::Bytes(start, self.cells.bytes.len()))
    }
}

#[inline]
pub(super) fn convert_integer<'a>(text: &str, to: &DataType) -> Option<Cell<'a>> {
    let within = |least: i64, most: i64| {
        text.parse().ok().filter(|it| (least..=most).contains(it)).map(Cell::Integer)
    };
    match *to {
        // An unsigned byte wraps around.
        TINYINT => within(i8::MIN.into(), u8::MAX.into()),
        SMALLINT => within(i16::MIN.into(), i16::MAX.into()),
        INT => within(i32::MIN.into(), i32::MAX.into()),
        BIGINT => within(i64::MIN, i64::MAX),
        DataType::Timestamp(_, Some(_)) => {
            text.parse().ok().map(|seconds: i64| Cell::Integer(seconds.wrapping_mul(SECOND)))
        }
        // As an integer, `-0` has no sign.
        _ => convert_fraction(if significant_digits(text).is_empty() { "0" } else { text }, to),
    }
}

pub(super) fn convert_fraction<'a>(text: &str, to: &DataType) -> Option<Cell<'a>> {
    match *to {
        FLOAT => text.parse().ok().map(|it: f32| Cell::Float(it.into())),
        DOUBLE => text.parse().ok().map(Cell::Float),
        DataType::Decimal128(precision, scale) => decimal(text, precision, scale),
        _ => None,
    }
}
