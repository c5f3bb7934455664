//! A session's settings, and all that a front end does with values.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use serde::{Deserialize, Serialize};

use super::registry::Function;
use super::{Call, Generator, Kind, Modifiers, Registry, Value};
use crate::Condition;
use crate::nullability::{self, Facts, Nullability, Operand};
use crate::raise;
use crate::types::{self, IntervalFields};
use crate::{Zone, coercion};

/// What becomes of a row whose value cannot be computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Mode {
    /// The job fails.
    Ansi,
    /// As in Spark 3: mostly NULL, and integers wrap.
    Legacy,
    /// NULL, as in `try_cast`.
    Try,
}

#[derive(Clone)]
pub struct Context {
    pub mode: Mode,
    pub zone: Zone,
    /// A map that is given one key twice keeps the last value, where it would fail.
    pub last_value_wins: bool,
    /// The value of `now()`, in microseconds.
    pub now: i64,
    /// Reads a type or a list of columns, as `from_json` takes them.
    pub parse_type: fn(&str) -> Result<DataType>,
    /// What an error in the data is blamed on: the step, and then the expression.
    pub step: Option<Arc<str>>,
    /// How many calls have a [sequence](crate::Sequences) so far. A job has one such count.
    pub sequences: Arc<AtomicI64>,
    /// How many casts so far may give NULL. It tells a call whether its binder has added one.
    nullable_casts: Arc<AtomicU64>,
    pub(super) expression: Arc<str>,
    pub(super) registry: &'static Registry,
}

impl Context {
    pub(crate) fn new(
        registry: &'static Registry,
        zone: Zone,
        now: i64,
        parse_type: fn(&str) -> Result<DataType>,
    ) -> Self {
        Self {
            mode: Mode::Ansi,
            zone,
            last_value_wins: false,
            now,
            parse_type,
            step: None,
            sequences: Arc::default(),
            nullable_casts: Arc::default(),
            expression: "".into(),
            registry,
        }
    }

    pub fn in_mode(&self, mode: Mode) -> Self {
        Self { mode, ..self.clone() }
    }

    /// The same, but errors in the data quote `expression`.
    pub fn about(&self, expression: &str) -> Self {
        Self { expression: format!("{expression:.200}").into(), ..self.clone() }
    }

    /// The same in the zone of a type that `AT TIME ZONE` has made. `None` for any other type.
    fn in_zone_of(&self, data_type: &DataType) -> Option<Self> {
        let DataType::Timestamp(_, Some(name)) = data_type else { return None };
        let zone = Zone::named(name).filter(|_| !matches!(&**name, "UTC" | "+00:00"))?;
        Some(Self { zone, ..self.clone() })
    }

    pub fn is_ansi(&self) -> bool {
        self.mode != Mode::Legacy
    }

    fn nullable_casts(&self) -> u64 {
        self.nullable_casts.load(Ordering::Relaxed)
    }

    /// `None` if there is no function of this name, which is in lower case.
    pub fn kind(&self, name: &str) -> Option<Kind> {
        Some(match self.registry.functions.get(name)? {
            Function::Value(kind, _) => *kind,
            Function::HigherOrder(..) => Kind::Scalar,
            Function::Generator(_) => Kind::Generator,
        })
    }

    /// Those that users may call.
    pub fn function_names(&self) -> impl Iterator<Item = &'static String> + use<> {
        self.registry.functions.keys().filter(|it| !Self::is_internal(it))
    }

    /// Whether only a DataFrame's plan calls a function of this name.
    pub fn is_internal(name: &str) -> bool {
        name.starts_with('#') || name.starts_with("frame.") || name.contains(char::is_uppercase)
    }

    /// Calls a function or an operator, such as `+`.
    pub fn call(&self, name: &str, arguments: impl Into<Vec<Value>>) -> Result<Value> {
        self.call_with(name, arguments.into(), Modifiers::default())
    }

    pub fn call_with(
        &self,
        name: &str,
        arguments: Vec<Value>,
        clauses: Modifiers,
    ) -> Result<Value> {
        let (kind, binder) = match self.function(name)? {
            Function::Value(kind, binder) => (*kind, binder),
            Function::HigherOrder(_, binder) => (Kind::Scalar, binder),
            Function::Generator(_) => {
                return plan_err!(
                    "{name} gives several rows, so it must stand alone in a select list, or in FROM"
                );
            }
        };
        match (kind, clauses.any()) {
            (Kind::Scalar, Some(clause)) => return plan_err!("{name} takes no {clause}"),
            (Kind::Window, _) if clauses.window.is_none() => {
                return raise!(MissingOver, "{name} needs OVER");
            }
            _ => {}
        }
        // A function works in the zone that an argument has been given, and passes that zone on.
        let zoned = arguments.iter().filter(|_| kind == Kind::Scalar).find_map(|it| {
            self.in_zone_of(&it.data_type).map(|context| (context, it.data_type.clone()))
        });
        let rule = nullability::rule_of(name).map(|rule| (rule, operands(&arguments)));
        let (earlier_casts, respects_nulls) =
            (self.nullable_casts(), clauses.ignores_nulls == Some(false));
        let mut call = Call::new(zoned.as_ref().map_or(self, |it| &it.0), name, arguments, clauses);
        let mut value =
            binder(&mut call).map_err(|error| match name.starts_with(char::is_alphabetic) {
                true => error,
                false => Condition::OperandTypesDiffer.in_place_of(Condition::TypesDiffer, error),
            })?;
        value.nullability = rule.map_or_else(Nullability::default, |(rule, arguments)| {
            rule(&Facts {
                arguments: &arguments,
                result: value.as_operand(),
                is_ansi: self.mode == Mode::Ansi,
                respects_nulls,
                has_nullable_cast: self.nullable_casts() != earlier_casts,
            })
        });
        if let Some((_, own_type)) = zoned.filter(|_| value.data_type == types::timestamp()) {
            value.expr = datafusion::logical_expr::cast(value.expr, own_type.clone());
            value.data_type = own_type;
        }
        if !std::mem::take(&mut value.has_own_name) {
            value.name = call.column_name();
        }
        (value.is_literal, value.metadata) = (false, None);
        Ok(value)
    }

    pub fn generate(&self, name: &str, arguments: Vec<Value>) -> Result<Generator> {
        let Function::Generator(binder) = self.function(name)? else {
            return plan_err!("{name} gives one value, and no rows");
        };
        let mut known = nullability::of_generator(name, &operands(&arguments)).into_iter();
        let mut call = Call::new(self, name, arguments, Modifiers::default());
        call.make_canonical()?;
        let mut generator = binder(&mut call)?;
        for column in &mut generator.columns {
            column.nullability = known.next().unwrap_or_default();
        }
        Ok(generator)
    }

    /// The types of the `count` parameters of a lambda that follows the arguments `before`.
    pub fn lambda_parameters(
        &self,
        name: &str,
        before: &[Value],
        count: usize,
    ) -> Result<Vec<DataType>> {
        match self.function(name)? {
            Function::HigherOrder(parameters, _) => parameters(self, before, count),
            _ => plan_err!("{name} takes no lambda"),
        }
    }

    /// That of each of those parameters. Any that the list lacks allows NULL.
    pub fn lambda_nullability(&self, name: &str, before: &[Value]) -> Vec<Nullability> {
        let before = Vec::from_iter(before.iter().map(|it| &it.nullability));
        nullability::of_lambda_parameters(name, &before)
    }

    fn function(&self, name: &str) -> Result<&'static Function> {
        let found = self.registry.functions.get(name);
        found.ok_or_else(|| plan_datafusion_err!("the function {name} is not supported"))
    }

    /// Spark's `CAST`, in this context's mode. The value keeps its name. Neither type need be
    /// canonical.
    pub fn cast(&self, value: Value, to: &DataType) -> Result<Value> {
        match value.data_type == *to {
            true => Ok(value),
            false => self.convert(value, to, None),
        }
    }

    /// As [`cast`](Self::cast), to a type that a query has written. It may be an interval of only
    /// some units, and it allows NULL in all its parts.
    pub fn cast_with_fields(
        &self,
        value: Value,
        to: &DataType,
        fields: Option<IntervalFields>,
    ) -> Result<Value> {
        let mut cast = self.convert(value, to, fields)?;
        cast.nullability.parts.clear();
        cast.metadata = None;
        Ok(cast)
    }

    fn convert(
        &self,
        mut value: Value,
        to: &DataType,
        fields: Option<IntervalFields>,
    ) -> Result<Value> {
        let name = std::mem::take(&mut value.name);
        let zoned = self.in_zone_of(&value.data_type);
        let is_try = self.mode == Mode::Try;
        let nullability = value.nullability.clone().cast(&value.data_type, to, is_try);
        // A binder that tries a cast only wants to see whether a constant fits.
        if !is_try && nullability::may_give_null(&value.data_type, to, false) {
            self.nullable_casts.fetch_add(1, Ordering::Relaxed);
        }
        let mut cast = (self.registry.cast)(zoned.as_ref().unwrap_or(self), value, to, fields)?;
        cast.nullability = nullability;
        Ok(Value { name, interval_fields: fields, is_literal: false, has_own_name: false, ..cast })
    }

    pub fn canonical(&self, value: Value) -> Result<Value> {
        let to = types::canonical(&value.data_type);
        self.cast(value, &to)
    }

    /// The cast that Spark adds where a value of type `to` is wanted.
    pub fn coerce(&self, value: Value, to: &DataType) -> Result<Value> {
        if !coercion::casts_implicitly(&types::canonical(&value.data_type), to) {
            let (name, given) = (&value.name, value.type_name());
            return raise!(
                WrongType,
                "{name:.100} is {given}, where {} is wanted",
                types::sql_name(to)
            );
        }
        self.cast(value, to)
    }

    /// The type that all of `given` can be widened to, as in a `CASE` or a `UNION`. Where they are
    /// all the same, it need not be canonical.
    pub fn common_type<'a>(
        &self,
        given: impl IntoIterator<Item = &'a DataType>,
    ) -> Result<DataType> {
        let mut given: Vec<_> = given.into_iter().filter(|it| !it.is_null()).collect();
        given.dedup();
        if let [only] = given[..] {
            return Ok(only.clone());
        }
        let mut given: Vec<_> = given.into_iter().map(types::canonical).collect();
        if !self.is_ansi() {
            // A string takes in types that have nothing in common with each other.
            given.sort_by_key(|it| *it != types::STRING);
        }
        given.iter().try_fold(DataType::Null, |so_far, next| {
            coercion::wider(&so_far, next, self.is_ansi()).ok_or_else(|| {
                let (left, right) = (types::sql_name(&so_far), types::sql_name(next));
                Condition::TypesDiffer
                    .error(format!("{left} and {right} have no common type; cast one of them"))
            })
        })
    }

    /// The values, cast to their [common type](Self::common_type).
    pub fn unify(&self, values: Vec<Value>) -> Result<Vec<Value>> {
        let mut nested = values.iter().filter(|it| it.data_type.is_nested());
        if let Some(one) = nested.next()
            && let Some(other) =
                nested.find(|it| coercion::moves_a_field(&one.data_type, &it.data_type))
        {
            let (one, other) = (one.type_name(), other.type_name());
            return plan_err!(
                "{one} and {other} have their fields in different orders; give them one"
            );
        }
        self.unify_by_place(values)
    }

    /// As [`unify`](Self::unify), but the names of fields do not matter, as in a `UNION`.
    pub fn unify_by_place(&self, values: Vec<Value>) -> Result<Vec<Value>> {
        let common = self.common_type(values.iter().map(|it| &it.data_type))?;
        let typed = values.iter().filter(|it| !it.data_type.is_null());
        let fields = typed.map(|it| it.interval_fields).reduce(|left, right| {
            left.zip(right).map(|(left, right)| (left.0.min(right.0), left.1.max(right.1)))
        });
        let cast = |it| Ok(Value { interval_fields: fields.flatten(), ..self.cast(it, &common)? });
        values.into_iter().map(cast).collect()
    }

    /// The value as a condition, such as that of a `WHERE`.
    pub fn condition(&self, value: Value) -> Result<Value> {
        self.coerce(value, &types::BOOLEAN)
    }
}

fn operands(values: &[Value]) -> Vec<Operand> {
    values.iter().map(Value::as_operand).collect()
}
