//! What one binder is given.

use std::ops::{Bound, Deref, RangeBounds};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{ReturnFieldArgs, ScalarUDF, cast as arrow_cast};

use super::{Context, Modifiers, Value};
use crate::coercion::with_doubles;
use crate::raise;
use crate::types::IntervalField::{Day, Month, Second, Year};
use crate::types::{contains, sql_name};

/// One call of a function. It has all the methods of its [`Context`].
pub(crate) struct Call<'a> {
    /// In lower case. It may be an alias.
    pub name: &'a str,
    pub arguments: Vec<Value>,
    pub modifiers: Modifiers,
    /// What the column's name shows between the parentheses.
    pub argument_names: Vec<String>,
    context: Context,
}

impl Deref for Call<'_> {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl<'a> Call<'a> {
    pub(crate) fn new(
        context: &Context,
        name: &'a str,
        arguments: Vec<Value>,
        modifiers: Modifiers,
    ) -> Self {
        let argument_names = arguments.iter().map(|it| it.name.clone()).collect();
        let mut call =
            Self { name, arguments, modifiers, argument_names, context: context.clone() };
        // A function that is made of others is blamed for their errors.
        if context.expression.is_empty() {
            call.context = context.about(&call.column_name());
        }
        call
    }

    /// The name that the result has unless its binder gives it another.
    pub(crate) fn column_name(&self) -> String {
        match &self.argument_names[..] {
            [left, right] if !self.name.starts_with(char::is_alphabetic) => {
                format!("({left} {} {right})", self.name)
            }
            names => {
                let distinct = if self.modifiers.is_distinct { "DISTINCT " } else { "" };
                format!("{}({distinct}{})", self.name, names.join(", "))
            }
        }
    }

    /// Fails unless the number of arguments is in `wanted`.
    pub(crate) fn expect_count(&self, wanted: impl RangeBounds<usize>) -> Result<()> {
        let given = self.arguments.len();
        let wanted = match (wanted.start_bound(), wanted.end_bound()) {
            _ if wanted.contains(&given) => return Ok(()),
            (Bound::Included(1), Bound::Included(1)) => "1 argument".into(),
            (Bound::Included(least), Bound::Included(most)) if least == most => {
                format!("{most} arguments")
            }
            (Bound::Included(least), Bound::Included(most)) => {
                format!("{least} to {most} arguments")
            }
            (Bound::Included(least), _) => format!("{least} or more arguments"),
            _ => "fewer arguments".into(),
        };
        raise!(WrongArgumentCount, "{} takes {wanted}, and is given {given}", self.name)
    }

    /// Supplies the argument at `position` if the call ends before it. The column's name shows it.
    pub(crate) fn default(&mut self, position: usize, value: impl Into<ScalarValue>) {
        if self.arguments.len() == position {
            let value = Value::literal(value);
            self.argument_names.push(value.name.clone());
            self.arguments.push(value);
        }
    }

    /// All the arguments, which must be exactly `N`.
    pub(crate) fn take<const N: usize>(&mut self) -> Result<[Value; N]> {
        self.expect_count(N..=N)?;
        self.take_all().try_into().map_err(|_| plan_datafusion_err!("the arguments are gone"))
    }

    pub(crate) fn take_all(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.arguments)
    }

    /// All the arguments, each [coerced](Context::coerce) to its type in `wanted`.
    pub(crate) fn take_as(&mut self, wanted: &[DataType]) -> Result<Vec<Value>> {
        self.expect_count(wanted.len()..=wanted.len())?;
        self.take_all().into_iter().zip(wanted).map(|(value, to)| self.coerce(value, to)).collect()
    }

    pub(crate) fn make_canonical(&mut self) -> Result<()> {
        let arguments = self.take_all().into_iter().map(|it| self.canonical(it));
        self.arguments = arguments.collect::<Result<_>>()?;
        Ok(())
    }

    /// The value of an argument that must be a constant.
    pub(crate) fn constant(&self, value: &Value) -> Result<ScalarValue> {
        let (function, name) = (self.name, &value.name);
        value.constant().ok_or_else(|| {
            plan_datafusion_err!("{function} needs a constant, and {name:.100} is none")
        })
    }

    /// Hands the arguments to a function that Spark lacks. It keeps DataFusion's meaning, and its coercion.
    pub(crate) fn call_datafusion(&mut self, function: &ScalarUDF) -> Result<Value> {
        // Some want their constants in the layout that DataFusion's own planner gives to text.
        let plain = |value: Value| match value.expr.as_literal() {
            Some(ScalarValue::Utf8View(text)) => Value::new(
                datafusion::prelude::lit(ScalarValue::Utf8(text.clone())),
                DataType::Utf8,
            ),
            _ => value,
        };
        let mut given: Vec<_> = self.take_all().into_iter().map(plain).collect();
        // DataFusion would round a float to the scale of a decimal that it meets.
        if given.iter().any(|it| contains(&it.data_type, &DataType::is_floating)) {
            for value in
                given.iter_mut().filter(|it| contains(&it.data_type, &DataType::is_decimal))
            {
                *value = self.cast(value.clone(), &with_doubles(&value.data_type))?;
            }
        }
        if let Some(value) = given.iter().find(|it| self.holds_variant(&it.data_type)) {
            return self.wrong_type(value, "values with no variant");
        }
        let fields = given.iter().map(|it| Arc::new(Field::new("", it.data_type.clone(), true)));
        let Ok(fields) = fields_with_udf(&Vec::from_iter(fields), function) else {
            let types: Vec<_> = given.iter().map(Value::type_name).collect();
            return raise!(WrongType, "{} does not take ({})", self.name, types.join(", "));
        };
        let constants: Vec<_> = given.iter().map(Value::constant).collect();
        let scalar_arguments = &Vec::from_iter(constants.iter().map(Option::as_ref));
        let result = function
            .return_field_from_args(ReturnFieldArgs { arg_fields: &fields, scalar_arguments })?;
        let arguments =
            given.into_iter().zip(&fields).map(|(it, wanted)| match it.expr.as_literal() {
                _ if it.data_type == *wanted.data_type() => Ok(it.expr),
                Some(constant) => {
                    constant.cast_to(wanted.data_type()).map(datafusion::prelude::lit)
                }
                None => Ok(arrow_cast(it.expr, wanted.data_type().clone())),
            });
        Ok(Value::new(function.call(arguments.collect::<Result<_>>()?), result.data_type().clone()))
    }

    /// For a value that goes into an array, a map or a struct, where an interval has all its units.
    pub(crate) fn expect_all_units(&self, value: &Value) -> Result<()> {
        match value.interval_fields {
            None | Some((Year, Month) | (Day, Second)) => Ok(()),
            Some(_) => plan_err!(
                "{} of {} is not supported, since a nested interval has all its units; cast it to {}",
                self.name,
                value.type_name(),
                sql_name(&value.data_type)
            ),
        }
    }

    /// The error for an argument that is not `wanted`, which is such as "an array".
    pub(crate) fn wrong_type<T>(&self, value: &Value, wanted: &str) -> Result<T> {
        raise!(
            WrongType,
            "{} needs {wanted}, and {:.100} is {}",
            self.name,
            value.name,
            value.type_name()
        )
    }
}
