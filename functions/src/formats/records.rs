//! What `from_json` and its kin share: their schema, and what becomes of a malformed record.

use std::sync::OnceLock;

use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_datafusion_err, plan_err};
use serde_json::Value as Json;

use super::cells::{Cell, Cells};
use super::constant_string;
use super::options::Options;
use crate::binding::{Call, Value};
use crate::cast::decimals::Digits;
use crate::raise;
use crate::types::{self, BINARY, BOOLEAN, STRING, fields_of, is_datetime, sql_name};

pub(super) const OPTIONS: &str = "mode columnNameOfCorruptRecord";

static MALFORMED_COUNTER: OnceLock<fn(u64)> = OnceLock::new();

/// Has `count` told, on the thread that read them, how many records of a file were malformed.
pub fn on_malformed_records(count: fn(u64)) {
    MALFORMED_COUNTER.get_or_init(|| count);
}

pub(super) fn count_malformed(records: u64) {
    MALFORMED_COUNTER.get().into_iter().for_each(|count| count(records));
}

/// The type that a constant names: as DDL, or as the JSON that Spark writes for a type.
pub(super) fn schema(call: &Call, value: &Value) -> Result<DataType> {
    let text = constant_string(call, value)?;
    let schema = match serde_json::from_str::<Json>(&text) {
        Ok(json @ Json::Object(_)) => type_from_json(call, &json)?,
        _ => (call.parse_type)(&text)?,
    };
    let schema = types::canonical(&schema);
    if call.holds_variant(&schema) {
        return plan_err!("{} to a VARIANT is not supported; use parse_json", call.name);
    }
    check_readable(call.name, &schema)?;
    Ok(schema)
}

fn type_from_json(call: &Call, json: &Json) -> Result<DataType> {
    let invalid = || plan_datafusion_err!("{:.100} describes no type", json.to_string());
    let part = |name| type_from_json(call, json.get(name).ok_or_else(invalid)?);
    match (json, json["type"].as_str()) {
        (Json::String(name), _) => (call.parse_type)(name),
        (_, Some("array")) => part("elementType").map(types::array_of),
        (_, Some("map")) => Ok(types::map_of(part("keyType")?, part("valueType")?)),
        (_, Some("struct")) => {
            let field = |it: &Json| -> Result<_> {
                let name = it["name"].as_str().ok_or_else(invalid)?.to_owned();
                Ok((name, type_from_json(call, &it["type"])?))
            };
            let fields = json["fields"].as_array().ok_or_else(invalid)?;
            fields.iter().map(field).collect::<Result<Vec<_>>>().map(types::struct_of)
        }
        _ => Err(invalid()),
    }
}

/// The result of a function that gives a file's line as any number of rows like `row`.
pub(super) fn rows_like(format: &str, row: &Value) -> Result<DataType> {
    check_readable(format, &row.data_type)?;
    Ok(types::array_of(row.data_type.clone()))
}

fn check_readable(function: &str, data_type: &DataType) -> Result<()> {
    if let Some((&STRING, value)) = types::entry_of(data_type) {
        return check_readable(function, value);
    }
    match data_type {
        DataType::List(element) => check_readable(function, element.data_type()),
        DataType::Struct(fields) => fields.iter().enumerate().try_for_each(|(position, field)| {
            match fields[..position].iter().any(|it| it.name() == field.name()) {
                true => plan_err!("the schema of {function} has {} twice", field.name()),
                false => check_readable(function, field.data_type()),
            }
        }),
        &BOOLEAN | &STRING | &BINARY | DataType::Decimal128(..) => Ok(()),
        it if it.is_integer() || it.is_floating() || is_datetime(it) => Ok(()),
        other => plan_err!("{function} cannot read {}", sql_name(other)),
    }
}

/// What becomes of a malformed record.
pub(super) struct Policy {
    fails_fast: bool,
    /// Only a file has this mode.
    pub drops: bool,
    /// The position of the field that gets the text of such a record, and nothing else.
    pub corrupt_field: Option<usize>,
}

impl Policy {
    pub(super) fn new(options: &Options, schema: &DataType) -> Result<Self> {
        Self::in_mode(options.get("mode"), options, schema)
    }

    pub(super) fn for_files(options: &Options, schema: &DataType) -> Result<Self> {
        let drops = options.get("mode").is_some_and(|it| it.eq_ignore_ascii_case("DROPMALFORMED"));
        let mode = options.get("mode").filter(|_| !drops);
        Ok(Self { drops, ..Self::in_mode(mode, options, schema)? })
    }

    fn in_mode(mode: Option<&str>, options: &Options, schema: &DataType) -> Result<Self> {
        let fails_fast = match mode.map(str::to_ascii_uppercase).as_deref() {
            None | Some("PERMISSIVE") => false,
            Some("FAILFAST") => true,
            Some(other) => {
                return plan_err!("the mode is PERMISSIVE or FAILFAST, and not {other:.100}");
            }
        };
        let name = options.get("columnNameOfCorruptRecord").unwrap_or("_corrupt_record");
        let found = fields_of(schema).and_then(|it| it.find(name));
        if found.is_some_and(|(_, field)| *field.data_type() != STRING) {
            return plan_err!("{name} is for corrupt records, so it must be a STRING");
        }
        Ok(Self { fails_fast, drops: false, corrupt_field: found.map(|it| it.0) })
    }

    /// Fails the job, unless the mode lets it go on after the malformed record `text`.
    pub(super) fn check_tolerated(&self, text: &str) -> Result<()> {
        if self.fails_fast {
            return raise!(
                MalformedRecord,
                "the record '{text:.100}' is malformed; the mode PERMISSIVE gives NULLs for it"
            );
        }
        Ok(())
    }

    /// Fails the job, or notes `text` in the `record` that has what could be read of it.
    pub(super) fn on_malformed<'a>(
        &self,
        text: &'a str,
        record: Cell<'a>,
        cells: &mut Cells<'a>,
    ) -> Result<()> {
        self.check_tolerated(text)?;
        if let (Some(position), Cell::Parts(start, _)) = (self.corrupt_field, record) {
            cells.parts[start + position] = Cell::Text(text);
        }
        Ok(())
    }
}

/// Commas are ignored, wherever they stand.
pub(super) fn decimal<'a>(text: &str, precision: u8, scale: i8) -> Option<Cell<'a>> {
    match text.contains(',') {
        true => decimal(&text.replace(',', ""), precision, scale),
        false => Digits::parse(text)?.to_decimal(precision, scale).map(Cell::Decimal),
    }
}

/// Java reads the digits of every script, so a NULL for such a number would be a wrong answer.
pub(super) fn refuse_foreign_digits(text: &str) -> Result<()> {
    let is_number = || text.chars().all(|it| it.is_numeric() || "+-.,eE".contains(it));
    match !text.is_ascii() && is_number() {
        true => exec_err!("the digits of '{text:.100}' are not supported; translate them to 0-9"),
        false => Ok(()),
    }
}
