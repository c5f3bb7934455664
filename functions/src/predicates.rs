//! Comparisons and logic. They become DataFusion's own expressions, by which scans skip files.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, Operator, binary_expr, when};

use crate::Condition;
use crate::binding::{Call, Context, Kind, Mode, Registry, Value};
use crate::coercion;
use crate::numeric::Sequences;
use crate::types::{self, BOOLEAN, STRING};

/// To estimate a filter, DataFusion compares each value of a list with every other. So a longer one
/// is hidden from it in a call that changes nothing.
const LONGEST_PLAIN_LIST: usize = 1000;

const COMPARISONS: [(&str, Operator); 7] = [
    ("= ==", Operator::Eq),
    ("!= <>", Operator::NotEq),
    ("<", Operator::Lt),
    ("<=", Operator::LtEq),
    (">", Operator::Gt),
    (">=", Operator::GtEq),
    ("<=> equal_null", Operator::IsNotDistinctFrom),
];

pub(crate) fn register(registry: &mut Registry) {
    for (names, operator) in COMPARISONS {
        registry.of_kind(Kind::Scalar, names, move |call| compare(call, operator));
    }
    registry.of_kind(Kind::Scalar, "between", between);
    registry.of_kind(Kind::Scalar, "in", is_in);
    registry.of_kind(Kind::Scalar, "isnull isnotnull", |call| {
        let [Value { expr, name, .. }] = call.take()?;
        Ok(match call.name {
            "isnull" => boolean(expr.is_null()).named(format!("({name} IS NULL)")),
            _ => boolean(expr.is_not_null()).named(format!("({name} IS NOT NULL)")),
        })
    });
    for (name, operator) in [("and", Operator::And), ("or", Operator::Or)] {
        registry.function(name, move |call| logic(call, operator));
    }
    registry.function("not !", |call| {
        let [value] = call.take()?;
        let Value { expr, name, .. } = call.condition(value)?;
        Ok(boolean(!expr).named(format!("(NOT {name})")))
    });
}

fn boolean(expr: Expr) -> Value {
    Value::new(expr, BOOLEAN)
}

/// It takes any number of operands, so that a long chain can be a balanced tree.
fn logic(call: &mut Call, operator: Operator) -> Result<Value> {
    call.expect_count(2..)?;
    let operands = call.take_all().into_iter().map(|it| Ok(call.condition(it)?.expr));
    let mut operands = operands.collect::<Result<Vec<_>>>()?;
    for place in 1..operands.len() {
        // A row that is already decided draws no number.
        if has_sequence(&operands[place]) && !operands[..place].iter().any(Expr::is_volatile) {
            let before = operands[..place].iter().cloned();
            let before = before.reduce(|left, right| binary_expr(left, operator, right));
            let is_open =
                if operator == Operator::And { Expr::is_not_false } else { Expr::is_not_true };
            let operand = std::mem::take(&mut operands[place]);
            operands[place] = when(is_open(before.unwrap_or_default()), operand).end()?;
        }
    }
    while operands.len() > 1 {
        let mut rest = operands.into_iter();
        let pairs = std::iter::from_fn(|| {
            let left = rest.next()?;
            Some(
                rest.next()
                    .into_iter()
                    .fold(left, |left, right| binary_expr(left, operator, right)),
            )
        });
        operands = pairs.collect();
    }
    let (first, rest) = (&call.argument_names[0], &call.argument_names[1..]);
    let closed: String = rest.iter().map(|name| format!(" {operator} {name})")).collect();
    Ok(boolean(operands.remove(0)).named(format!("{}{first}{closed}", "(".repeat(rest.len()))))
}

fn has_sequence(expression: &Expr) -> bool {
    let is_one =
        |part: &Expr| matches!(part, Expr::ScalarFunction(it) if Sequences::serves(it.name()));
    expression.exists(|part| Ok(is_one(part))).unwrap_or(false)
}

fn compare(call: &mut Call, operator: Operator) -> Result<Value> {
    let operands = call.take()?;
    let [left, right] = match operator {
        Operator::Lt | Operator::GtEq => rounded(call, operands, ["floor", "ceil"])?,
        Operator::Gt | Operator::LtEq => rounded(call, operands, ["ceil", "floor"])?,
        _ => operands,
    };
    let name = match call.name {
        "equal_null" => call.column_name(),
        "!=" | "<>" => format!("(NOT ({} = {}))", left.name, right.name),
        "==" => format!("({} = {})", left.name, right.name),
        sign => format!("({} {sign} {})", left.name, right.name),
    };
    let [left, right] = match operator {
        Operator::Eq | Operator::NotEq | Operator::IsNotDistinctFrom => {
            call.equatable(left, right)?
        }
        _ => call.comparable(left, right)?,
    };
    let plain = binary_expr(left.expr.clone(), operator, right.expr.clone());
    if !has_floats(&left) {
        return Ok(boolean(plain).named(name));
    }
    use Operator::{Eq, Gt, GtEq, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let is_below_number = match (is_number(&left), operator, is_number(&right)) {
        (true, Eq | NotEq | IsNotDistinctFrom, _) | (_, Eq | NotEq | IsNotDistinctFrom, true) => {
            return Ok(boolean(plain).named(name));
        }
        (true, Gt | GtEq, _) => right.expr.try_as_col().is_some(),
        (_, Lt | LtEq, true) => left.expr.try_as_col().is_some(),
        _ => false,
    };
    let exact = binary_expr(call.as_key(left)?.expr, operator, call.as_key(right)?.expr);
    // A scan skips files by the plain comparison, which differs only in taking some NaNs too.
    Ok(boolean(if is_below_number { plain.and(exact) } else { exact }).named(name))
}

/// The operands of `<` or its kin. A decimal literal that meets an integer is rounded by the function
/// for its side, since no one type may hold all the digits of both. Spark's name shows it rounded.
fn rounded(call: &Call, [left, right]: [Value; 2], roundings: [&str; 2]) -> Result<[Value; 2]> {
    let round = |it: &Value, other: &Value, rounding: &str| -> Result<Value> {
        if !(it.is_literal && it.data_type.is_decimal() && other.data_type.is_integer()) {
            return Ok(it.clone());
        }
        let mut whole = call.call(rounding, [it.clone()])?;
        whole.name = call.constant(&call.cast(whole.clone(), &STRING)?)?.to_string();
        Ok(whole)
    };
    Ok([round(&left, &right, roundings[0])?, round(&right, &left, roundings[1])?])
}

/// The canonical type that `value` brings to a comparison with `other`.
fn type_beside(value: &Value, other: &Value) -> DataType {
    let is_widened =
        value.data_type.is_integer() && types::canonical(&other.data_type).is_decimal();
    match value.digits().filter(|_| is_widened) {
        Some((precision, scale)) => DataType::Decimal128(precision, scale),
        None => types::canonical(&value.data_type),
    }
}

fn has_floats(value: &Value) -> bool {
    types::contains(&value.data_type, &DataType::is_floating)
}

/// Whether it is a constant float that no NaN equals, whatever its bits.
fn is_number(value: &Value) -> bool {
    match value.expr.as_literal() {
        Some(ScalarValue::Float32(number)) => !number.is_some_and(f32::is_nan),
        Some(ScalarValue::Float64(number)) => !number.is_some_and(f64::is_nan),
        _ => false,
    }
}

fn between(call: &mut Call) -> Result<Value> {
    let [value, low, high] = call.take()?;
    let [from, low] = rounded(call, [value.clone(), low], ["floor", "ceil"])?;
    let [to, high] = rounded(call, [value, high], ["ceil", "floor"])?;
    let ([from, low], [to, high]) = (call.comparable(from, low)?, call.comparable(to, high)?);
    if (has_floats(&from) || has_floats(&to)) && !(is_number(&low) && is_number(&high)) {
        return call.call("and", [call.call(">=", [from, low])?, call.call("<=", [to, high])?]);
    }
    Ok(boolean(match from.expr == to.expr {
        true => from.expr.between(low.expr, high.expr),
        false => from.expr.gt_eq(low.expr).and(to.expr.lt_eq(high.expr)),
    }))
}

fn is_in(call: &mut Call) -> Result<Value> {
    call.expect_count(2..)?;
    let name = format!("({} IN ({}))", call.argument_names[0], call.argument_names[1..].join(", "));
    let mut list = call.take_all();
    let common = call.common_type(list.iter().map(|it| &it.data_type))?;
    let value = list.remove(0);
    let (mut value, mut list) = call.meet(value, list, common)?;
    if has_floats(&value) && !list.iter().all(is_number) {
        value = call.as_key(value)?;
        list = list.into_iter().map(|it| call.as_key(it)).collect::<Result<_>>()?;
    }
    // DataFusion would take a list of one subquery for all of that query's rows.
    if let [Value { expr: only @ Expr::ScalarSubquery(_), .. }] = &list[..] {
        return Ok(boolean(value.expr.eq(only.clone())).named(name));
    }
    let is_long = list.len() > LONGEST_PLAIN_LIST;
    let test = boolean(value.expr.in_list(list.into_iter().map(|it| it.expr).collect(), false));
    Ok(if is_long { call.kernel("coalesce", [test], BOOLEAN)? } else { test }.named(name))
}

impl Context {
    /// A value and the column of a subquery that it is looked for in, in one type.
    pub fn comparable_members(&self, value: Value, member: Value) -> Result<[Value; 2]> {
        let common = self.common_type([&value.data_type, &member.data_type])?;
        let (value, mut members) = self.meet(value, vec![member], common)?;
        Ok([self.as_key(value)?, self.as_key(members.remove(0))?])
    }

    /// As [`comparable`](Self::comparable), for a test of equality. With ANSI mode off, a boolean
    /// that meets a number is 1 or 0.
    pub(crate) fn equatable(&self, left: Value, right: Value) -> Result<[Value; 2]> {
        match [&left, &right].map(|it| types::canonical(&it.data_type)) {
            [BOOLEAN, number] if number.is_numeric() && !self.is_ansi() => {
                self.comparable(self.cast(left, &number)?, right)
            }
            [number, BOOLEAN] if number.is_numeric() && !self.is_ansi() => {
                self.comparable(left, self.cast(right, &number)?)
            }
            _ => self.comparable(left, right),
        }
    }

    /// The two values in one type, in which Spark compares them.
    pub fn comparable(&self, left: Value, right: Value) -> Result<[Value; 2]> {
        let common = match (&left.data_type, &right.data_type) {
            (one, other) if one == other => one.clone(),
            _ => {
                let (one, other) = (type_beside(&left, &right), type_beside(&right, &left));
                coercion::for_comparison(&one, &other, self.is_ansi()).ok_or_else(|| {
                    let [one, other] =
                        [&left, &right].map(|it| format!("{:.100} ({})", it.name, it.type_name()));
                    Condition::TypesDiffer
                        .error(format!("{one} cannot be compared with {other}; cast one of them"))
                })?
            }
        };
        let is_swapped = matches!(left.expr, Expr::Literal(..));
        let (value, other) = if is_swapped { (right, left) } else { (left, right) };
        let (value, mut others) = self.meet(value, vec![other], common)?;
        Ok(if is_swapped { [others.remove(0), value] } else { [value, others.remove(0)] })
    }

    /// Casts `value` and `others` to `common`. If the others are constants that the type of `value`
    /// can hold, they take that type instead, so that a filter is on a bare column.
    fn meet(
        &self,
        value: Value,
        others: Vec<Value>,
        common: DataType,
    ) -> Result<(Value, Vec<Value>)> {
        if types::is_incomparable(&common) {
            return plan_err!(
                "maps and variants cannot be compared, and {:.100} is {}",
                value.name,
                value.type_name()
            );
        }
        let common = if common.is_null() { STRING } else { common };
        let others =
            others.into_iter().map(|it| self.cast(it, &common)).collect::<Result<Vec<_>>>()?;
        let own = &value.data_type;
        let narrow = |wide: &Value| {
            let constant = Value::literal(wide.expr.as_literal()?.clone());
            let narrow =
                Value::literal(self.in_mode(Mode::Try).cast(constant, own).ok()?.constant()?);
            let back = self.cast(narrow.clone(), &common).ok()?.constant()?;
            (Some(&back) == wide.expr.as_literal()).then_some(narrow)
        };
        if *own != common
            && coercion::keeps_order(own, &common, self.zone.is_utc())
            && let Some(narrowed) = others.iter().map(narrow).collect()
        {
            return Ok((value, narrowed));
        }
        Ok((self.cast(value, &common)?, others))
    }
}
