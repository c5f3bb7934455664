//! From an expression to a value, with the name that Spark gives it.

use batchctl_functions::Condition;
use batchctl_functions::types::{self, STRING};
use batchctl_functions::{Mode, SortKey, Value};
use batchctl_job::engine::fold_case;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Expr;

use super::QueryResolver;
use super::aggregation::grouping_marker;
use super::nodes::beyond_one_row;
use super::rows::{Attribute, Visibility};
use super::scope::{Precedence, Scope, find_in, from_outside};
use crate::plan::{Expression, ExpressionKind, Position, SortOrder, Star, Type};

/// These need no parentheses.
const BARE_FUNCTIONS: [&str; 7] = [
    "current_date",
    "current_timestamp",
    "current_time",
    "localtime",
    "current_user",
    "user",
    "session_user",
];

impl QueryResolver<'_> {
    #[recursive::recursive]
    pub(super) fn value(&self, expression: &Expression, scope: Scope) -> Result<Value> {
        let at = expression.at;
        if let Some(key) = self.as_key(expression, scope) {
            return Ok(key);
        }
        match &*expression.kind {
            ExpressionKind::Literal(value) => Ok(self.literal(value.clone())),
            ExpressionKind::DoubleQuoted(text) => match scope.find(std::slice::from_ref(text)) {
                Ok(None) => Ok(Value::literal(text.as_str())),
                _ => Err(at.error(format!(
                    "\"{text}\" is a string, and a column has that name; write `{text}` for the column, or '{text}' for the string"
                ))),
            },
            ExpressionKind::Name(parts) => self.name(parts, scope).map_err(|it| at.blame(it)),
            ExpressionKind::FrameColumn(_, parts) => match scope.column(expression)? {
                Some((value, fields)) => self.within(value, fields),
                None if scope.find(parts).is_ok_and(|it| it.is_none()) => Err(at.raise(Condition::UnknownColumn, scope.unknown_column(parts))),
                None => Err(at.raise(Condition::ColumnOfOtherFrame, format!(
                    "`{0}` is a column of another DataFrame, or has been replaced since; write col(\"{0}\")",
                    parts.join(".")
                ))),
            },
            ExpressionKind::Ordinal(place) => match scope.column(expression)? {
                Some((value, _)) => Ok(value),
                None => Err(at.error(format!("there is no column {}", place + 1))),
            },
            ExpressionKind::Alias(value, _) => self.value(value, scope),
            ExpressionKind::Call(call) => match expression.without_metadata() {
                (bare, Some(json)) => self.value(bare, scope).map(|mut value| {
                    value.metadata = Some(json.into());
                    value
                }),
                _ => self.call(call, scope, at),
            },
            ExpressionKind::Cast { value, to, is_try } => {
                self.cast(self.value(value, scope)?, to, *is_try).map_err(|it| at.blame(it))
            }
            ExpressionKind::Star(_) => Err(at.error("* stands for several values, and one is needed here")),
            ExpressionKind::Lambda { .. } => Err(at.error("a lambda must be an argument of a function")),
            ExpressionKind::ScalarSubquery(rows) => self.scalar_subquery(rows, scope),
            ExpressionKind::Exists(rows) => self.exists(rows, scope),
            ExpressionKind::InSubquery(value, rows) => self.in_subquery(value, rows, scope),
            ExpressionKind::Quantified { value, operator, is_all, rows } => {
                self.quantified(value, *operator, *is_all, rows, scope)
            }
        }
    }

    /// In `HAVING`, a key of the `GROUP BY` is meant before an alias is.
    fn as_key(&self, expression: &Expression, scope: Scope) -> Option<Value> {
        let Precedence::Keys(keys) = scope.precedence else { return None };
        let may_be_key = match &*expression.kind {
            ExpressionKind::Name(_) | ExpressionKind::FrameColumn(..) => true,
            ExpressionKind::Call(_) | ExpressionKind::Cast { .. } => {
                keys.iter().any(|it| it.expr.try_as_col().is_none())
            }
            _ => false,
        };
        let plain = Scope { aliases: &[], precedence: Precedence::Column, ..scope };
        let value = may_be_key.then(|| self.value(expression, plain))?.ok()?;
        keys.iter().any(|key| key.expr == value.expr).then_some(value)
    }

    /// A value of one row, for `clause`.
    pub(super) fn row_value(
        &self,
        expression: &Expression,
        scope: Scope,
        clause: &str,
    ) -> Result<Value> {
        let value = self.value(expression, scope)?;
        match beyond_one_row(&value.expr) {
            Some(what) => Err(expression.at.error(format!("{what} cannot be in {clause}"))),
            None => Ok(value),
        }
    }

    pub(super) fn row_condition(
        &self,
        expression: &Expression,
        scope: Scope,
        clause: &str,
    ) -> Result<Expr> {
        self.as_condition(self.row_value(expression, scope, clause)?, expression.at)
    }

    pub(super) fn as_condition(&self, value: Value, at: Position) -> Result<Expr> {
        let blame = |it| at.blame(Condition::NotBoolean.in_place_of(Condition::WrongType, it));
        self.context.condition(value).map(|it| it.expr).map_err(blame)
    }

    pub(super) fn sort_key(&self, value: Value, order: &SortOrder) -> SortKey {
        let is_descending = order.is_descending;
        SortKey {
            value,
            is_descending,
            nulls_first: order.nulls_first.unwrap_or(is_descending != self.nulls_are_smallest),
        }
    }

    fn literal(&self, constant: ScalarValue) -> Value {
        let mut value = Value::literal(constant.clone());
        if let ScalarValue::Binary(Some(bytes)) = &constant {
            value.name =
                format!("X'{}'", String::from_iter(bytes.iter().map(|it| format!("{it:02X}"))));
        } else if value.data_type.is_floating() || value.data_type.is_decimal() {
            let text = self.context.cast(value.clone(), &STRING).ok().and_then(|it| it.constant());
            value.name = text.map_or(value.name, |it| it.to_string());
        }
        value
    }

    fn name(&self, parts: &[String], scope: Scope) -> Result<Value> {
        let Some((value, fields)) = scope.find(parts)? else {
            let word = fold_case(&parts.join("."));
            if BARE_FUNCTIONS.contains(&word.as_str()) {
                return self.context.call(&word, []);
            } else if word == "grouping__id" {
                return grouping_marker("grouping_id", Vec::new()).map(|it| it.named(word));
            }
            let hints = self.session.tables().filter_map(|it| it.unknown_column_hint());
            let message = Vec::from_iter([scope.unknown_column(parts)].into_iter().chain(hints))
                .join(". ")
                .replace("?. ", "? ");
            return Err(Condition::UnknownColumn.error(message));
        };
        self.within(value, fields)
    }

    fn within(&self, value: Value, fields: &[String]) -> Result<Value> {
        fields
            .iter()
            .try_fold(value, |value, field| self.subscript(value, Value::literal(field.as_str())))
    }

    /// Both `a.key` and `a[key]`.
    pub(super) fn subscript(&self, value: Value, key: Value) -> Result<Value> {
        let within = types::element_of(&value.data_type).unwrap_or(&value.data_type);
        let is_field = types::fields_of(within).is_some() && key.data_type == STRING;
        let name = format!("{}.{}", value.name, key.name);
        let mut chosen = self.context.call("[]", [value, key])?;
        if is_field {
            chosen.name = name;
        }
        Ok(chosen)
    }

    fn cast(&self, value: Value, to: &Type, is_try: bool) -> Result<Value> {
        let type_name = types::column_type_name(&to.data_type, to.interval_fields);
        let name =
            format!("{}CAST({} AS {type_name})", if is_try { "TRY_" } else { "" }, value.name);
        let context = self.context.about(&name);
        let context = if is_try { context.in_mode(Mode::Try) } else { context };
        // A cast to an array, a map or a struct does not show in the name of a column.
        let name = if type_name.ends_with('>') { value.name.clone() } else { name };
        let mut cast = context.cast_with_fields(value, &to.data_type, to.interval_fields)?;
        cast.name = name;
        Ok(cast)
    }

    /// The columns of a table or of all, or the fields of a struct.
    pub(super) fn star(&self, star: &Star, scope: Scope, at: Position) -> Result<Vec<Value>> {
        let table = fold_case(&star.qualifier.join("."));
        let is_meant = |it: &&Attribute| match star.qualifier.is_empty() {
            true => it.is_visible(),
            false => it.table.as_ref() == Some(&table) && it.visibility != Visibility::OnlyByName,
        };
        let mut values: Vec<_> =
            scope.columns.iter().filter(is_meant).map(|it| it.value.clone()).collect();
        if let Some(frame) = star.frame {
            values = scope.all_of_frame(frame)?;
        }
        for outer in scope.outers().filter(|_| !star.qualifier.is_empty()) {
            if values.is_empty() && matches!(find_in(scope.columns, &star.qualifier), Ok(None)) {
                let columns = outer.columns.iter().filter(is_meant);
                values = columns.map(|it| from_outside(it.value.clone())).collect();
            }
        }
        if values.is_empty() && !star.qualifier.is_empty() {
            values =
                self.fields(self.name(&star.qualifier, scope).map_err(|it| at.blame(it))?, at)?;
        }
        let listed = Vec::from_iter(values.iter().cloned().map(Attribute::new));
        let scope =
            if star.qualifier.is_empty() { scope } else { Scope { columns: &listed, ..scope } };
        for left_out in &star.except {
            let ExpressionKind::Name(parts) = &*left_out.kind else {
                return Err(left_out.at.error("EXCEPT takes the names of columns"));
            };
            let found = scope.find(parts).map_err(|it| left_out.at.blame(it))?;
            let (column, path) =
                found.ok_or_else(|| left_out.at.error(scope.unknown_column(parts)))?;
            let place = listed.iter().position(|it| it.value.expr == column.expr);
            let place = place.and_then(|place| {
                values.iter().position(|it| {
                    it.name == listed[place].value.name
                        && (it.expr == column.expr || !path.is_empty())
                })
            });
            match (place, path) {
                (None, _) => {
                    return Err(left_out.at.error(format!(
                        "{} is not among the columns that are left",
                        parts.join(".")
                    )));
                }
                (Some(place), []) => drop(values.remove(place)),
                (Some(place), _) => {
                    values[place] = self.without_field(values[place].clone(), path, left_out.at)?
                }
            }
        }
        for replacement in &star.replace {
            let name = fold_case(&replacement.unaliased().1.concat());
            let mut named = values.iter_mut().filter(|it| fold_case(&it.name) == name);
            let Some(old) = named.next() else {
                return Err(replacement
                    .at
                    .error("REPLACE takes a value, AS, and the name of one of the columns"));
            };
            if named.next().is_some() {
                let problem = format!("`{name}` is ambiguous, since two columns have that name");
                return Err(replacement.at.error(problem));
            }
            let name = std::mem::take(&mut old.name);
            *old = self.value(replacement, scope)?;
            old.name = name;
        }
        Ok(values)
    }

    pub(super) fn fields(&self, whole: Value, at: Position) -> Result<Vec<Value>> {
        let Some(fields) = types::fields_of(&whole.data_type) else {
            return Err(at.error(format!(
                "{} is {}, and no table or struct",
                whole.name,
                whole.type_name()
            )));
        };
        let field =
            |name: &String| self.context.call("[]", [whole.clone(), Value::literal(name.as_str())]);
        fields.iter().map(|it| field(it.name()).map_err(|it| at.blame(it))).collect()
    }

    fn without_field(&self, whole: Value, path: &[String], at: Position) -> Result<Value> {
        // This fails if there is no such field.
        self.subscript(whole.clone(), Value::literal(path[0].as_str()))
            .map_err(|it| at.blame(it))?;
        let mut arguments = Vec::new();
        for field in self.fields(whole.clone(), at)? {
            let name = Value::literal(field.name.as_str());
            match &path[1..] {
                _ if fold_case(&field.name) != fold_case(&path[0]) => {
                    arguments.extend([name, field])
                }
                [] => {}
                deeper => arguments.extend([name, self.without_field(field, deeper, at)?]),
            }
        }
        let mut rest = self.context.call("named_struct", arguments).map_err(|it| at.blame(it))?;
        rest.name = whole.name;
        Ok(rest)
    }
}

/// The name that `expression` has by itself: its alias, or that of the column or field that it is.
pub(super) fn own_name(expression: &Expression) -> Option<&String> {
    match &*expression.kind {
        ExpressionKind::Alias(_, parts)
        | ExpressionKind::Name(parts)
        | ExpressionKind::FrameColumn(_, parts) => parts.last(),
        _ => last_variant_key(expression),
    }
}

/// The `b` of `v:a.b[0]`, which Spark takes for an alias.
pub(super) fn last_variant_key(expression: &Expression) -> Option<&String> {
    let ExpressionKind::Call(call) = &*expression.kind else { return None };
    match &*call.arguments.get(2).filter(|_| call.name == ":")?.kind {
        ExpressionKind::Literal(ScalarValue::Utf8(key)) => key.as_ref(),
        _ => None,
    }
}
