//! Giving a value the type of the column that stores it.

use arrow::datatypes::{DataType, Fields, TimeUnit};
use batchctl_functions::types::{
    STRING, canonical, contains, element_of, entry_of, fields_of, is_datetime, sql_name,
};
use batchctl_functions::{Context, Mode, Value};
use batchctl_job::engine::fold_case;
use datafusion::common::{Result, plan_err};

/// Either way, a value that does not fit fails the job, even with ANSI mode off. The fields of
/// structs are matched by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Casting {
    /// Spark's store assignment, which may round. As in Delta, text is also parsed.
    Assignment,
    /// A sink's, which changes no value.
    Exact,
}

pub(super) fn place_in(fields: &Fields, name: &str) -> Option<usize> {
    let name = fold_case(name);
    fields.iter().position(|it| fold_case(it.name()) == name)
}

fn has_nanoseconds(data_type: &DataType) -> bool {
    contains(data_type, &|it| matches!(it, DataType::Timestamp(TimeUnit::Nanosecond, _)))
}

/// Taking a struct apart cuts its times to microseconds.
pub(super) fn expect_microseconds(data_type: &DataType, column: &str) -> Result<()> {
    match has_nanoseconds(data_type) {
        true => {
            plan_err!("changing the fields of {column}, which has nanoseconds, is not supported")
        }
        false => Ok(()),
    }
}

impl Casting {
    /// If it `fills_fields`, those that a struct lacks are NULL.
    pub(super) fn apply(
        self,
        context: &Context,
        mut value: Value,
        to: &DataType,
        column: &str,
        fills_fields: bool,
    ) -> Result<Value> {
        if value.data_type == *to {
            return Ok(value);
        }
        let wanted = canonical(to);
        self.check(&canonical(&value.data_type), &wanted, column, fills_fields)?;
        let context = context.about(&format!("the value for {column}")).in_mode(Mode::Ansi);
        let has_structs = contains(&value.data_type, &|it| fields_of(it).is_some());
        if has_structs && canonical(&value.data_type) != wanted {
            expect_microseconds(&value.data_type, column)?;
            let model = Value::null(&wanted)?;
            value = context.call("frame.by_name", [context.canonical(value)?, model])?;
        }
        let (from, cast) = (value.data_type.clone(), context.cast(value.clone(), to)?);
        let is_same = canonical(&from) == wanted && !has_nanoseconds(&from);
        if self == Self::Assignment || is_same || contains(&from, &DataType::is_null) {
            return Ok(cast);
        }
        let back = context.in_mode(Mode::Try).cast(cast.clone(), &from)?;
        let message = format!(
            "column {column} has a value of type {} that the table's {} cannot hold exactly; cast it",
            sql_name(&from),
            sql_name(to)
        );
        let failure = context.call("raise_error", [Value::literal(message)])?;
        context
            .cast(context.call("when", [context.call("<=>", [back, value])?, cast, failure])?, to)
    }

    /// Both types are canonical.
    fn check(self, from: &DataType, to: &DataType, path: &str, fills_fields: bool) -> Result<()> {
        if let Some((from, to)) = element_of(from).zip(element_of(to)) {
            return self.check(from, to, &format!("{path}.element"), fills_fields);
        } else if let Some((from, to)) = entry_of(from).zip(entry_of(to)) {
            self.check(from.0, to.0, &format!("{path}.key"), fills_fields)?;
            return self.check(from.1, to.1, &format!("{path}.value"), fills_fields);
        } else if let Some((from, to)) = fields_of(from).zip(fields_of(to)) {
            for field in from {
                let path = format!("{path}.{}", field.name());
                let Some(place) = place_in(to, field.name()) else {
                    return plan_err!("the table has no field {path}");
                };
                self.check(field.data_type(), to[place].data_type(), &path, fills_fields)?;
            }
            return match to.iter().find(|it| place_in(from, it.name()).is_none()) {
                Some(lacking) if !fills_fields && self == Self::Assignment => {
                    plan_err!("the value for {path} has no field {}", lacking.name())
                }
                _ => Ok(()),
            };
        }
        let is_allowed = from == to
            || from.is_null()
            || !from.is_nested() && !to.is_nested() && (self == Self::Exact || assigns(from, to));
        match is_allowed {
            true => Ok(()),
            false => {
                plan_err!(
                    "{path} is {}, and cannot store {}; cast it",
                    sql_name(to),
                    sql_name(from)
                )
            }
        }
    }
}

fn assigns(from: &DataType, to: &DataType) -> bool {
    from.is_numeric() && to.is_numeric()
        || is_datetime(from) && is_datetime(to)
        || *from == STRING
        || *to == STRING
}
