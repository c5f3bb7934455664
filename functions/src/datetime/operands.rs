//! What the binders and kernels of this family share.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};

use crate::Condition;
use crate::binding::{Call, Input, RowError, Value};
use crate::types::IntervalField::{Day, Month, Second, Year};
use crate::types::{self, IntervalFields, TIMESTAMP_NTZ};
use crate::zone::Rules;

/// The zone in which a kernel reads the argument at `position` as a local time.
pub(super) fn zone_of(input: &Input, position: usize) -> Rules {
    match input.arguments[position].values.data_type() {
        DataType::Timestamp(_, Some(_)) => input.zone.rules,
        _ => Rules::UTC,
    }
}

/// `None` is an overflow, which fails the job whether ANSI mode is on or off.
#[inline]
pub(super) fn in_range<T>(value: Option<T>) -> Result<T, RowError> {
    value.ok_or_else(|| {
        RowError::Always("the result overflows its type".into()).of(Condition::DatetimeOverflow)
    })
}

/// A `TIMESTAMP_NTZ` stays as it is, and anything else becomes a `TIMESTAMP`.
pub(crate) fn any_timestamp(call: &Call, value: Value) -> Result<Value> {
    match value.data_type {
        TIMESTAMP_NTZ => Ok(value),
        _ => call.coerce(value, &types::timestamp()),
    }
}

/// The text of an argument that must be a constant string.
pub(super) fn constant_text(call: &Call, value: &Value) -> Result<String> {
    match call.constant(value)? {
        ScalarValue::Utf8View(Some(text)) => Ok(text),
        _ => plan_err!("{} needs a string, and {:.100} is none", call.name, value.name),
    }
}

pub(super) fn with_fields(mut value: Value, fields: IntervalFields) -> Value {
    value.interval_fields = Some(fields).filter(|it| !matches!(it, (Year, Month) | (Day, Second)));
    value
}

/// What a text, such as a pattern, compiles to. It is compiled again only when the text changes.
pub(super) struct LastCompiled<'a, T>(Option<(&'a str, T)>);

impl<'a, T> LastCompiled<'a, T> {
    pub(super) fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub(super) fn get<E>(
        &mut self,
        text: &'a str,
        compile: impl Fn(&str) -> Result<T, E>,
    ) -> Result<&T, E> {
        self.0.take_if(|(last, _)| *last != text);
        match &mut self.0 {
            Some((_, compiled)) => Ok(compiled),
            empty => Ok(&empty.insert((text, compile(text)?)).1),
        }
    }
}

pub(super) fn zone_named(name: &str) -> Result<Rules, RowError> {
    Rules::named(name)
        .ok_or_else(|| RowError::Always(unknown_zone(name)).of(Condition::InvalidZone))
}

pub(super) fn unknown_zone(name: &str) -> String {
    format!("'{name:.100}' is no time zone; write one such as 'Europe/Paris' or '+01:00'")
}

/// An integer of any width, or the text of one. Spark refuses a `BIGINT`, which does no harm.
pub(super) fn whole_number(call: &Call, value: Value, to: &DataType) -> Result<Value> {
    match value.data_type.is_numeric() && !value.data_type.is_integer() {
        true => call.wrong_type(&value, "an integer"),
        false => call.coerce(value, to),
    }
}
