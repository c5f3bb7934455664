//! `CASE` and its relatives. A branch that a row does not take is not computed for that row.
//!
//! An operand is copied only where that cannot be avoided, since nested copies grow exponentially.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, nullif};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Case, ColumnarValue, Expr, Operator, ident};
use datafusion::physical_expr_common::datum::apply_cmp;

use crate::Condition;
use crate::binding::{Call, Input, Kind, Registry, RowError, Value};
use crate::cast::cast_array;
use crate::or_else;
use crate::types::{self, STRING};

pub(crate) fn register(registry: &mut Registry) {
    registry.of_kind(Kind::Scalar, "when", when);
    registry.of_kind(Kind::Scalar, "case", case);
    registry.function("if", |call| {
        call.expect_count(3..=3)?;
        let name = format!("(IF({}))", call.argument_names.join(", "));
        Ok(when(call)?.named(name))
    });
    registry.function("nvl2", |call| {
        let [value, present, absent] = call.take()?;
        call.call("when", [call.call("isnotnull", [value])?, present, absent])
    });
    registry.of_kind(Kind::Scalar, "coalesce", coalesce);
    registry.of_kind(Kind::Scalar, "nvl ifnull", |call| {
        call.expect_count(2..=2)?;
        coalesce(call)
    });
    registry.function("zeroifnull", |call| {
        let [value] = call.take()?;
        call.call("coalesce", [value, Value::literal(0)])
    });
    registry.function("nullif", null_if);
    registry.function("nullifzero", |call| {
        let [value] = call.take()?;
        call.call("nullif", [value, Value::literal(0)])
    });
    registry.function("typeof", |call| {
        let [value] = call.take()?;
        Ok(Value::literal(types::name_of(&value.data_type, value.interval_fields)))
    });
    registry.function("raise_error", |call| {
        let message = call.take_as(&[STRING])?;
        call.kernel("raise_error", message, DataType::Null)
    });
    registry.function("assert_true", assert_true);
    registry.kernel("coalesce", first_present);
    registry.kernel("discard", |input| Ok(new_null_array(input.result, input.rows)));
    registry.kernel("nullif", null_where_equal);
    registry.kernel("raise_error", |input| {
        let message = input.column::<&str>(0)?.get(0).unwrap_or("null");
        input.tolerate(RowError::Always(message.into()).of(Condition::UserRaised))?;
        Ok(new_null_array(input.result, input.rows))
    });
}

/// Its arguments are each condition and its result, and then perhaps the `ELSE`.
fn when(call: &mut Call) -> Result<Value> {
    call.expect_count(2..)?;
    let name = call.argument_names.chunks(2).map(|names| match names {
        [condition, result] => format!("WHEN {condition} THEN {result} "),
        otherwise => format!("ELSE {} ", otherwise[0]),
    });
    let name = format!("CASE {}END", name.collect::<String>());
    let (mut conditions, mut results) = (Vec::new(), Vec::new());
    let mut arguments = call.take_all().into_iter().peekable();
    while let Some(argument) = arguments.next() {
        if arguments.peek().is_some() {
            conditions.push(Box::new(call.condition(argument)?.expr));
            results.extend(arguments.next());
        } else {
            results.push(argument);
        }
    }
    let results = call.unify(results)?;
    let typed = results[0].with_expr(Expr::default());
    let mut results = results.into_iter().map(|it| Box::new(it.expr));
    let branches = conditions.into_iter().zip(&mut results).collect();
    Ok(typed.with_expr(Expr::Case(Case::new(None, branches, results.next()))).named(name))
}

/// `CASE operand WHEN value THEN result`, with the operand first and the rest as for [`when`].
fn case(call: &mut Call) -> Result<Value> {
    call.expect_count(3..)?;
    let mut arguments = call.take_all();
    let mut operand = arguments.remove(0);
    operand.name = format!("{:.1000}", operand.name);
    let (is_at_hand, count) =
        (matches!(operand.expr, Expr::Column(_) | Expr::Literal(..)), arguments.len() / 2);
    let (stand_in, mut values) = (operand.with_expr(ident("#operand")), Vec::new());
    for value in arguments.iter_mut().step_by(2).take(count) {
        values.push(call.equatable(stand_in.clone(), value.clone())?);
        *value = call.call("=", [stand_in.clone(), value.clone()])?;
    }
    let common = values[0][0].data_type.clone();
    let is_shared =
        !is_at_hand && !common.is_nested() && values.iter().all(|[it, _]| it.data_type == common);
    let mut whole = call.call("when", arguments)?;
    if let (Expr::Case(case), true) = (&mut whole.expr, is_shared) {
        case.expr = Some(Box::new(call.as_key(call.cast(operand, &common)?)?.expr));
        for ((test, _), [_, value]) in case.when_then_expr.iter_mut().zip(values) {
            **test = call.as_key(value)?.expr;
        }
    } else if let Expr::Case(case) = &mut whole.expr {
        let put = |part| {
            Ok(if part == stand_in.expr {
                Transformed::yes(operand.expr.clone())
            } else {
                Transformed::no(part)
            })
        };
        for (test, _) in &mut case.when_then_expr {
            **test = std::mem::take(&mut **test).transform_up(put)?.data;
        }
    }
    let name = std::mem::take(&mut whole.name);
    Ok(whole.named(name))
}

fn coalesce(call: &mut Call) -> Result<Value> {
    call.expect_count(1..)?;
    let values = call.take_all();
    let mut values = call.unify(values)?;
    let typed = values[0].with_expr(Expr::default());
    let is_at_hand = |it: &Value| matches!(it.expr, Expr::Literal(..) | Expr::Column(_));
    if values.len() == 1 || typed.data_type.is_null() {
        return Ok(typed.with_expr(values.remove(0).expr));
    } else if values[1..].iter().all(is_at_hand) {
        return Ok(typed.with_expr(call.kernel("coalesce", values, typed.data_type.clone())?.expr));
    }
    let first = values.remove(0).expr;
    Ok(typed
        .with_expr(values.into_iter().fold(first, |so_far, next| or_else::call(so_far, next.expr))))
}

fn first_present(input: &Input) -> Result<ArrayRef> {
    let mut values = input.array(0)?;
    for next in &input.arguments[1..] {
        if values.logical_null_count() > 0 {
            values = zip(&is_not_null(&values)?, &values, next)?;
        }
    }
    Ok(values)
}

fn null_if(call: &mut Call) -> Result<Value> {
    let [value, other] = call.take()?;
    let typed = value.with_expr(Expr::default());
    if typed.data_type.is_null() {
        return Ok(value);
    }
    let [_, other] = call.equatable(value.clone(), other)?;
    Ok(typed.with_expr(call.kernel("nullif", [value, other], typed.data_type.clone())?.expr))
}

/// The second argument has the type in which the two are compared.
fn null_where_equal(input: &Input) -> Result<ArrayRef> {
    let (values, other) = (input.array(0)?, &input.arguments[1]);
    let compared = cast_array(input, &values, other.values.data_type())?;
    let other = match other.is_constant {
        true => ColumnarValue::Scalar(ScalarValue::try_from_array(&other.values, 0)?),
        false => ColumnarValue::Array(other.values.clone()),
    };
    let are_equal = apply_cmp(Operator::Eq, &ColumnarValue::Array(compared), &other)?;
    Ok(nullif(&values, are_equal.into_array(input.rows)?.as_boolean())?)
}

fn assert_true(call: &mut Call) -> Result<Value> {
    let Some(name) = call.argument_names.first() else {
        return plan_err!("assert_true takes a condition");
    };
    call.default(1, format!("'{name}' is not true!"));
    let [condition, message] = call.take()?;
    // DataFusion takes a CASE of no type for NULL, whatever its branches do.
    let failure = call.kernel("raise_error", [call.coerce(message, &STRING)?], types::BOOLEAN)?;
    let checked = call.call("when", [condition, Value::literal(true), failure])?;
    call.kernel("discard", [checked], DataType::Null)
}
