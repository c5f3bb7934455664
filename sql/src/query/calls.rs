//! Calls: their arguments, lambdas and clauses.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use batchctl_functions::Condition;
use batchctl_functions::raise;
use batchctl_functions::{Frame, FrameBound, Kind, Modifiers, Nullability, SortKey, Value, types};
use batchctl_job::engine::fold_case;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{Lambda, LambdaVariable, Unnest};

use super::QueryResolver;
use super::aggregation::grouping_marker;
use super::expressions::own_name;
use super::group_values::outer_owner;
use super::input_files;
use super::nodes::{has_part, is_aggregate, is_unnest, is_window};
use super::rows::{Attribute, Order};
use super::scope::{Precedence, Scope};
use crate::plan::{Bound, Call, Expression, ExpressionKind, Position, SortOrder, Window};

/// What these give depends on the order of their rows.
const GO_BY_ORDER: [&str; 8] = [
    "collect_list",
    "array_agg",
    "listagg",
    "string_agg",
    "first",
    "first_value",
    "last",
    "last_value",
];

/// What Spark calls each parameter of a lambda.
const VARIABLE: &str = "namedlambdavariable()";

impl QueryResolver<'_> {
    pub(super) fn call(&self, call: &Call, scope: Scope, at: Position) -> Result<Value> {
        if let Some(function) = &call.python {
            return self.python_call(function, call, scope, at);
        }
        let (name, blame) = (call.name.as_str(), |error| at.blame(error));
        let is_special =
            matches!(name, "struct" | "row" | "grouping" | "grouping_id" | "unnest" | "window")
                || input_files::NAMES.contains(&name);
        let kind = self.context.kind(name).or(is_special.then_some(Kind::Scalar));
        let kind =
            kind.ok_or_else(|| at.raise(Condition::UnknownFunction, self.unknown_function(name)))?;
        let aggregates = kind == Kind::Aggregate && call.window.is_none();
        let inner = match aggregates || name.starts_with("grouping") {
            true => Scope {
                precedence: Precedence::Column,
                aggregate_filter: None,
                group: None,
                ..scope
            },
            false => scope,
        };
        let mut modifiers = self.modifiers(call, inner, at)?;
        if let Some(clause) = modifiers.any().filter(|_| is_special) {
            return Err(at.error(format!("{name} takes no {clause}")));
        } else if matches!(name, "struct" | "row") {
            return self.struct_of(call, scope, at);
        }
        let mut arguments = self.arguments(call, inner)?;
        let mut owner = None;
        if kind != Kind::Scalar {
            let order =
                modifiers.order_by.iter().chain(&modifiers.within_group).map(|it| &it.value);
            let window = modifiers.window.iter().flat_map(|it| {
                it.partition_by.iter().chain(it.order_by.iter().map(|it| &it.value))
            });
            let all = Vec::from_iter(
                arguments.iter().chain(&modifiers.filter).chain(order).chain(window),
            );
            check_nesting(name, &all, aggregates).map_err(blame)?;
            if aggregates {
                owner = outer_owner(name, &all, scope).map_err(blame)?;
            }
        }
        if aggregates {
            self.add_implied_clauses(name, &mut modifiers, owner.unwrap_or(scope))
                .map_err(blame)?;
        }
        let value = match (name, &mut arguments[..]) {
            ("[]", [value, key]) => self.subscript(take(value), take(key)),
            ("grouping" | "grouping_id", _) => grouping_marker(name, arguments),
            _ if input_files::NAMES.contains(&name) => input_files::call(name, &arguments, scope),
            ("session_window", _) => self.session_window(arguments, scope),
            ("window", _) => self.time_window(arguments, scope),
            ("unnest", [list]) => self.unnest(take(list)),
            ("unnest", _) => plan_err!("unnest takes one array here"),
            _ => self.context.call_with(name, arguments, modifiers),
        };
        match owner.and_then(|it| it.group) {
            Some(group) => group.read_aggregate(&value.map_err(blame)?),
            None => value.map_err(blame),
        }
    }

    pub(super) fn unknown_function(&self, name: &str) -> String {
        let likeness = |other: &&String| strsim::jaro_winkler(name, other);
        let nearest = self
            .context
            .function_names()
            .max_by(|a, b| likeness(a).total_cmp(&likeness(b)).then(b.cmp(a)));
        match nearest.filter(|it| likeness(it) > 0.95) {
            Some(nearest) => {
                format!("the function {name} is not supported; did you mean {nearest}?")
            }
            None => format!(
                "the function {name} is not supported; docs/functions.md lists those that are missing"
            ),
        }
    }

    pub(super) fn arguments(&self, call: &Call, scope: Scope) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for argument in &call.arguments {
            match &*argument.kind {
                ExpressionKind::Star(star) if call.name == "count" && !call.is_distinct => {
                    if !star.qualifier.is_empty()
                        || !star.except.is_empty()
                        || call.arguments.len() > 1
                    {
                        return Err(argument.at.error("count takes a plain * or some columns"));
                    }
                    values.push(Value::literal(1));
                }
                ExpressionKind::Star(star) if call.name.starts_with(char::is_alphabetic) => {
                    values.extend(self.star(star, scope, argument.at)?)
                }
                ExpressionKind::Lambda { parameters, body } => {
                    let given =
                        self.context.lambda_parameters(&call.name, &values, parameters.len());
                    let given = given.map_err(|it| argument.at.blame(it))?;
                    let nullable = self.context.lambda_nullability(&call.name, &values);
                    let nullable =
                        nullable.into_iter().chain(std::iter::repeat_with(Default::default));
                    values.push(self.lambda(
                        parameters.iter().zip(given.into_iter().zip(nullable)),
                        body,
                        scope,
                    )?);
                }
                _ => values.push(self.value(argument, scope)?),
            }
        }
        Ok(values)
    }

    fn lambda<'p>(
        &self,
        parameters: impl Iterator<Item = (&'p String, (DataType, Nullability))>,
        body: &Expression,
        scope: Scope,
    ) -> Result<Value> {
        let (mut variables, mut names) = (scope.variables.to_vec(), Vec::new());
        for (parameter, (data_type, nullability)) in parameters {
            if variables[scope.variables.len()..]
                .iter()
                .any(|it| it.folded_name == fold_case(parameter))
            {
                return Err(body
                    .at
                    .error(format!("this lambda has two parameters named {parameter}")));
            }
            let name = format!("#{}", variables.len());
            let field = Arc::new(Field::new(&name, data_type.clone(), true));
            let variable = Expr::LambdaVariable(LambdaVariable::new(name.clone(), Some(field)));
            let mut attribute = Attribute::new(Value::new(variable, data_type)).renamed(parameter);
            (attribute.value.name, attribute.value.nullability) = (VARIABLE.into(), nullability);
            variables.push(attribute);
            names.push(name);
        }
        let mut body = self.value(body, Scope { variables: &variables, ..scope })?;
        body.name =
            format!("lambdafunction({}, {})", body.name, vec![VARIABLE; names.len()].join(", "));
        let inside = std::mem::take(&mut body.expr);
        Ok(body.with_expr(Expr::Lambda(Lambda::new(names, inside))))
    }

    /// A field is named after its column, its alias, or else its place.
    fn struct_of(&self, call: &Call, scope: Scope, at: Position) -> Result<Value> {
        let (mut arguments, mut shown) = (Vec::<Value>::new(), Vec::new());
        for item in &call.arguments {
            if let ExpressionKind::Star(star) = &*item.kind {
                for value in self.star(star, scope, item.at)? {
                    shown.push(value.name.clone());
                    arguments.extend([Value::literal(value.name.as_str()), value]);
                }
                continue;
            }
            let value = self.value(item, scope)?;
            let name = own_name(item).cloned().or_else(|| chosen_field(item));
            shown.push(match item.unaliased().1 {
                [alias] => format!("{} AS {alias}", value.name),
                _ => value.name.clone(),
            });
            arguments
                .extend([Value::literal(name.unwrap_or(format!("col{}", shown.len()))), value]);
        }
        let name = if call.is_tuple {
            let fields = arguments.iter().step_by(2).zip(&shown);
            let pairs = fields.map(|(field, value)| format!("{}, {value}", field.name));
            format!("named_struct({})", Vec::from_iter(pairs).join(", "))
        } else {
            format!("struct({})", shown.join(", "))
        };
        let mut value = self.context.call("named_struct", arguments).map_err(|it| at.blame(it))?;
        value.name = name;
        Ok(value)
    }

    /// It stays in the expression until its `SELECT` makes a node of it.
    fn unnest(&self, list: Value) -> Result<Value> {
        let list = self.context.canonical(list)?;
        let Some(element) = types::element_of(&list.data_type) else {
            return plan_err!(
                "unnest needs an array, and {:.100} is {}",
                list.name,
                list.type_name()
            );
        };
        let mut value = Value::new(Expr::Unnest(Unnest::new(list.expr)), element.clone());
        value.name = format!("unnest({})", list.name);
        Ok(value)
    }

    pub(super) fn modifiers(&self, call: &Call, scope: Scope, at: Position) -> Result<Modifiers> {
        Ok(Modifiers {
            is_distinct: call.is_distinct,
            filter: call.filter.as_ref().map(|it| self.value(it, scope)).transpose()?,
            ignores_nulls: call.ignores_nulls,
            order_by: self.sort_keys(&call.order_by, scope)?,
            within_group: self.sort_keys(&call.within_group, scope)?,
            window: call.window.as_ref().map(|it| self.window(it, scope, at)).transpose()?,
        })
    }

    /// A pivot's filter, and the order of a sorted subquery.
    fn add_implied_clauses(
        &self,
        name: &str,
        modifiers: &mut Modifiers,
        scope: Scope,
    ) -> Result<()> {
        if let Some(condition) = scope.aggregate_filter.cloned() {
            let both = modifiers
                .filter
                .take()
                .map(|own| self.context.call("and", [condition.clone(), own]));
            modifiers.filter = Some(both.unwrap_or(Ok(condition))?);
        }
        let has_own_order = !modifiers.order_by.is_empty() || !modifiers.within_group.is_empty();
        if GO_BY_ORDER.contains(&name) && !has_own_order && !modifiers.is_distinct {
            match scope.order {
                Order::None => {}
                Order::By(keys) => modifiers.order_by = keys.clone(),
                Order::Hidden => {
                    return plan_err!(
                        "{name} reads rows that are sorted by something that their subquery does not select; select it there too"
                    );
                }
            }
        }
        Ok(())
    }

    pub(super) fn sort_keys(&self, orders: &[SortOrder], scope: Scope) -> Result<Vec<SortKey>> {
        orders.iter().map(|it| Ok(self.sort_key(self.value(&it.key, scope)?, it))).collect()
    }

    fn window(
        &self,
        window: &Window,
        scope: Scope,
        at: Position,
    ) -> Result<batchctl_functions::Window> {
        let (mut window, mut seen) = (window.clone(), Vec::new());
        while let Some(name) = window.base.take().map(|it| fold_case(&it)) {
            let found =
                scope.windows.iter().find(|(it, _)| fold_case(it) == name && !seen.contains(&name));
            let base = found
                .ok_or_else(|| at.error(format!("no WINDOW clause defines {name}")))?
                .1
                .clone();
            window = Window {
                base: base.base,
                partition_by: if window.partition_by.is_empty() {
                    base.partition_by
                } else {
                    window.partition_by
                },
                order_by: if window.order_by.is_empty() { base.order_by } else { window.order_by },
                frame: window.frame.or(base.frame),
            };
            seen.push(name);
        }
        let offset =
            |it: &Option<Expression>| it.as_ref().map(|it| self.value(it, scope)).transpose();
        let bound = |bound: &Bound| match bound {
            Bound::Preceding(by) => offset(by).map(FrameBound::Preceding),
            Bound::CurrentRow => Ok(FrameBound::CurrentRow),
            Bound::Following(by) => offset(by).map(FrameBound::Following),
        };
        let frame = match &window.frame {
            Some((units, [start, end])) => {
                Some(Frame { units: *units, start: bound(start)?, end: bound(end)? })
            }
            None => None,
        };
        let partition_by =
            window.partition_by.iter().map(|it| self.value(it, scope)).collect::<Result<_>>()?;
        Ok(batchctl_functions::Window {
            partition_by,
            order_by: self.sort_keys(&window.order_by, scope)?,
            frame,
        })
    }
}

fn take(value: &mut Value) -> Value {
    std::mem::replace(value, Value::literal(ScalarValue::Null))
}

/// The name in `f(x).name`.
fn chosen_field(expression: &Expression) -> Option<String> {
    let ExpressionKind::Call(Call { name, arguments, .. }) = &*expression.kind else { return None };
    match arguments.last().map(|it| &*it.kind) {
        Some(ExpressionKind::Literal(ScalarValue::Utf8(field))) if name == "[]" => field.clone(),
        _ => None,
    }
}

/// `parts` are the values that an aggregate or a window function takes.
fn check_nesting(name: &str, parts: &[&Value], aggregates: bool) -> Result<()> {
    let has = |test: fn(&Expr) -> bool| parts.iter().any(|it| has_part(&it.expr, test));
    match aggregates && (has(is_window) || has(is_aggregate) || has(is_unnest)) {
        true => raise!(
            NestedAggregate,
            "{name} cannot take an aggregate, a window function or unnest; compute that in a subquery"
        ),
        false => Ok(()),
    }
}
