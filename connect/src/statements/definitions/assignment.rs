//! Spark's store assignment: which values a column takes, and how they get its type.

use arrow::datatypes::DataType;
use batchctl_functions::types::{STRING, element_of, entry_of, fields_of, is_datetime, sql_name};
use batchctl_job::engine::fold_case;
use batchctl_sql::plan::Expression;

use super::columns::StoredColumn;
use crate::error::Result;
use crate::files::plans::{call, literal, null};
use crate::statements::names::invalid;

/// Unless it goes `by_name`, the fields of structs are matched by their positions.
pub(super) fn stored(
    mut value: Expression,
    from: &DataType,
    column: &StoredColumn,
    by_name: bool,
) -> Result<Expression> {
    let to = &column.data_type;
    if from != to {
        check(from, to, &column.name, by_name)?;
        if by_name && from.is_nested() {
            value = call("frame.by_name", [value, null(to)]);
        }
        value = call("#store", [value, null(to)]);
    }
    Ok(within_length(value, column))
}

/// Spaces at the end give way, and other letters fail the job.
pub(super) fn within_length(value: Expression, column: &StoredColumn) -> Expression {
    let Some(most) = column.max_characters() else { return value };
    let length = call("length", [call("rtrim", [value.clone()])]);
    let message = format!("a value is too long for the column {}, a VARCHAR({most})", column.name);
    let failure = call("raise_error", [literal(message)]);
    call("if", [call(">", [length, literal(most)]), failure, call("left", [value, literal(most)])])
}

#[recursive::recursive]
fn check(from: &DataType, to: &DataType, path: &str, by_name: bool) -> Result<()> {
    if let Some((from, to)) = element_of(from).zip(element_of(to)) {
        return check(from, to, &format!("{path}.element"), by_name);
    } else if let Some((from, to)) = entry_of(from).zip(entry_of(to)) {
        check(from.0, to.0, &format!("{path}.key"), by_name)?;
        return check(from.1, to.1, &format!("{path}.value"), by_name);
    } else if let Some((own, wanted)) = fields_of(from).zip(fields_of(to)) {
        for (place, field) in wanted.iter().enumerate() {
            let path = format!("{path}.{}", field.name());
            let given = match by_name {
                true => own.iter().find(|it| fold_case(it.name()) == fold_case(field.name())),
                false => own.get(place),
            };
            let lacking = || {
                let message = format!("the rows have no value for the field {path}");
                invalid("INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_FIND_DATA", message)
            };
            check(given.ok_or_else(lacking)?.data_type(), field.data_type(), &path, by_name)?;
        }
        if own.len() > wanted.len() {
            let message = format!("{path} is {}, and the rows have more fields", sql_name(to));
            return Err(invalid("INCOMPATIBLE_DATA_FOR_TABLE.EXTRA_STRUCT_FIELDS", message));
        }
        return Ok(());
    }
    let is_allowed = from == to
        || from.is_null()
        || from.is_numeric() && to.is_numeric()
        || is_datetime(from) && is_datetime(to)
        || *to == STRING && !from.is_nested();
    if is_allowed {
        return Ok(());
    }
    let (from, to) = (sql_name(from), sql_name(to));
    let message = format!("the column {path} is {to}, and cannot safely store {from}; cast it");
    Err(invalid("INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_SAFELY_CAST", message))
}
